"""What `convert-model inspect` found, and how it is shown."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from converter.errors import Unsupported
from converter.report.text import print_note, printable

_VERSION = 1


@dataclass
class Inspection:
    path: str
    kind: str
    facts: dict[str, Any] = field(default_factory=dict)
    """The producer, the opsets, and whatever else this kind of file says of itself."""
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    ops: Counter[str] = field(default_factory=Counter)
    weight_bytes: Counter[str] = field(default_factory=Counter)
    """By element type."""
    converts: bool | None = None
    """To HLIR. None for what is converted already."""
    unsupported: list[Unsupported] = field(default_factory=list)
    problem: str = ""
    """What the conversion would say."""
    notes: list[str] = field(default_factory=list)


def as_json(found: Sequence[Inspection]) -> str:
    """One model's fields stand at the top. Those of several are listed under `models`."""

    def fields(one: Inspection) -> dict[str, Any]:
        own = vars(one) | {"unsupported": [each._asdict() for each in one.unsupported]}
        return {name: value for name, value in (own | one.facts).items() if name != "facts"}

    contents = fields(found[0]) if len(found) == 1 else {"models": list(map(fields, found))}
    return json.dumps({"version": _VERSION, **contents}, indent=1)


def print_inspection(found: Inspection, console: Console) -> None:
    console.print(Text.assemble((printable(found.path), "bold"), f": {found.kind}"))
    table = Table.grid(padding=(0, 2, 0, 0))
    table.add_column(style="dim")
    table.add_column(overflow="fold")
    rows = {name: [_listed(fact) if isinstance(fact, Mapping) else fact] for name, fact in found.facts.items() if fact}
    for title, types in (("inputs", found.inputs), ("outputs", found.outputs)):
        rows[title] = [f"{name}: {text}" for name, text in types.items()] or ["none"]
    rows["weights"] = [_listed({name: _size(size) for name, size in found.weight_bytes.most_common()}) or "none"]
    rows[f"{found.ops.total():,} ops"] = [_listed(dict(found.ops.most_common()))]
    for title, lines in rows.items():
        table.add_row(title, "\n".join(map(printable, lines)))
    console.print(table)
    for note in found.notes:
        print_note(note, console)
    if found.converts is not None:
        console.print(
            Text("It converts to HLIR.", "green") if found.converts else Text("It does not convert to HLIR.", "red")
        )
    # The problem lists most of these itself.
    lines = [f"unsupported: {each}" for each in found.unsupported if each.op not in found.problem]
    for line in [*lines, *found.problem.splitlines()]:
        console.print(printable(line))


def _listed(items: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in items.items())


def _size(count: int) -> str:
    return next(
        (f"{count / unit:,.1f} {name}" for name, unit in (("MB", 1e6), ("kB", 1e3)) if count >= unit), f"{count} B"
    )
