"""The list of passes, for the terminal and as JSON."""

import json

from rich.console import Console
from rich.table import Table

from converter.report.text import printable
from converter.scope import PassSet

JSON_VERSION = 1


def as_json(pass_set: PassSet) -> str:
    lowerings = [{"domain": domain, "op_type": op_type} for domain, op_type in pass_set.lowerings]
    return json.dumps({"version": JSON_VERSION, "passes": _rows(pass_set), "lowerings": lowerings}, indent=1)


def print_passes(pass_set: PassSet, console: Console) -> None:
    table = Table("Pass", "State", "Origin", "Summary", box=None, pad_edge=False)
    for row in _rows(pass_set):
        table.add_row(*map(printable, row.values()), style=None if row["state"] == "on" else "dim")
    console.print(table)
    for domain, op_type in pass_set.lowerings:
        console.print(printable(f"A plugin lowers {domain}.{op_type}"))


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
