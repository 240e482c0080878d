"""What compiles and runs a static module. The built-in targets are in `targets/`, and plugins add others."""

import hashlib
import inspect
import platform
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from jaxlib.mlir import ir
from numpy._core._multiarray_umath import __cpu_features__

from converter.errors import InvalidOptionError, UnsupportedDeviceError
from converter.runtime import mlir
from converter.runtime.options import TARGETS, CompileOptions
from converter.runtime.rewrites.convolutions import lay_out_filters
from converter.runtime.rewrites.inlining import inline_calls
from converter.runtime.rewrites.widening import widen_products


class Executable(Protocol):
    """A compiled module. It takes and gives the target's buffers, which have a `shape`."""

    def __call__(self, operands: Sequence[Any], result_types: Sequence[np.dtype]) -> Sequence[Any]: ...

    def code(self) -> bytes:
        """What `Target.load` makes it from again."""


class Target(ABC):
    """One is made for each compiled program. Unless a subclass says otherwise, its buffers are NumPy arrays."""

    name: str
    processor: str | None = None
    """The default of what follows a colon in `arch`, or None if nothing may."""
    overwrites_operands = False
    """Whether it knows XLA's `tf.aliasing_output`, and its buffers are JAX arrays."""
    multiplies_halves = False
    """Whether it has units for products in half precision. Otherwise `prepare` gives them float32 factors."""
    dynamic_form: Any = None
    """If its compiler takes dynamic shapes: a function like IREE's, whose module `compile` then takes."""

    def __init__(self, options: CompileOptions) -> None:
        self.options = options
        self.processor = options.arch.partition(":")[2] or self.processor
        self.native_kernels: set[str] = set()
        """The composites and ops that run on a kernel in the code so far."""

    @classmethod
    def stand_in(cls) -> str | None:
        """The target for running a binary of this one, if this host cannot."""
        return None

    def toolchain(self) -> dict[str, str]:
        """Everything that must be the same for stored code to be loaded."""
        return {"target": self.options.arch}

    def devices(self) -> list[str]:
        """The names of the devices that can run the code. Raises UnsupportedDeviceError if there are none."""
        return ["cpu:0"]

    def prepare(self, module: ir.Module, weights: Collection[int]) -> None:
        """Rewrites the whole program, once, and leaves it without composites. An override calls this.

        `weights` are the positions of the arguments of `@main` that never change.
        """
        if not self.multiplies_halves:
            widen_products(module)
        inline_calls(module)
        if self.options.hlir == "default":
            lay_out_filters(mlir.main_function(module))

    @abstractmethod
    def compile(self, module: bytes, device: int) -> Executable:
        """`module` is MLIR bytecode, whose `@main` has static shapes and no calls."""

    @abstractmethod
    def load(self, code: bytes, device: int) -> Executable: ...

    def upload(self, array: Any, device: int) -> Any:
        """The buffer of a NumPy or JAX array. It may share the array's memory."""
        return np.asarray(array)

    def download(self, buffer: Any) -> np.ndarray:
        return np.asarray(buffer)

    def finish(self, buffer: Any) -> Any:
        """Waits for a buffer, and gives it as a NumPy or JAX array."""
        return self.download(buffer)

    def shares_memory(self, buffer: Any, array: np.ndarray) -> bool:
        """Whether the buffer that `upload` made of an array follows later changes to the array."""
        return buffer is array

    def skips_padding(self, module: ir.Module) -> bool:
        """Whether padding costs this dynamic stage little time, so that its bounds can be few and far apart."""
        return False

    def on_host(self, value: Any) -> np.ndarray:
        """Between padded stages, a value is a buffer or a NumPy array."""
        return value if isinstance(value, np.ndarray) else self.download(value)

    def on_device(self, values: Sequence[Any], device: int) -> list[Any]:
        return [self.upload(value, device) if isinstance(value, np.ndarray) else value for value in values]


TargetClass = TypeVar("TargetClass", bound=type[Target])


def register_target(name: str, *short_names: str) -> Callable[[TargetClass], TargetClass]:
    """Makes a subclass of `Target` the one that `arch=name` chooses, where its module is a plugin."""
    if not all(isinstance(each, str) and each and ":" not in each for each in (name, *short_names)):
        raise InvalidOptionError(f"write @register_target(NAME), with a name that has no colon, not {name!r}")

    def mark(cls: TargetClass) -> TargetClass:
        if not (isinstance(cls, type) and issubclass(cls, Target)) or inspect.isabstract(cls):
            raise InvalidOptionError(f"the target {name!r} must be a subclass of Target with `compile` and `load`")
        cls.name = name
        for each in (name, *short_names):
            TARGETS.mark(each)(cls)
        return cls

    return mark


def device_index(device: str | int, names: Sequence[str]) -> int:
    """A device is given by its index, by its name (`cuda:1`), or by its kind (`cuda`) for the first."""
    for index, name in enumerate(names):
        if device in (index, str(index), name, name.partition(":")[0]):
            return index
    raise UnsupportedDeviceError(f"There is no device {device!r} for this target. Present: {', '.join(names)}.")


def host_processor() -> str:
    """This processor's architecture and instruction sets, as a short text."""
    features = sorted(name for name, present in __cpu_features__.items() if present)
    return f"{platform.system()} {platform.machine()} {hashlib.sha256(str(features).encode()).hexdigest()[:8]}"
