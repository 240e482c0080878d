"""What the HTML report shows of one model, as plain data that can travel between processes."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, TypeAlias

from converter.accuracy import CheckResult
from converter.frontend.cache import commit_of
from converter.fusion import Fusion, FusionLog, NodeRecord, Refusal, ScopeOutline, outline
from converter.graph.ir import Model
from converter.graph.requirements import restrictions
from converter.report.advice import next_steps
from converter.report.costs import Costs
from converter.report.explanation import explained, outcome
from converter.report.invocation import Invocation
from converter.report.origin import origin
from converter.scope.paths import scope_name, without_index

_SHOWN = ("name", "part", "module_class", "status", "fusions", "refusals")

ModelView: TypeAlias = dict[str, Any]


class Withheld(NamedTuple):
    """A fusion that a disabled pass would have made."""

    fusion: Fusion
    disabled_as: str
    """What `--disable` was given: the name of the pass or of its family."""


def model_view(
    model: Model, log: FusionLog, check: CheckResult, invocation: Invocation, withheld: Sequence[Withheld] = ()
) -> ModelView:
    # A pass that took a group and then gave no result has refused it, if without a word.
    refusals = [*log.refusals, *(miss for miss in log.misses if miss.stage == "declined"), *map(_disabled, withheld)]
    misses = [miss for miss in log.misses if miss.stage != "declined"]
    switches = {each.pass_name: each.pass_name for each in refusals}
    switches |= {fusion.pass_name: disabled_as for fusion, disabled_as in withheld}
    nodes, costs = list(model.graph.walk()), Costs(model.graph)
    computing = [node for node in nodes if not node.is_sizes]
    return {
        "name": model.name,
        "origin": origin(invocation.model, model.files, invocation.command(), invocation.omissions())
        | {"commit": model.path and commit_of(model.path)},
        "notes": [*model.notes, *restrictions(model.graph)],
        "node_counts": {"source": model.source_node_count, "fused": len(nodes)},
        "scopes": _rows(outline(model, FusionLog(log.fusions, refusals))),
        "nodes": [
            asdict(NodeRecord.of(node)) | costs.of(node) | {"scope": scope_name(node.scope)} for node in computing
        ],
        "types": {value.name: value.type_text for node in computing for value in (*node.operands, *node.outputs)},
        "model_outputs": [value.name for value in model.graph.outputs],
        "assumed_sizes": costs.assumed,
        "fusions": [asdict(fusion) for fusion in log.fusions],
        "refusals": list(map(_reason, refusals)),
        "misses": list(map(_reason, misses)),
        "check": asdict(check),
        "next_steps": next_steps(check, invocation),
        "commands": {
            "template": invocation.about_model("scopes", "--template"),
            "passes": {name: _commands(invocation.not_disabling(given), name) for name, given in switches.items()},
        },
    }


def _disabled(withheld: Withheld) -> Refusal:
    fusion = withheld.fusion
    found = f"--disable {withheld.disabled_as}. Without that, it is {outcome(fusion)}"
    names = tuple(node.name for node in fusion.before)
    return Refusal(fusion.pass_name, fusion.scope, "disabled", "a pass that is switched on", found, names)


def _reason(refusal: Refusal) -> dict[str, Any]:
    return {"pass_name": refusal.pass_name, "scope": refusal.scope, "nodes": refusal.nodes, "said": explained(refusal)}


def _commands(switched_on: Invocation, pass_name: str) -> dict[str, str]:
    """The page appends a scope to the one that explains."""
    explain = switched_on.about_model("explain", "--pass", pass_name, "--scope")
    return {"explain": explain, "switched_on": switched_on.command()}


def _rows(root: ScopeOutline) -> list[dict[str, Any]]:
    """The tree as a flat list, parents first, so that its depth is no limit."""
    rows: list[dict[str, Any]] = []
    pending: list[tuple[ScopeOutline, int | None]] = [(root, None)]
    while pending:
        scope, parent = pending.pop()
        pending.extend((child, len(rows)) for child in reversed(scope.children))
        rows.append(
            {name: getattr(scope, name) for name in _SHOWN} | {"parent": parent, "stem": without_index(scope.part)}
        )
    return rows
