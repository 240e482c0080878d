"""Compiles HLIR and executes it: `Executor(Program.from_folder(folder).compile()).run(inputs)`.

Importing this package loads neither JAX nor IREE; the first use of one of its classes does.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from converter.runtime.compiled import CompiledProgram, RecompiledWarning
    from converter.runtime.executor import Executor
    from converter.runtime.memory import keep_freed_memory
    from converter.runtime.native.calls import KernelWarning
    from converter.runtime.options import CompileOptions
    from converter.runtime.padding.runner import PaddingWarning
    from converter.runtime.program import Program
    from converter.runtime.signature import TensorInfo
    from converter.runtime.stream import Stream
    from converter.runtime.target import Target, register_target
    from converter.runtime.tensor import Tensor

# JAX sets this as it is imported, which is too late where jaxlib comes first. XLA would then chatter on the terminal.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")

__all__ = [
    "CompileOptions",
    "CompiledProgram",
    "Executor",
    "KernelWarning",
    "PaddingWarning",
    "Program",
    "RecompiledWarning",
    "Stream",
    "Target",
    "Tensor",
    "TensorInfo",
    "keep_freed_memory",
    "register_target",
]
__members__ = {
    "CompileOptions": "arch cache cache_size hlir kernels pad plugins resource tf32",
    "CompiledProgram": """binary compilations hlir inputs is_dynamic kv_cache load native_kernels options outputs save
        size specialise""",
    "Executor": "__init__ device inputs output_shapes outputs program run run_async",
    "Program": "__init__ compile from_folder text weights",
    "Stream": "__init__ submit synchronize",
    "Target": """__init__ compile devices download finish load multiplies_halves name native_kernels options
        prepare processor shares_memory skips_padding stand_in toolchain upload""",
    "Tensor": "__init__ allocate copy_from device dtype numpy shape strides to",
    "TensorInfo": "bounds dims dtype name shape",
}

_MODULES = ("options", "memory", "stream", "target", "signature", "tensor", "compiled", "program", "executor")


def __getattr__(name: str) -> Any:
    for module in (*_MODULES, "native.calls", "padding.runner") if name in __all__ else ():
        if name in (names := vars(import_module(f"{__name__}.{module}"))):
            return names[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
