"""Prints the result of a check."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from rich.console import Console
from rich.table import Table
from rich.text import Text

from converter.accuracy.options import PROGRESS
from converter.accuracy.results import CheckResult, Fault, Localisation, OutputResult, Verdict
from converter.report.text import printable

_STYLES = {Verdict.PASSED: "green", Verdict.FAILED: "bold red", Verdict.NOT_CHECKED: "yellow"}
_MOST_ROWS = 12


@contextmanager
def showing_progress(console: Console) -> Iterator[None]:
    """On a terminal, keeps one line up to date with the step that a check is at."""
    if not console.is_terminal:
        yield
        return
    status, level = console.status(""), PROGRESS.level

    class Show(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            status.update(Text(record.getMessage()))
            status.start()

    PROGRESS.addHandler(handler := Show())
    PROGRESS.setLevel(logging.INFO)
    try:
        yield
    finally:
        status.stop()
        PROGRESS.removeHandler(handler)
        PROGRESS.setLevel(level)


def print_check(console: Console, result: CheckResult) -> None:
    if result.outputs:
        _say(console, f"Check of {result.runtime} against {result.reference}, on {_inputs(result)}")
        _print_outputs(console, result.outputs)
    for part in result.unchecked[1:_MOST_ROWS]:
        _say(console, f"Not checked: {part}", "yellow")
    for note in result.notes:
        _say(console, f"Note: {note}", "yellow")
    if result.localisation is not None:
        _print_localisation(console, result.localisation)
    if not (result.localisation and result.localisation.faults):
        for name, tolerance in result.passing_tolerance.items():
            _say(console, f"  It passes with --{name} {figure(tolerance)}, if that is close enough")
    verdict = "Not checked" if result.verdict is Verdict.NOT_CHECKED else f"Check {result.verdict}"
    _say(console, f"{verdict}: {result.reason}" if result.reason else verdict, _STYLES[result.verdict])


def print_json(console: Console, result: CheckResult) -> None:
    console.out(json.dumps({"format": "scopefuse.check", "version": 1, **asdict(result)}, indent=2))


def figure(number: float | None) -> str:
    return "-" if number is None else f"{number:.1e}" if number else "0"


def _inputs(result: CheckResult) -> str:
    count = f"{len(result.samples)} sample{'s' * (len(result.samples) != 1)}"
    if not result.generated_inputs:
        return count
    which = "" if len(result.generated_inputs) == len(result.samples[0]) else f"{', '.join(result.generated_inputs)} "
    return f"{count} ({which}generated, seed {result.seed})"


def _print_outputs(console: Console, outputs: list[OutputResult]) -> None:
    shown = outputs
    if len(outputs) > _MOST_ROWS:
        shown = sorted(outputs, key=lambda o: (o.verdict is Verdict.PASSED, -(o.max_rel_error or 0)))[:_MOST_ROWS]
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    table.add_column("output", overflow="fold")
    for title in ("abs. error", "rel. error", "tolerance", "cosine", "verdict"):
        table.add_column(title, no_wrap=True)
    for output in shown:
        table.add_row(
            Text.assemble(printable(output.name), " ", (output.type.replace(" ", ""), "dim")),
            *map(figure, (output.max_abs_error, output.max_rel_error, output.rtol)),
            "-" if output.cosine is None else f"{output.cosine:.6f}",
            Text(output.verdict, _STYLES[output.verdict]),
        )
    console.print(table)
    if len(shown) < len(outputs):
        _say(console, f"  and {len(outputs) - len(shown)} more outputs, none worse")
    for output in shown:
        if output.reason:
            _say(console, f"  {output.name}, sample {output.sample}: {output.reason}")
        if output.nan_count or output.inf_count:
            _say(console, f"  {output.name} holds {output.nan_count} NaN and {output.inf_count} infinite elements")


def _print_localisation(console: Console, found: Localisation) -> None:
    if found.blocks or found.faults:
        scopes = len({fault.scope for fault in found.faults})
        faulty = f"{scopes} faulty scope{'s' * (scopes != 1)}" if scopes else "no faulty scope"
        _say(console, f"Compared {len(found.blocks)} blocks, each on the reference's inputs: {faulty}")
    for fault in found.faults:
        _print_fault(console, fault)
    for note in found.notes:
        _say(console, f"  {note}")


def _print_fault(console: Console, fault: Fault) -> None:
    _say(console, f"  {fault.scope} ({fault.op_type}), blame: {fault.blame}", "bold")
    _say(console, f"    {fault.detail}")
    if fault.samples:
        errors = f"local error {figure(fault.local_error)}, accumulated {figure(fault.accumulated_error)}"
        _say(console, f"    {errors}; fails on sample {', '.join(map(str, fault.samples))}")
    _say(console, f"    work around it: {fault.workaround}")
    if fault.piece:
        _say(console, f"    smallest failing piece, in the output folder: {fault.piece}")


def _say(console: Console, line: str, style: str = "") -> None:
    console.print(Text(printable(line), style), soft_wrap=True)
