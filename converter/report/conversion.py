"""Shows a conversion in the terminal."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from converter.errors import ScopeFuseError
from converter.report.accuracy import print_check
from converter.report.document import Conversion
from converter.report.text import print_note, printable

_MOST_ROWS = 8


def print_conversion(conversion: Conversion, console: Console) -> None:
    nodes = conversion.nodes
    console.print(Text(printable(conversion.model), style="bold"))
    _print_fusions(conversion, console)
    _print_refusals(conversion, console)
    console.print(
        f"Nodes: {nodes.source:,} in the source, {nodes.normalised:,} normalised, {nodes.fused:,} after fusion"
    )
    if written := sum(map(Counter, conversion.onnx_ops.values()), Counter[str]()):
        console.print(Text("Written as: " + ", ".join(f"{count} {printable(op)}" for op, count in written.items())))
    for name, detail in conversion.details.items():
        _print_detail(name, detail, console)
    for note in conversion.notes:
        print_note(note, console)
    console.print(f"Output: {printable(conversion.output)} ({conversion.emit.upper()}, {conversion.seconds:.1f} s)")
    print_check(console, conversion.check)


def _print_detail(name: str, detail: object, console: Console) -> None:
    if not isinstance(detail, dict):
        console.print(Text(printable(f"{name}: {detail}")))
        return
    lines = [f"  {key}: {value}" for key, value in detail.items()]
    if len(lines) > _MOST_ROWS:
        lines[_MOST_ROWS - 1 :] = [f"  ... and {len(lines) - _MOST_ROWS + 1} more in report.json"]
    for line in (f"{name}:", *lines) if lines else ():
        console.print(Text(printable(line)))


def exit_status(result: Conversion | ScopeFuseError) -> int:
    return result.exit_status if isinstance(result, ScopeFuseError) else int(not result.ok)


def print_summary(results: Mapping[str, Conversion | ScopeFuseError], console: Console) -> None:
    """One row for each model of a folder, and then what needs more words."""
    table = Table("model", "check", "fused", "output", box=None, padding=(0, 2, 0, 0), header_style="dim")
    remarks = []
    for name, result in results.items():
        if isinstance(result, ScopeFuseError):
            table.add_row(printable(name), Text("not converted", "red"))
            remarks.append((name, str(result)))
            continue
        verdict = Text(result.check.verdict.value, "red" if not result.ok else "")
        fused = ", ".join(f"{count} {op}" for op, count in result.fusion_counts.items())
        table.add_row(printable(name), verdict, printable(fused or "nothing"), printable(result.output))
        remarks += [(name, remark) for remark in (result.check.reason, *result.notes) if remark]
    console.print(table)
    for name, remark in remarks:
        console.print(Text.assemble((printable(name), "bold"), ": ", "\n".join(map(printable, remark.split("\n")))))
    console.print(f"{sum(not exit_status(result) for result in results.values())} of {len(results)} models are done.")


def _print_fusions(conversion: Conversion, console: Console) -> None:
    by_op: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for fusion in conversion.fusions:
        label = f"{fusion.op} (by {fusion.pass_name})" if fusion.kind == "rewritten" else f"hlir.{fusion.op}"
        by_op[fusion.kind, label].append(fusion.scope)
    if not by_op:
        console.print("Nothing was fused.")
        return
    table = Table("", "into", "count", "scopes", box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    table.columns[2].justify, table.columns[3].overflow = "right", "fold"
    for (kind, label), scopes in by_op.items():
        table.add_row(kind, Text(printable(label), style="green"), str(len(scopes)), "\n".join(_collapsed(scopes)))
    console.print(table)


def _print_refusals(conversion: Conversion, console: Console) -> None:
    by_reason: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    # A pass that raised comes first, so that it is never among the rows left out.
    for refusal in sorted(conversion.refusals, key=lambda refusal: refusal.stage != "error"):
        by_reason[refusal.pass_name, refusal.stage, refusal.reason].append(refusal.scope)
    for (name, stage, reason), scopes in list(by_reason.items())[:_MOST_ROWS]:
        where = printable(scopes[0]) + (f" and {len(scopes) - 1} more" if len(scopes) > 1 else "")
        label = ("not fused", "red" if stage == "error" else "yellow")
        console.print(Text.assemble(label, f" by {printable(name)} ({stage}): {where}: {printable(reason)}"))
    if len(by_reason) > _MOST_ROWS:
        console.print(f"{len(by_reason) - _MOST_ROWS} more reasons are in report.json.")


def _collapsed(scopes: Sequence[str]) -> list[str]:
    """Scopes that differ only in their numbers share a line: `/layer.{0-11}/norm`."""
    alike: defaultdict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for scope in scopes:
        parts = re.split(r"([0-9]{1,9})", scope)
        alike[tuple(parts[::2])].append(parts[1::2])
    lines = []
    for texts, rows in alike.items():
        numbers = [_numbers(column) for column in zip(*rows, strict=True)]
        lines.append(printable("".join(text + number for text, number in zip(texts, [*numbers, ""], strict=True))))
    return lines if len(lines) <= _MOST_ROWS else [*lines[: _MOST_ROWS - 1], "more in report.json"]


def _numbers(texts: Sequence[str]) -> str:
    numbers = sorted(set(map(int, texts)))
    if len(numbers) == 1:
        return texts[0]
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"{{{numbers[0]}-{numbers[-1]}}}"
    shown = numbers if len(numbers) <= 4 else [*numbers[:2], "...", numbers[-1]]
    return f"{{{','.join(map(str, shown))}}}"
