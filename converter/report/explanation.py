"""Why a pass did what it did."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from converter.fusion import Fusion, FusionLog, Refusal, outline
from converter.fusion.exclusion import matches_glob
from converter.graph.ir import Model
from converter.report.scopes import require_fit
from converter.report.text import printable

JSON_VERSION = 1

_UNLIKE = "compare the block with the op's definition. If they are meant to differ, it is right to leave it unfused"
_ADVICE = {
    "disabled": "leave out that --disable",
    "excluded": "leave out that --exclude-scope",
    "declined": "make the block what the pass expects, or keep it whole with a pass from scopes --template",
    "overlap": "to let {} have the block, switch off the earlier pass with --disable",
    "validation": "correct the result that the pass {} gives, or report it if the pass is built in",
    "guard": _UNLIKE,
    "probe": _UNLIKE,
    "could not probe": "pin small sizes with --input-shape, or group the block with scopes --template",
    "error": "correct the pass, or switch it off with --disable {}",
}


def selected(model: Model, log: FusionLog, pass_name: str, glob: str | None) -> FusionLog:
    """The entries of one pass, at the scopes that fit the glob or lie inside one that does."""

    def is_wanted(entry: Fusion | Refusal) -> bool:
        parts = entry.scope.split("/")
        around = ("/".join(parts[:depth]) for depth in range(len(parts), 0, -1))
        return entry.pass_name == pass_name and (glob is None or any(matches_glob(name, glob) for name in around))

    found = FusionLog(
        [*filter(is_wanted, log.fusions)], [*filter(is_wanted, log.refusals)], [*filter(is_wanted, log.misses)]
    )
    if glob is not None and found == FusionLog():
        require_fit(outline(model, log), glob)
    return found


def as_json(log: FusionLog) -> str:
    return json.dumps({"version": JSON_VERSION, **asdict(log)}, indent=1)


def print_explanation(log: FusionLog, console: Console, limit: int) -> None:
    """Entries that say the same of several scopes are shown once."""
    sections = (
        (f"Fused: {len(log.fusions)}", [(fusion.scope, (outcome(fusion),)) for fusion in log.fusions]),
        (f"Refused: {len(log.refusals)}", [(refusal.scope, _reason(refusal)) for refusal in log.refusals]),
        ("Nearest misses:" if log.misses else "No near miss.", [(miss.scope, _reason(miss)) for miss in log.misses]),
    )
    for title, entries in sections:
        console.print(Text(title, "bold"))
        for line in _lines(entries, limit):
            console.print(printable(line), soft_wrap=True)


def outcome(fusion: Fusion) -> str:
    attributes = ", ".join(f"{name}={value}" for name, value in fusion.attributes.items())
    return f"{fusion.kind}: {len(fusion.before)} nodes -> {fusion.op}({attributes})"


def explained(refusal: Refusal) -> dict[str, str]:
    """What `explain` and the HTML report say of a refusal, by label."""
    said = {"stage": refusal.stage, "expected": refusal.expected, "found": refusal.found, "feature": refusal.feature}
    said["to do"] = _ADVICE.get(refusal.stage, "").format(refusal.pass_name)
    return {label: text for label, text in said.items() if text}


def _reason(refusal: Refusal) -> tuple[str, ...]:
    return tuple(f"{label + ':':10}{text}" for label, text in explained(refusal).items())


def _lines(entries: Sequence[tuple[str, tuple[str, ...]]], limit: int) -> Iterator[str]:
    scopes: dict[tuple[str, ...], list[str]] = {}
    for scope, said in entries:
        scopes.setdefault(said, []).append(scope)
    for said, (first, *others) in list(scopes.items())[:limit]:
        yield f"  {first}{f' and {len(others)} more' if others else ''}"
        yield from (f"      {line}" for line in said)
    if len(scopes) > limit:
        yield f"  {len(scopes) - limit} more; see --limit and --scope"
