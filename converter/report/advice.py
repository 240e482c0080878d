"""The commands that get past a failed check."""

from functools import reduce

from converter.accuracy import CheckResult, Verdict
from converter.report.accuracy import figure
from converter.report.invocation import Invocation

_PURPOSES = {
    "exclude_scopes": "leave the faulty scopes unfused",
    "disable": "switch off the pass {}",
    "emit": "write the model as {} instead",
}


def next_steps(check: CheckResult, invocation: Invocation) -> list[dict[str, str]]:
    """Each command deals with all the faults at once, since a way round one of them would fail on the next."""
    if check.verdict is not Verdict.FAILED:
        return []
    remedies = [fault.remedies for fault in check.localisation.faults] if check.localisation else []
    plans: list[list[dict[str, str]]] = []
    if remedies and all(remedies):
        narrowest = [choices[0] for choices in remedies]
        shared = [[remedy] for remedy in remedies[0] if all(remedy in choices for choices in remedies)]
        plans = [narrowest, *shared]
    steps = {reduce(Invocation.changed, plan, invocation).command(): _purpose(plan) for plan in plans}
    for name, tolerance in check.passing_tolerance.items():
        kind = "an absolute" if name == "atol" else "a relative"
        purpose = f"accept {kind} error of up to {figure(tolerance)}, if that is close enough"
        steps[invocation.changed({name: tolerance}).command()] = purpose
    return [{"purpose": purpose, "command": command} for command, purpose in steps.items()]


def _purpose(plan: list[dict[str, str]]) -> str:
    purposes = (_PURPOSES[name].format(value) for remedy in plan for name, value in remedy.items())
    return " and ".join(dict.fromkeys(purposes)) or "convert the model again"
