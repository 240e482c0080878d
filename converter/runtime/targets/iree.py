"""IREE: runs on the host, and compiles for aarch64, CUDA and Vulkan without those devices."""

import atexit
import gc
import platform
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from converter.errors import (
    InternalError,
    LibraryLoadError,
    OutOfMemoryError,
    UnsupportedDataTypeError,
    UnsupportedDeviceError,
    UnsupportedOpError,
)
from converter.runtime import mlir
from converter.runtime.options import CompileOptions
from converter.runtime.rewrites.iree_dynamic.form import dynamic_form
from converter.runtime.rewrites.iree_functions import spell_out_functions
from converter.runtime.rewrites.processor_guard import OTHER_PROCESSOR, with_processor_guard
from converter.runtime.rewrites.scatters import confine_scatters
from converter.runtime.target import Target, host_processor, register_target

# A norm fused with a product overflows IREE's default of 32 KiB of stack for a dispatch.
_DISPATCH_STACK = 1 << 20
_ON_CPU = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    f"--iree-llvmcpu-stack-allocation-limit={_DISPATCH_STACK}",
]
_COMMON_FLAGS = ["--iree-opt-level=O3", "--iree-input-demote-f64-to-f32=false", "--iree-input-demote-i64-to-i32=false"]

_DATA_TILING = "--iree-opt-data-tiling"
_BYTECODE = b"ML\xefR"

