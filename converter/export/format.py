"""The base class of output formats, and their registry."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from converter.export.step import Class, Step, registering
from converter.plugins import ExtensionPoint

if TYPE_CHECKING:
    from converter.graph.ir import Model

FORMATS = ExtensionPoint("formats", "converter.export.formats")


class Runner(NamedTuple):
    """What runs a model, in words, and a function from its inputs to its outputs, both by name."""

    description: str
    run: Callable[[Mapping[str, Any]], Mapping[str, Any]]


class OutputFormat(Step, ABC):
    transforms: ClassVar[Sequence[str]] = ()
    """The names of the transforms that run last before `write`, in order."""

    @abstractmethod
    def write(self, model: Model, folder: Path) -> None:
        """Writes into an empty folder. To find a fault, the check also has parts of the model written."""

    @abstractmethod
    def open(self, folder: Path, **compile_options: Any) -> Runner:
        """Loads the written files into their consumer. The options are the check's `arch`, `kernels` and `plugins`."""


def register_format(name: str) -> Callable[[Class], Class]:
    """Makes a subclass of `OutputFormat` what `--emit NAME` writes, in conversions that load its module."""
    return registering(FORMATS, OutputFormat, name)
