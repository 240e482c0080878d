"""Shows a run in the terminal: a line for each model as it finishes, then what got worse."""

from collections.abc import Collection, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from converter.regression.jobs import Status
from converter.regression.reports import MISSING, summary
from converter.regression.verdicts import Judged
from converter.report.accuracy import figure
from converter.report.text import printable


def progress_bar(console: Console) -> Progress:
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def print_model(console: Console, judged: Judged, number: int, total: int, *, resumed: bool = False) -> None:
    result = judged.result
    facts = [
        result.error is not None and f"error {figure(result.error)}",
        result.fusions is not None and f"{result.fusion_counts.total()} fusions",
        result.conversion_seconds is not None and f"converted in {result.conversion_seconds:.1f} s",
        result.latency is not None and f"runs in {result.latency * 1000:.2f} ms",
        resumed and "from the earlier run",
    ]
    style = "bold red" if not judged.ok else "green" if result.status is Status.PASSED else "yellow"
    count = f"[{number:{len(str(total))}}/{total}] "
    said = ", ".join(fact for fact in facts if fact)
    line = Text.assemble(
        (count, "dim"), (f"{judged.label:13} ", style), printable(result.key), (said and f"  {said}", "dim")
    )
    console.print(line, soft_wrap=True)


def print_summary(console: Console, judged: Sequence[Judged], missing: Collection[str], notes: Sequence[str]) -> None:
    for each in judged:
        unsaid = [each.result.message] if each.result.message and each.result.status.is_good else []
        if lines := [*each.problems, *unsaid, *each.details]:
            console.print(Text(printable(each.result.key), "bold" if each.ok else "bold red"), soft_wrap=True)
            for line in "\n".join(lines).splitlines():
                console.print(Text(f"  {printable(line)}"), soft_wrap=True)
    for note in [*(f"{key} is {MISSING}" for key in missing), *notes]:
        console.print(Text(printable(note)), soft_wrap=True)
    ok = all(each.ok for each in judged)
    console.print(
        Text(f"Run {'passed' if ok else 'failed'}: {summary(judged, missing)}", "green" if ok else "bold red")
    )
