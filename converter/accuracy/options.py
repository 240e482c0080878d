"""What the user decides about a check."""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

from converter.errors import InvalidOptionError
from converter.export import Runner
from converter.frontend.options import ImportOptions
from converter.fusion import FusionLog
from converter.graph.ir import Model

PROGRESS = logging.getLogger("converter.check")
"""Gets a line, at the level INFO, as each step of a check begins."""

Tensors: TypeAlias = Mapping[str, Any]
"""Arrays by name. An ONNX sequence is a list, and a map is a dict."""
SourceRun: TypeAlias = Callable[[Tensors, Mapping[str, int]], tuple[Tensors, Tensors]]
"""Completes some inputs, with these sizes for symbols, and runs the source. It gives all inputs, and the outputs."""


@dataclass(frozen=True)
class CheckOptions:
    inputs: Sequence[Tensors] = ()
    """One mapping for each sample. Inputs that a sample lacks are generated."""
    expect: Sequence[Tensors] = ()
    """Recorded outputs, one mapping for each sample of `inputs`. They take the place of the reference runtime."""
    samples: int = 2
    """How many samples to generate where `inputs` is empty."""
    seed: int = 0
    atol: float | None = None
    rtol: float | None = None
    top_k: int = 5
    target: str = "xla-cpu"
    """The `arch` that runs HLIR."""
    kernels: bool = True
    """Whether HLIR runs with native kernels, as it does by default in `convert-model run`."""
    localise: Literal["on failure", "always", "never"] = "on failure"
    """When blocks are compared. An output that is not close to its reference counts as a failure here."""
    accumulate: bool = False
    """Whether to measure the error that each block inherits even if the outputs pass. It doubles the time."""
    map_errors: bool = False
    """Whether to record where in its tensor the error of each fault and failed output lies."""
    timed_runs: int = 0
    """How many further runs of the first sample to time."""
    import_options: ImportOptions = field(default_factory=ImportOptions)
    """Those that the model was loaded with."""
    max_error: float | None = None
    """In place of `atol` and `rtol`: the error that each output may have, as a share of its norm."""

    @property
    def has_tolerance(self) -> bool:
        """Then the user has said what is close enough, and the outputs alone decide."""
        return (self.atol, self.rtol, self.max_error) != (None, None, None)

    def __post_init__(self) -> None:
        for flag, tolerance in (("--atol", self.atol), ("--rtol", self.rtol)):
            if tolerance is not None and not 0 <= tolerance < math.inf:
                raise InvalidOptionError(f"{flag} must be a finite number, 0 or more, not {tolerance}")
        for flag, number, least in (("--samples", self.samples, 1), ("--seed", self.seed, 0), ("top_k", self.top_k, 1)):
            if number < least:
                raise InvalidOptionError(f"{flag} must be {least} or more, not {number}")
        if self.expect and len(self.expect) != max(1, len(self.inputs)):
            raise InvalidOptionError("give one --expect file for each --inputs file, in the same order")


class Writer(Protocol):
    """Writes any model as the conversion did, and loads what it wrote."""

    emit: str

    def write(self, model: Model, folder: Path) -> None: ...
    def open(self, folder: Path, **compile_options: Any) -> Runner: ...
    def choose_samples(self, run: SourceRun) -> None: ...
    def for_parts(self) -> "Writer": ...


@dataclass(frozen=True)
class Provenance:
    """How an output folder was made, so that the check can run it, and make parts of it again."""

    log: FusionLog
    writer: Writer
    plugin_lowerings: Collection[tuple[str, str]] = ()
    """The domain and type of each op that a plugin lowers."""
    written_by: str | None = None
    """The release that wrote the folder. None if it has only just been written."""

    def open(self, folder: Path, options: CheckOptions) -> Runner:
        return self.writer.open(folder, arch=options.target, kernels=options.kernels)