_ELEMENT_TYPES = {
    "bool": "BOOL_8",
    **{f"int{bits}": f"INT_{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"INT_{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"FLOAT_{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BFLOAT_16",
    "float8_e4m3fn": "FLOAT_8_E4M3_FN",
    "float8_e4m3fnuz": "FLOAT_8_E4M3_FNUZ",
    "float8_e5m2": "FLOAT_8_E5M2",
    "float8_e5m2fnuz": "FLOAT_8_E5M2_FNUZ",
    "complex64": "COMPLEX_64",
    "complex128": "COMPLEX_128",
}

# One invocation at a time: neither a context nor the process-wide flags may be shared between threads.
_exclusive = threading.RLock()


class _Buffer(NamedTuple):
    view: Any
    device: Any
    shape: tuple[int, ...]
    dtype: np.dtype


class _Executable:
    """Loaded at its first call, so that it can be made where its device is absent."""

    def __init__(self, code: bytes, target: "IreeTarget", device: int, parameters: Any = None) -> None:
        self._code = code
        self._target = target
        self._index = device
        self._parameters = parameters

    def __call__(self, operands: Sequence[_Buffer], result_types: Sequence[np.dtype]) -> list[_Buffer]:
        runtime = _library()[0]
        given, results = runtime.VmVariantList(len(operands)), runtime.VmVariantList(len(result_types))
        for operand in operands:
            given.push_ref(operand.view.ref)
        with _exclusive, _translated():
            context, function = self._loaded
            context.invoke(function, given, results)
        views = [results.get_as_object(index, runtime.HalBufferView) for index in range(len(results))]
        device = self._target.device(self._index)
        return [_Buffer(v, device, tuple(v.shape), dtype) for v, dtype in zip(views, result_types, strict=True)]

    def code(self) -> bytes:
        return self._code

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        runtime, instance = _library()
        hal = runtime.create_hal_module(instance, self._target.device(self._index))
        module = runtime.VmModule.copy_buffer(instance, self._code)
        stored = [runtime.create_io_parameters_module(instance, self._parameters)] if self._parameters else []
        return runtime.VmContext(instance, [*stored, hal, module]), module.lookup_function("main")


class IreeTarget(Target):
    driver = "local-task"
    flags: Sequence[str]
    processor_flag = "--iree-llvmcpu-target-cpu"
    dynamic_form = staticmethod(dynamic_form)

    def __init__(self, options: CompileOptions) -> None:
        super().__init__(options)
        self._runtime = _library()[0]

    def toolchain(self) -> dict[str, str]:
        chip = host_processor() if self.processor == "host" else str(self.processor)
        return {"target": self.name, "IREE": version("iree-base-runtime"), "processor": chip}

    def devices(self) -> list[str]:
        if self.stand_in():
            raise UnsupportedDeviceError("Code for aarch64 does not run here. Save the binary, or use -arch=iree-cpu.")
        if self.driver == "local-task":
            return ["cpu:0"]
        return [f"{self.driver}:{index}" for index in range(len(_present(self.driver)))]

    def device(self, index: int) -> Any:
        with _exclusive, _translated():
            return _open(self.driver, index, self.options.resource)

    def compile(self, module: bytes, device: int) -> _Executable:
        # Text, because the two libraries' bytecode need not agree.
        is_static = module.startswith(_BYTECODE)
        text = static_text(module) if is_static else module.decode()
        # Stored code for the host is told apart by its toolchain.
        return _Executable(self.compiled(text, is_static=is_static, is_guarded=self.processor != "host"), self, device)

    def compiled(self, text: str, *, is_static: bool, is_guarded: bool = True) -> bytes:
        """With `is_guarded`, the code refuses to load on a processor that lacks one of its instruction sets."""
        flags = [*_COMMON_FLAGS, *self.flags, f"{self.processor_flag}={self.processor}"]
        # With tiled data, IREE 3.14 gets a product wrong that sums over a dynamic axis of more than 64.
        flags = [flag for flag in flags if is_static or flag != _DATA_TILING]
        flags.append("--iree-opt-strip-assertions=false")
        if is_guarded and self.driver == "local-task":
            text = with_processor_guard(text, _described_device(self.name, *flags))
        return _run_compiler(self.name, text, flags)

    def load(self, code: bytes, device: int, parameters: Any = None) -> _Executable:
        """`parameters` is IREE's provider of the weights, for code that holds them as globals."""
        return _Executable(code, self, device, parameters)

    def passes(self, dtype: np.dtype) -> bool:
        """Whether an input or an output may have this type."""
        return dtype.name in _ELEMENT_TYPES

    def new_archive(self) -> Any:
        """An empty `ParameterIndex`."""
        return self._runtime.ParameterIndex()

    def reflection(self, code: bytes) -> dict[str, str]:
        """What the compiler was told to record about `@main`."""
        runtime, instance = _library()
        with _translated():
            # A function does not keep its module alive.
            module = runtime.VmModule.copy_buffer(instance, code)
            return dict(module.lookup_function("main").reflection)

    def upload(self, array: Any, device: int) -> _Buffer:
        array, hal, runtime = np.asarray(array, order="C"), self.device(device), self._runtime
        element_type = _element_type(array.dtype)
        with _translated():
            content = hal.allocator.allocate_buffer_copy(
                runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT, hal, array.reshape(-1).view(np.uint8)
            )
            return _Buffer(runtime.HalBufferView(content, array.shape, element_type), hal, array.shape, array.dtype)

    def download(self, buffer: _Buffer) -> np.ndarray:
        _element_type(buffer.dtype)
        if not (size := buffer.view.byte_length):
            return np.empty(buffer.shape, buffer.dtype)
        with _exclusive, _translated():
            raw = self._runtime.HalBufferView(buffer.view.get_buffer(), [size], self._runtime.HalElementType.UINT_8)
            content = self._runtime.DeviceArray(buffer.device, raw).to_host()[:size].copy()
        return content.view(buffer.dtype).reshape(buffer.shape)


@register_target("iree-cpu", "iree")
class IreeCpu(IreeTarget):
    flags, processor = (*_ON_CPU, _DATA_TILING), "host"


@register_target("iree-aarch64")
class IreeAarch64(IreeTarget):
    flags, processor = (*_ON_CPU, "--iree-llvmcpu-target-triple=aarch64-linux-gnu"), "generic"

    @classmethod
    def stand_in(cls) -> str | None:
        return None if platform.machine().lower() in ("aarch64", "arm64") else "iree-cpu"


@register_target("iree-cuda")
class IreeCuda(IreeTarget):
    driver, flags = "cuda", ("--iree-hal-target-device=cuda",)
    processor_flag, processor = "--iree-cuda-target", "sm_80"


@register_target("iree-vulkan")
class IreeVulkan(IreeTarget):
    driver, flags = "vulkan", ("--iree-hal-target-device=vulkan",)
    processor_flag, processor = "--iree-vulkan-target", "vp_android_baseline_2022"


def _run_compiler(target: str, text: str, flags: Sequence[str]) -> bytes:
    try:
        from iree import compiler
    except ImportError as error:
        raise LibraryLoadError(f"IREE's compiler is missing ({error}): pip install 'scopefuse[iree]'.") from None
    try:
        return compiler.compile_str(text, input_type="stablehlo", extra_args=flags)
    except compiler.CompilerToolError as error:
        lines = str(error).partition("Diagnostics:")[2].strip().splitlines() or [str(error)]
        cause = next((line for line in lines if "error" in line.lower()), lines[0])
        raise UnsupportedOpError(f"IREE could not compile the program for {target}: {cause[:600]}") from error


@cache
def _described_device(target: str, *flags: str) -> str:
    return _run_compiler(target, "module {}", [*flags, "--compile-to=preprocessing"]).decode()


def static_text(module: bytes) -> str:
    with mlir.parsed(module) as parsed:
        spell_out_functions(parsed)
        confine_scatters(parsed)
        return mlir.text(parsed, enable_debug_info=True)


@cache
def _library() -> tuple[Any, Any]:
    """IREE's runtime and its one instance. Making that registers the types of buffers, so it must precede them."""
    try:
        from iree import runtime
    except ImportError as error:
        raise LibraryLoadError(f"This target needs IREE ({error}): pip install 'scopefuse[iree]'.") from None
    # The bindings report a leak for each of their objects that outlives Python, as all frozen ones do.
    atexit.register(gc.unfreeze)
    return runtime, runtime.VmInstance()


def _element_type(dtype: np.dtype) -> Any:
    if dtype.name not in _ELEMENT_TYPES:
        raise UnsupportedDataTypeError(f"IREE cannot take or give tensors of {dtype}. Use -arch=xla-cpu.")
    return _library()[0].HalElementType[_ELEMENT_TYPES[dtype.name]]


def _present(driver: str) -> list[dict[str, Any]]:
    try:
        if found := _library()[0].get_driver(driver).query_available_devices():
            return found
        cause = "none is present"
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0].partition("; ")[2].rstrip(": ")
    raise UnsupportedDeviceError(f"IREE has no {driver} device: {cause}. Save the binary, or use -arch=iree-cpu.")


@cache
def _open(driver: str, index: int, cores: int | None) -> Any:
    from iree.runtime import _binding, flags, get_driver

    if driver != "local-task":
        return get_driver(driver).create_device(_present(driver)[index], None)
    # A new driver reads the number of workers from this flag, where 0 is one for each core.
    flags.parse_flags(f"--task_topology_group_count={cores or 0}", f"--task_worker_stack_size={4 * _DISPATCH_STACK}")
    return _binding.create_hal_driver(driver).create_default_device()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, IndexError, MemoryError) as error:
        said = str(error).partition("\n")[0][:600]
        if lacking := OTHER_PROCESSOR.search(str(error)):
            raise UnsupportedDeviceError(f"The code cannot run here: {lacking[0]}. Use -arch=iree-cpu.") from None
        exhausted = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in said
        raise (OutOfMemoryError if exhausted else InternalError)(f"IREE could not run the program: {said}") from error
