"""The suggestions, for the terminal and as JSON."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.filesize import decimal

from converter.report.suggestions.ranking import OPEN_SIZE, Suggestion
from converter.report.text import printable

JSON_VERSION = 1
_MOST_OP_TYPES = 8


def as_json(found: Sequence[Suggestion], command: Sequence[str]) -> str:
    described = [
        {
            "name": each.name,
            "scope": each.scope.name,
            "instances": len(each.instances),
            "op_counts": _op_counts(each),
            "saved_nodes": each.saved_nodes,
            "saved_bytes": each.saved_bytes,
            "formula": each.source.formula() if each.source.is_formula else None,
            "command": _command(each, command),
        }
        for each in found
    ]
    return json.dumps({"version": JSON_VERSION, "suggestions": described}, indent=1)


def print_suggestions(found: Sequence[Suggestion], command: Sequence[str], console: Console) -> None:
    """`command` shows the same graph again."""
    for rank, each in enumerate(found, 1):
        saving = f"saves {each.saved_nodes} nodes and {decimal(each.saved_bytes)} of memory traffic"
        console.print(f"{rank}. {each.name} x{len(each.instances)}: {saving}", style="bold")
        counts = [f"{count} {op_type}" for op_type, count in _op_counts(each).most_common()]
        if len(counts) > _MOST_OP_TYPES:
            counts[_MOST_OP_TYPES - 1 :] = [f"{len(counts) - _MOST_OP_TYPES + 1} more types"]
        lines = [f"{', '.join(counts)}{f'; the first is in {each.scope.name}' * bool(each.scope.path)}"]
        lines += each.source.formula() if each.source.is_formula else []
        for line in lines:
            console.print(f"   {printable(line)}", style="dim", soft_wrap=True)
        console.print(f"   {printable(_command(each, command))}\n", soft_wrap=True)
    if not found:
        console.print("No unfused block occurs twice.")
        return
    console.print(f"Traffic is for one run. An open batch counts as 1, and any other open size as {OPEN_SIZE}.")
    if any("attention" in _op_counts(each) for each in found):
        console.print("Attention and feed-forward layers have passes of their own: add --enable layers.")


def _op_counts(each: Suggestion) -> Counter[str]:
    return Counter(node.op_type for node in each.instances[0].nodes)


def _command(each: Suggestion, command: Sequence[str]) -> str:
    return f"{shlex.join([*command, '--template', f'@{each.name}'])} > {each.name}_plugin.py"
