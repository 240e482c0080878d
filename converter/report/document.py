"""The result of a conversion, which report.json records."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from converter.accuracy.results import CheckResult, Verdict
from converter.fusion import Fusion, Refusal

PAGE = "report.html"


@dataclass(frozen=True)
class NodeCounts:
    source: int
    normalised: int
    fused: int


@dataclass(frozen=True)
class Conversion:
    """What `converter.convert` did."""

    model: str
    output: Path
    """The folder that was written."""
    emit: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    outputs: dict[str, str]
    """The type of each, such as `float32[batch, 384]`."""
    nodes: NodeCounts
    fusions: list[Fusion]
    refusals: list[Refusal]
    check: CheckResult
    seconds: float
    """Spent converting, without the check."""
    onnx_ops: dict[str, dict[str, int]] = field(default_factory=dict)
    """With `emit` "onnx": for each fused op, the ops that it was written as, and how many of each."""
    details: dict[str, Any] = field(default_factory=dict)
    """What else the transforms and the format reported."""
    notes: list[str] = field(default_factory=list)
    """Where the result differs from its source: inputs that it does not take, and outputs in another form."""
    commit: str | None = None
    """Of the repository on the Hugging Face hub that the model's files come from."""
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """By output: the labels of its columns, in the place of maps, or those that it indexes, in the place of strings."""

    @property
    def ok(self) -> bool:
        """False if the check failed. A conversion that was not checked is ok."""
        return self.check.verdict is not Verdict.FAILED

    @property
    def fusion_counts(self) -> Counter[str]:
        """How many of each fused op were made."""
        return Counter(fusion.op for fusion in self.fusions)
