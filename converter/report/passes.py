"""The list of passes, for the terminal and as JSON."""

import json

from rich.console import Console
from rich.table import Table

from converter.plugins import describe
from converter.report.text import printable
from converter.scope import PassSet, ScopeBasePass, ScopeRecovery
from converter.scope.patterns import alternatives

JSON_VERSION = 1


def as_json(pass_set: PassSet) -> str:
    lowerings = [{"domain": domain, "op_type": op_type} for domain, op_type in pass_set.lowerings]
    passes = [{**row, "patterns": _patterns(pass_set.known[row["name"]].instance)} for row in _rows(pass_set)]
    return json.dumps({"version": JSON_VERSION, "passes": passes, "lowerings": lowerings}, indent=1)


def print_passes(pass_set: PassSet, console: Console) -> None:
    table = Table("Pass", "State", "Origin", "Summary", box=None, pad_edge=False)
    for row in _rows(pass_set):
        table.add_row(*map(printable, row.values()), style=None if row["state"] == "on" else "dim")
    console.print(table)
    for domain, op_type in pass_set.lowerings:
        console.print(printable(f"A plugin lowers {domain}.{op_type}"))
    for name, known in pass_set.known.items():
        console.print(printable(f"Patterns of {name}:"), style="bold")
        for line in _patterns(known.instance):
            console.print(printable(f"  {line}"), soft_wrap=True)


def _patterns(scope_pass: ScopeBasePass) -> list[str]:
    """One line for each recovery rule, and one for each alternative."""
    try:
        rules = [scope_pass.recovery] if isinstance(scope_pass.recovery, ScopeRecovery) else scope_pass.recovery
        lines = [f"recovers {rule.name} around {', '.join(rule.anchors)}" for rule in rules]
        for batches in alternatives(scope_pass.define_patterns()):
            lines.append("; then ".join(" or ".join(map(repr, batch)) for batch in batches))
    except Exception as error:
        return [f"cannot be made: {describe(error)}"]
    return lines


def _rows(pass_set: PassSet) -> list[dict[str, str]]:
    running = {scope_pass.name for scope_pass in pass_set.passes}
    return [
        {
            "name": name,
            "state": "on" if name in running else "disabled" if known.general else "off",
            "origin": known.origin,
            "summary": (type(known.instance).__doc__ or "").strip().partition("\n")[0],
        }
        for name, known in pass_set.known.items()
    ]
