"""Decides whether a model's result fails the run."""

from dataclasses import dataclass, replace

from converter.regression.baseline import Change, Recorded, changes
from converter.regression.jobs import Job, Result


@dataclass(frozen=True)
class Judged:
    result: Result
    changes: list[Change]
    problems: list[str]
    """Why it fails the run."""
    miscounts: list[str]
    """Those of the problems that are about the suite's expected fusion counts."""
    before: Recorded | None = None
    """What the baseline records."""

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def label(self) -> str:
        """The status, unless that would hide that the result got worse."""
        status = self.result.status
        looks_harmless = status.is_good or (self.before is not None and self.before.status == status)
        return "regressed" if looks_harmless and not self.ok else status

    @property
    def details(self) -> list[str]:
        """The faulty scopes, and the changes that are no problem."""
        lines = [
            f"{fault['scope']} ({fault['op_type']}), blame: {fault['blame']}; work around it: {fault['workaround']}"
            + (f"; piece: {fault['piece']}" if fault["piece"] else "")
            for fault in self.result.faults
        ]
        return lines + [change.text for change in self.changes if change.kind != "regression"]


def judge(job: Job, result: Result, baseline: dict[str, Recorded] | None, *, accept_changes: bool = False) -> Judged:
    """A failure that the baseline records is known, and passes. `accept_changes` is for a run that rewrites it."""
    before = (baseline or {}).get(result.key)
    found = list(changes(result, before)) if before else []
    if baseline is not None and before is None:
        found.append(Change("note", "not in the baseline"))
    if accept_changes:
        found = [_accepted(each) if each.kind == "regression" else each for each in found]

    problems, miscounts = [], []
    if not result.status.is_good and (before is None or before.status != result.status):
        problems.append(f"{result.status}: {result.message}")
    for op, wanted in job.entry.fusions.items() if result.fusions is not None else ():
        if (made := result.fusion_counts[op.removeprefix("hlir.")]) != wanted:
            miscounts.append(f"fusions.{op}: expected {wanted}, found {made}")
    regressions = [change.text for change in found if change.kind == "regression"]
    return Judged(result, found, problems + miscounts + regressions, miscounts, before)


def _accepted(change: Change) -> Change:
    return replace(
        change, kind="note", text=f"accepted: {change.text}", brief=change.brief and f"accepted: {change.brief}"
    )
