"""The scopes of a model as plain data, for reports."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from converter.fusion.log import FusionLog
from converter.graph.ir import Model, ScopePath
from converter.scope.paths import scope_name


@dataclass(slots=True)
class ScopeOutline:
    name: str
    """The whole path, as in the log."""
    part: str
    module_class: str = ""
    op_counts: Counter[str] = field(default_factory=Counter)
    """Recursive, with the nodes inside If and Loop bodies, and without shape arithmetic."""
    fusions: list[int] = field(default_factory=list)
    """Indices into the log of the fusions at exactly this scope."""
    refusals: list[int] = field(default_factory=list)
    status: Literal["fused", "refused", "untouched"] = "untouched"
    """Of this scope itself, not of its descendants."""
    children: list["ScopeOutline"] = field(default_factory=list)


def outline(model: Model, log: FusionLog | None = None) -> ScopeOutline:
    """The tree of the model as it is now, with every scope that the log names, in the order of the graph."""
    scopes = {"/": ScopeOutline("/", "", model.module_classes.get((), ""))}

    def lineage(path: ScopePath) -> list[ScopeOutline]:
        found = [scopes["/"]]
        for depth, part in enumerate(path, 1):
            if (name := scope_name(path[:depth])) not in scopes:
                scopes[name] = ScopeOutline(name, part, model.module_classes.get(path[:depth], ""))
                found[-1].children.append(scopes[name])
            found.append(scopes[name])
        return found

    def named(name: str) -> ScopeOutline:
        return scopes.get(name) or lineage(tuple(name[1:].split("/")))[-1]

    direct = Counter((node.scope, node.op_type) for node in model.graph.walk() if not node.is_sizes)
    for (path, op_type), count in direct.items():
        for scope in lineage(path):
            scope.op_counts[op_type] += count
    for index, refusal in enumerate(log.refusals if log else ()):
        named(refusal.scope).refusals.append(index)
        named(refusal.scope).status = "refused"
    for index, fusion in enumerate(log.fusions if log else ()):
        named(fusion.scope).fusions.append(index)
        named(fusion.scope).status = "fused"
    return scopes["/"]
