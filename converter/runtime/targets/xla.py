"""What the targets that use XLA share: its clients, devices, executables and errors."""

import itertools
import os
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.errors import JaxRuntimeError
from jax.extend.backend import get_backend, get_compile_options
from jaxlib import xla_client
from jaxlib.mlir import ir

from converter.agreement.comparison import Implementation
from converter.errors import (
    InternalError,
    OutOfMemoryError,
    UnsupportedDataTypeError,
    UnsupportedDeviceError,
    UnsupportedOpError,
)
from converter.runtime import mlir
from converter.runtime.options import CompileOptions
from converter.runtime.rewrites.grouping import keep_grouping
from converter.runtime.target import Executable, Target, device_index, host_processor

_environment = threading.Lock()
_serial_numbers = itertools.count()


class _Executable:
    def __init__(self, executable: Any) -> None:
        self._executable = executable

    def __call__(self, operands: Sequence[Any], result_types: Sequence[np.dtype]) -> Sequence[Any]:
        with _translated("run"):
            return self._executable.execute(operands)

    def code(self) -> bytes:
        with _translated("serialise"):
            return self._executable.client.serialize_executable(self._executable)


class XlaTarget(Target):
    platform: str
    overwrites_operands = True

    def __init__(self, options: CompileOptions) -> None:
        super().__init__(options)
        cores = options.resource
        self._client = _cpu_client(cores) if self.platform == "cpu" and cores else _client(self.platform)
        self._devices = self._client.local_devices()

    def toolchain(self) -> dict[str, str]:
        chip = host_processor() if self.platform == "cpu" else self._devices[0].device_kind
        return {"target": self.name, "jaxlib": jaxlib.__version__, "processor": chip}

    def devices(self) -> list[str]:
        return [device_name(device) for device in self._devices]

    def load(self, code: bytes, device: int) -> Executable:
        with _translated("load"):
            return _Executable(
                self._client.deserialize_executable(code, [self._devices[device]], self._options(device))
            )

    def upload(self, array: Any, device: int) -> Any:
        return upload(array, self._devices[device])

    def download(self, buffer: Any) -> np.ndarray:
        return download(buffer)

    def finish(self, buffer: Any) -> Any:
        with _translated("run"):
            return buffer.block_until_ready()

    def shares_memory(self, buffer: Any, array: np.ndarray) -> bool:
        return self.platform == "cpu" and buffer.unsafe_buffer_pointer() == array.ctypes.data

    def _for_probe(self, module: ir.Module) -> Implementation:
        """The module as a function of arrays."""
        executable = self._compile_rewritten(module, 0)
        return lambda inputs: [self.download(x) for x in executable([self.upload(each, 0) for each in inputs], ())]

    @abstractmethod
    def _compile_rewritten(self, module: ir.Module, device: int) -> Executable:
        """With the target's own rewrites and flags."""

    def _compile(self, module: ir.Module, device: int, flags: Sequence[tuple[str, str]] = ()) -> Executable:
        keep_grouping(module)
        # A profile tells executables apart by their names.
        module.operation.attributes["sym_name"] = ir.StringAttr.get(f"stage_{next(_serial_numbers)}")
        options = self._options(device)
        options.env_option_overrides = list(flags)
        with _translated("compile"):
            return _Executable(self._client.compile_and_load(mlir.bytecode(module), [self._devices[device]], options))

    def _options(self, device: int) -> Any:
        return get_compile_options(1, 1, device_assignment=np.array([[self._devices[device].id]]))


def device_name(device: Any) -> str:
    return f"{'cpu' if device.platform == 'cpu' else 'cuda'}:{device.id}"


def find_device(name: str) -> Any:
    platform = str(name).partition(":")[0]
    if platform not in ("cpu", "cuda"):
        raise UnsupportedDeviceError(f"There is no device {name!r}. Devices are named like host, cpu:0 and cuda:0.")
    devices = _client(platform).local_devices()
    return devices[device_index(name, [device_name(device) for device in devices])]


def upload(array: Any, device: Any) -> Any:
    if isinstance(array, jax.Array):
        if array.device == device:
            return array
        array = download(array)
    if array.dtype.kind in "OSUMm":
        raise UnsupportedDataTypeError(f"A device cannot hold tensors of {array.dtype}.")
    # JAX would otherwise narrow 64-bit elements.
    with _translated("copy"), jax.enable_x64(True):
        return jax.device_put(array, device)


def download(buffer: Any) -> np.ndarray:
    # Not `with _translated`, which takes longer than this does. A decoder downloads two buffers for each layer.
    try:
        return np.asarray(buffer)
    except JaxRuntimeError as error:
        raise _ours(error, "run") from error


def _client(platform: str) -> Any:
    try:
        return get_backend(platform)
    except RuntimeError as error:
        fix = "It needs an NVIDIA GPU and JAX's plugin: pip install 'jax[cuda13]'." if platform == "cuda" else ""
        raise UnsupportedDeviceError(f"XLA has no {platform} device ({error}). {fix}") from None


@cache
def _cpu_client(cores: int) -> Any:
    """A client with a thread pool of its own. XLA takes the pool's size from the environment alone."""
    with _environment:
        before = os.environ.get("PJRT_NPROC")
        os.environ["PJRT_NPROC"] = str(cores)
        try:
            return xla_client.make_cpu_client(num_devices=1)
        finally:
            if before is None:
                del os.environ["PJRT_NPROC"]
            else:
                os.environ["PJRT_NPROC"] = before


@contextmanager
def _translated(action: str) -> Iterator[None]:
    try:
        yield
    except JaxRuntimeError as error:
        raise _ours(error, action) from error


def _ours(error: JaxRuntimeError, action: str) -> Exception:
    said = str(error).partition("\n")[0][:600]
    if said.startswith("RESOURCE_EXHAUSTED") or "Out of memory" in said:
        return OutOfMemoryError(f"XLA ran out of memory: {said}")
    kind = UnsupportedOpError if action == "compile" and not said.startswith("INTERNAL") else InternalError
    return kind(f"XLA could not {action} the program: {said}")
