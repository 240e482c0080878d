"""Output formats, and what they share with transforms, the other steps of writing a model."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from converter.errors import InvalidOptionError, LibraryLoadError, UnsupportedDeviceError
from converter.plugins import Extension, ExtensionPoint

if TYPE_CHECKING:
    from converter.graph.ir import Model

FORMATS = ExtensionPoint("formats", "converter.export.formats")
Class = TypeVar("Class", bound=type)


class NotRunnableHereError(UnsupportedDeviceError):
    """The files are meant for a device that this machine lacks, so the check can say nothing about them."""


class Runner(NamedTuple):
    """What runs a model, in words, and a function from its inputs to its outputs, both by name."""

    description: str
    run: Callable[[Mapping[str, Any]], Mapping[str, Any]]


class Step:
    """One instance serves one conversion. In a subclass, `width: Annotated[int, "Its help."] = 8` is `--width`."""

    rtol: ClassVar[float | None] = None
    """For a step that moves the outputs on purpose: the check's tolerance, unless the user gives one."""
    max_error: float | None = None
    """The same, but as a share of each output's norm. It may be an option."""
    output_format: type[OutputFormat]
    """The one that is being written."""
    details: dict[str, Any]
    """What the step wants the report to show, as JSON values."""
    samples: Sequence[Mapping[str, Any]] = ()
    """The user's `--inputs`."""
    lowerings: Mapping[tuple[str, str], Callable[..., Any]] = MappingProxyType({})
    """Those of the plugins, by domain and op type."""
    plugins: Sequence[Extension] = ()
    """What else they hold."""


def registering(point: ExtensionPoint, base: type[Step], name: str) -> Callable[[Class], Class]:
    if not isinstance(name, str) or not name.replace("-", "_").isidentifier():
        raise InvalidOptionError(f"{point.name} are registered under a name of letters, digits, _ and -, not {name!r}")

    def register(cls: Class) -> Class:
        if not (isinstance(cls, type) and issubclass(cls, base)):
            raise InvalidOptionError(f"{cls!r} must be a subclass of {base.__name__}")
        dataclass(kw_only=True, eq=False)(cls)
        return point.mark(name)(cls)

    return register


def options_of(step: type[Step]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(step, eval_str=True).parameters


class OutputFormat(Step, ABC):
    transforms: ClassVar[Sequence[str]] = ()
    """The names of the transforms that run last before `write`, in order."""
    fixed_ranks: ClassVar[bool] = False
    """Whether it holds only tensors of known rank. The import then settles open lists and ranks."""
    runs_bfloat16: ClassVar[bool] = True
    """Whether its consumer computes in that type."""

    @abstractmethod
    def write(self, model: Model, folder: Path) -> None:
        """Writes into an empty folder. To find a fault, the check also has parts of the model written."""

    @abstractmethod
    def open(self, folder: Path, **compile_options: Any) -> Runner:
        """Loads the written files into their consumer. The options are the check's `arch`, `kernels` and `plugins`."""


def register_format(name: str) -> Callable[[Class], Class]:
    """Makes a subclass of `OutputFormat` what `--emit NAME` writes, in conversions that load its module."""
    return registering(FORMATS, OutputFormat, name)


@contextmanager
def requiring_extra(extra: str) -> Iterator[None]:
    """For the imports of a consumer's library."""
    try:
        yield
    except ImportError as error:
        raise LibraryLoadError(f"this format needs {error.name or extra}: pip install 'scopefuse[{extra}]'") from error
