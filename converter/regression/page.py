"""The HTML report of a run: each model beside what the baseline records of it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from converter.regression.baseline import TIME_NOISE_FACTOR, Recorded
from converter.regression.reports import MISSING, summary
from converter.regression.verdicts import Judged
from converter.report.html import write_run


def write_page(
    path: Path, suite: str, judged: Sequence[Judged], missing: Mapping[str, Recorded], origin: Mapping[str, Any]
) -> None:
    rows = [*map(_row, judged), *(_missing_row(key, recorded) for key, recorded in missing.items())]
    facts = {"title": suite, "summary": summary(judged, missing), "origin": origin, "time_noise": TIME_NOISE_FACTOR}
    write_run(path, facts | {"rows": rows})


def _row(judged: Judged) -> dict[str, Any]:
    result = judged.result
    errors = {output["name"]: output["max_rel_error"] for output in result.outputs}
    return {
        "key": result.key,
        "label": judged.label,
        "ok": judged.ok,
        "message": "; ".join(filter(None, [result.message, *judged.miscounts])),
        "changes": [asdict(change) for change in judged.changes],
        "before": judged.before and _recorded(judged.before),
        "now": {"errors": errors, "fusions": result.fusions and result.fusion_counts, "seconds": result.times},
        "view": result.view,
    }


def _missing_row(key: str, before: Recorded) -> dict[str, Any]:
    message = f"It is {MISSING}. To forget it, run with --update-baseline."
    return {"key": key, "label": "missing", "ok": True, "message": message, "changes": [], "before": _recorded(before)}


def _recorded(before: Recorded) -> dict[str, Any]:
    counts = {op: len(scopes) for op, scopes in before.fusions.items()}
    return {"errors": before.errors, "fusions": counts, "seconds": before.seconds}
