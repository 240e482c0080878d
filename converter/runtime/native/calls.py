"""Object code that XLA knows by name, and the ops that call it."""

import hashlib
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy
from jax.errors import JaxRuntimeError
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import LibraryLoadError
from converter.kernel.program import code_generator
from converter.runtime.target import Executable

# XLA cannot forget a handler, so its code stays for the life of the process.
_registered: dict[str, Any] = {}
_registering = threading.Lock()


class KernelWarning(UserWarning):
    """A kernel cannot be used, so the op runs as its decomposition."""


def warn_unused(kernel: str, op: str, problem: str) -> None:
    warnings.warn(f"The kernel {kernel} is not used for {op}: {problem.rstrip('.')}.", KernelWarning, stacklevel=2)


class Native(NamedTuple):
    op: str
    """The composite or the op of StableHLO that the code stands in for."""
    code: bytes

    @property
    def symbol(self) -> str:
        return f"scopefuse.{hashlib.sha256(self.code).hexdigest()[:24]}"


class Calling(NamedTuple):
    """XLA's executable, and the object code that it calls by name."""

    executable: Executable
    natives: Sequence[Native]

    def __call__(self, operands: Sequence[Any], result_types: Sequence[np.dtype]) -> Sequence[Any]:
        return self.executable(operands, result_types)

    def code(self) -> bytes:
        parts = {"executable": self.executable.code()}
        parts |= {f"{native.symbol} {native.op}": native.code for native in self.natives}
        return safetensors.numpy.save({name: np.frombuffer(part, np.uint8) for name, part in parts.items()})


def unpack(code: bytes) -> tuple[bytes, list[Native]]:
    """The parts of `Calling.code`, with the object code registered."""
    parts = {name: part.tobytes() for name, part in safetensors.numpy.load(code).items()}
    return parts.pop("executable"), [register(Native(name.partition(" ")[2], part)) for name, part in parts.items()]


def register(native: Native) -> Native:
    with _registering:
        if native.symbol not in _registered:
            linked = code_generator().link(native.code)
            try:
                jax.ffi.register_ffi_target(native.symbol, jax.ffi.pycapsule(linked.handler), platform="cpu")
            except JaxRuntimeError as error:
                raise LibraryLoadError(f"this jaxlib does not take the kernel: {error}") from None
            _registered[native.symbol] = linked
    return native


def call(native: Native, operands: Sequence[ir.Value], results: Sequence[ir.Type]) -> list[ir.Value]:
    def row_major(types: Sequence[Any]) -> ir.ArrayAttr:
        orders = (np.arange(each.rank - 1, -1, -1, dtype=np.int64).data for each in types)
        return ir.ArrayAttr.get([ir.DenseIntElementsAttr.get(order, type=ir.IndexType.get()) for order in orders])

    operation = stablehlo.CustomCallOp(
        results,
        operands,
        call_target_name=native.symbol,
        api_version=ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4),
        backend_config=ir.DictAttr.get({}),
        operand_layouts=row_major([value.type for value in operands]),
        result_layouts=row_major(results),
    )
    return list(operation.results)
