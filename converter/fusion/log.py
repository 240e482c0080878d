"""What the passes did to a model, as plain data: `dataclasses.asdict` gives valid JSON."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from converter.graph import Node

Stage: TypeAlias = Literal[
    "feature",
    "recovery",
    "excluded",
    "declined",
    "overlap",
    "validation",
    "guard",
    "probe",
    "could not probe",
    "error",
    "disabled",
]
"""Where a candidate stopped. "error" means that the pass raised an exception. Only reports say "disabled"."""

Kind: TypeAlias = Literal["fused", "grouped", "rewritten"]
"""One op with a definition; one op whose body is the matched nodes; any other nodes."""


@dataclass(frozen=True, slots=True)
class NodeRecord:
    """A node, with the names of the values that it reads and makes. Those in `constants` are also in `inputs`."""

    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: tuple[str, ...] = ()

    @classmethod
    def of(cls, node: Node) -> "NodeRecord":
        read = [(value.name or "constant", value.is_constant) for value in node.operands if value.sizes is None]
        constants = tuple(name for name, is_constant in read if is_constant)
        return cls(node.name, node.op_type, tuple(n for n, _ in read), tuple(v.name for v in node.outputs), constants)


@dataclass(frozen=True, slots=True)
class Fusion:
    pass_name: str
    scope: str
    op: str
    """The composite's name without `hlir.`; for a rewrite, the new op types, joined by "+"."""
    kind: Kind
    attributes: dict[str, Any]
    before: tuple[NodeRecord, ...]
    after: tuple[NodeRecord, ...]
    probe_error: float | None
    """The largest relative error of the probe. None for a group, which needs no probe."""
    description: str = ""


@dataclass(frozen=True, slots=True)
class Refusal:
    pass_name: str
    scope: str
    stage: Stage
    expected: str
    found: str
    nodes: tuple[str, ...] = ()
    """The names of the nodes that were left as they were."""
    feature: str = ""
    """The feature of a pattern that failed, as the call that made it, if one did."""

    @property
    def reason(self) -> str:
        return f"expected {self.expected}, found {self.found}"


@dataclass
class FusionLog:
    fusions: list[Fusion] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    misses: list[Refusal] = field(default_factory=list)
    """Only for the pass that `fuse` was asked to explain: what never became a group, the nearest miss first."""

    def counts(self) -> Counter[str]:
        """How many times each op was made."""
        return Counter(fusion.op for fusion in self.fusions)


class RefusedError(Exception):
    """Stops one candidate. The engine turns it into a Refusal."""

    def __init__(self, stage: Stage, expected: str, found: str) -> None:
        super().__init__(stage, expected, found)
        self.stage, self.expected, self.found = stage, expected, found


def plain(attribute: Any) -> Any:
    """An attribute as JSON can hold it: tuples become lists, and infinities strings."""
    if isinstance(attribute, tuple):
        return list(map(plain, attribute))
    return str(attribute) if isinstance(attribute, float) and not math.isfinite(attribute) else attribute
