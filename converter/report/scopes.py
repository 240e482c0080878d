"""The tree of scopes, for the terminal and as JSON."""

import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.text import Text

from converter.errors import InvalidOptionError, suggestion
from converter.fusion import ScopeOutline
from converter.fusion.exclusion import matches_glob
from converter.report.text import printable
from converter.scope.paths import without_index

JSON_VERSION = 1
_MOST_OP_TYPES = 10
_STYLES = {"fused": "green", "refused": "yellow", "untouched": "bold"}


def walk(tree: ScopeOutline) -> Iterator[ScopeOutline]:
    pending = [tree]
    while pending:
        yield (scope := pending.pop())
        pending.extend(reversed(scope.children))


def require_fit(tree: ScopeOutline, glob: str) -> None:
    names = [scope.name for scope in walk(tree)]
    if not any(matches_glob(name, glob) for name in names):
        raise InvalidOptionError(f"--scope {glob!r} fits no scope. {suggestion('/' + glob.strip('/'), names)}")


def filtered(tree: ScopeOutline, glob: str | None, op_type: str | None, depth: int | None) -> ScopeOutline:
    """The scopes that pass the filters, with their ancestors. Depth counts from the scopes that the glob fits."""
    if glob is not None:
        require_fit(tree, glob)
    if op_type is not None and op_type not in tree.op_counts:
        raise InvalidOptionError(f"--op: the graph has no {op_type!r}. {suggestion(op_type, tree.op_counts)}")

    def kept(scope: ScopeOutline, level: int | None) -> ScopeOutline | None:
        if level is None and (glob is None or matches_glob(scope.name, glob)):
            level = 0
        if (op_type and not scope.op_counts[op_type]) or (depth is not None and (level or 0) > depth):
            return None
        children = [found for child in scope.children if (found := kept(child, None if level is None else level + 1))]
        return replace(scope, children=children) if children or level is not None else None

    return kept(tree, None) or replace(tree, children=[])


def as_json(tree: ScopeOutline) -> str:
    def described(scope: ScopeOutline) -> dict[str, Any]:
        return {
            "name": scope.name,
            "module_class": scope.module_class or None,
            "status": scope.status,
            "op_counts": scope.op_counts,
            "children": list(map(described, scope.children)),
        }

    return json.dumps({"version": JSON_VERSION, "root": described(tree)}, indent=1)


def print_tree(tree: ScopeOutline, console: Console, *, collapse: bool = True) -> None:
    """With `collapse`, siblings that differ only in their index share a line."""
    kinds: dict[Hashable, int] = {}
    kind_of: dict[int, int] = {}
    for scope in reversed(list(walk(tree))):
        children = frozenset((child.part, kind_of[id(child)]) for child in scope.children)
        content = without_index(scope.part), scope.module_class, scope.status, frozenset(scope.op_counts.items())
        kind_of[id(scope)] = kinds.setdefault((content, children) if collapse else scope.name, len(kinds))

    lines = []
    pending = [([tree], "", "")]
    while pending:
        alike, branch, indent = pending.pop()
        lines.append(_line(alike, branch))
        groups: dict[int, list[ScopeOutline]] = {}
        for child in alike[0].children:
            groups.setdefault(kind_of[id(child)], []).append(child)
        for from_end, group in enumerate(reversed(groups.values())):
            branch, rail = ("|-- ", "|   ") if from_end else ("`-- ", "    ")
            pending.append((group, indent + branch, indent + rail))
    console.print(Text("\n").join(lines), soft_wrap=True)


def _line(alike: Sequence[ScopeOutline], branch: str) -> Text:
    scope = alike[0]
    label = _range_label([other.part for other in alike]) if len(alike) > 1 else scope.part or "/"
    line = Text.assemble((branch, "dim"), (printable(label), _STYLES[scope.status]))
    if scope.module_class:
        line.append(f" ({printable(scope.module_class.rpartition('.')[2])})")
    if scope.status != "untouched":
        line.append(f" [{scope.status}]", _STYLES[scope.status])
    counts = [f"{count} {printable(op_type)}" for op_type, count in scope.op_counts.most_common()]
    if len(counts) > _MOST_OP_TYPES:
        counts[_MOST_OP_TYPES - 1 :] = [f"{len(counts) - _MOST_OP_TYPES + 1} more types"]
    return line.append(f"  {', '.join(counts)}" if counts else "", "dim")


def _range_label(parts: Sequence[str]) -> str:
    """`layer.0-3,5 x5`. A part without an index counts as number 0."""
    stem = without_index(parts[0])
    separator = max(part[len(stem) : len(stem) + 1] for part in parts)
    indices = sorted(int(part[len(stem) + 1 :] or 0) for part in parts)
    runs = ([index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]))
    spans = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{stem}{separator}{spans} x{len(parts)}"
