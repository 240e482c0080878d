"""What the HTML report shows of one model, as plain data that can travel between processes."""

from dataclasses import asdict
from typing import Any, TypeAlias

from converter.accuracy import CheckResult
from converter.fusion import FusionLog, ScopeOutline, outline
from converter.graph.ir import Model

PAGE = "report.html"
_SHOWN = ("name", "part", "module_class", "status", "fusions", "refusals")

ModelView: TypeAlias = dict[str, Any]


def model_view(model: Model, log: FusionLog, check: CheckResult, node_counts: tuple[int, int]) -> ModelView:
    """`node_counts` are those of the source and of the fused graph."""
    return {
        "name": model.name,
        "nodes": node_counts,
        "scopes": _rows(outline(model, log)),
        "fusions": [asdict(fusion) for fusion in log.fusions],
        "refusals": [asdict(refusal) for refusal in log.refusals],
        "check": asdict(check),
    }


def _rows(root: ScopeOutline) -> list[dict[str, Any]]:
    """The tree as a flat list, parents first, so that its depth is no limit."""
    rows: list[dict[str, Any]] = []
    pending: list[tuple[ScopeOutline, int | None]] = [(root, None)]
    while pending:
        scope, parent = pending.pop()
        pending.extend((child, len(rows)) for child in reversed(scope.children))
        rows.append(
            {name: getattr(scope, name) for name in _SHOWN} | {"parent": parent, "op_counts": dict(scope.op_counts)}
        )
    return rows
