"""The HTML report of a run: each model beside what the baseline records of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from converter.regression.baseline import TIME_NOISE_FACTOR, Change, Recorded
from converter.regression.jobs import Result, Status
from converter.regression.reports import MISSING, summary
from converter.regression.verdicts import Judged
from converter.report.html import write_run


def write_page(
    path: Path, suite: str, judged: Sequence[Judged], missing: Mapping[str, Recorded], origin: Mapping[str, Any]
) -> None:
    rows = [*map(_row, judged), *(_missing_row(key, recorded) for key, recorded in missing.items())]
    rows.sort(key=lambda row: (row["ok"], row["label"] == Status.PASSED, not row["changes"]))
    write_run(path, {"title": suite, "summary": summary(judged, missing), "origin": origin, "rows": rows})


def _row(judged: Judged) -> dict[str, Any]:
    result = judged.result
    changes = [
        {"kind": c.kind, "text": (result.view and c.brief) or c.text, "scopes": c.scopes} for c in judged.changes
    ]
    return {
        "key": result.key,
        "label": judged.label,
        "ok": judged.ok,
        "is_within_tolerance": result.status is Status.PASSED,
        "is_in_baseline": judged.before is not None,
        "message": "; ".join(filter(None, [result.message, *judged.miscounts])),
        "changes": changes,
        "view": result.view,
        **_shifts(judged.before, result, judged.changes),
    }


def _missing_row(key: str, before: Recorded) -> dict[str, Any]:
    message = f"It is {MISSING}. To forget it, run with --update-baseline."
    row = {"key": key, "label": "missing", "ok": True, "is_in_baseline": True, "message": message, "changes": []}
    return row | _shifts(before, Result("", "", Status.NOT_CHECKED), [])


def _shifts(before: Recorded | None, result: Result, changes: Sequence[Change]) -> dict[str, Any]:
    # A model that did not convert has no count, which is not a count of 0.
    was_converted = before is not None and (before.status.is_good or before.status is Status.FAILED)
    old = {op: len(scopes) for op, scopes in before.fusions.items()} if before else {}
    fusions = {}
    for op in sorted(old.keys() | result.fusion_counts.keys()):
        was = old.get(op, 0) if was_converted else None
        now = None if result.fusions is None else result.fusion_counts[op]
        fusions[op] = _shift(
            was, now, "" if was is None or now in (None, was) else "bad" if (now or 0) < was else "good"
        )
    seconds = before.seconds if before else {}
    times = {name: _time_shift(seconds.get(name), result.times.get(name)) for name in ("conversion", "run")}
    return {"error": _error_shift(before.errors if before else {}, result, changes), "fusions": fusions, **times}


def _error_shift(old: Mapping[str, float], result: Result, changes: Sequence[Change]) -> dict[str, Any]:
    """Of the output that got worse, else of one that got better, else the largest on each side."""
    errors = {output["name"]: output["max_rel_error"] for output in result.outputs}
    moved = [change for change in changes if change.output is not None]
    if not moved:
        return _shift(max(old.values(), default=None), result.error)
    change = max(moved, key=lambda each: (each.kind != "improvement", errors.get(each.output) or 0))
    return _shift(old[str(change.output)], errors.get(change.output), "good" if change.kind == "improvement" else "bad")


def _time_shift(was: float | None, now: float | None) -> dict[str, Any]:
    ratio = now / was if was and now else 1
    return _shift(was, now, "warn" if ratio > TIME_NOISE_FACTOR else "good" if ratio < 1 / TIME_NOISE_FACTOR else "")


def _shift(before: float | None, now: float | None, tone: str = "") -> dict[str, Any]:
    """A figure in the baseline and in this run. It has a tone if it moved by more than noise."""
    return {"before": before, "now": now, "tone": tone}
