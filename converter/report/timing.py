"""Shows a benchmark and a profile."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from converter.report.accuracy import figure
from converter.report.text import print_note, printable
from converter.scope.paths import without_index

_LEAST_SHARE = 0.01


def as_json(kind: str, result: Any) -> str:
    return json.dumps({"format": f"scopefuse.{kind}", "version": 1, **asdict(result)}, indent=2)


def print_bench(bench: Any, console: Console) -> None:
    _print_inputs(bench.inputs, console)
    table = _table("", "first run, s", "median, ms", "95th percentile, ms", "peak, MB", "runs")
    for name, side in bench.sides.items():
        peak = "-" if side.peak_megabytes is None else f"{side.peak_megabytes:,.0f}"
        table.add_row(name, f"{side.first_run:.2f}", _ms(side.median), _ms(side.p95), peak, f"{side.runs:,}")
    console.print(table)
    if bench.ratio is not None:
        values = (
            "outputs differ in shape, NaN or infinity"
            if bench.error is None
            else f"outputs differ by {figure(bench.error)} of their norm"
        )
        console.print(f"ScopeFuse takes {bench.ratio:.2f} times onnxruntime's time. The {values}.")
    for note in bench.notes:
        print_note(note, console)


def print_profile(profile: Any, console: Console, depth: int) -> None:
    _print_inputs(profile.inputs, console)
    total = profile.scopes.seconds
    kinds = [(kind.name, [kind]) for kind in profile.kinds.children]
    for title, rows in (("scope", list(_tree([profile.scopes], "/", 0, depth, total))), ("op", kinds)):
        table = _table(title, "ms", "share", "rate")
        for name, shares in rows:
            seconds = sum(share.seconds for share in shares)
            table.add_row(Text(printable(name)), _ms(seconds), f"{seconds / (total or 1):.1%}", _rate(shares, seconds))
        console.print(table)
    console.print(
        f"The ops add up to {_ms(total)} ms, {total / profile.latency:.0%} of the latency, {_ms(profile.latency)} ms."
        "\nOps that run side by side count twice, and the work between ops does not count."
    )


def _tree(
    shares: Sequence[Any], name: str, level: int, depth: int, total: float
) -> Iterator[tuple[str, Sequence[Any]]]:
    """Repeated layers are folded into one row, and so are their parts."""
    children = [child for share in shares for child in share.children]
    alike: dict[str, list[Any]] = {}
    for child in children:
        alike.setdefault("" if child.name.isdecimal() else without_index(child.name), []).append(child)
    yield "  " * level + name, shares
    for role, same in sorted(alike.items(), key=lambda pair: -sum(each.seconds for each in pair[1])):
        if level < depth and sum(each.seconds for each in same) >= _LEAST_SHARE * total:
            names = {each.name for each in same}
            yield from _tree(
                same, same[0].name if len(names) == 1 else f"{role}* ({len(names)})", level + 1, depth, total
            )


def _rate(shares: Sequence[Any], seconds: float) -> str:
    operations, traffic = sum(share.operations for share in shares), sum(share.bytes for share in shares)
    rates = ((operations, "GFLOP/s"), (traffic, "GB/s"))
    return ", ".join(f"{amount / seconds / 1e9:,.1f} {unit}" for amount, unit in rates if amount and seconds)


def _print_inputs(inputs: Mapping[str, Sequence[int]], console: Console) -> None:
    shown = [f"{name} {list(shape)}" for name, shape in inputs.items()]
    more = f" and {len(shown) - 4} more" if len(shown) > 4 else ""
    console.print(Text(printable(f"Inputs: {', '.join(shown[:4]) or 'none'}{more}")))


def _table(first: str, *figures: str) -> Table:
    table = Table(first, box=None, padding=(0, 2, 0, 0), header_style="dim")
    for title in figures:
        table.add_column(title, justify="right")
    return table


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{3 if seconds < 1e-3 else 2}f}"
