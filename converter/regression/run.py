"""One run of a suite, from the file to the reports."""

import shlex
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from rich.console import Console

from converter.errors import InvalidOptionError, MissingFileError
from converter.regression import reports, terminal
from converter.regression.baseline import read_baseline, write_baseline
from converter.regression.executors import run_here, run_on_cluster
from converter.regression.jobs import Job, Result
from converter.regression.journal import JUNIT, RESULTS, Journal
from converter.regression.page import write_page
from converter.regression.suite import load_suite
from converter.regression.verdicts import Judged, judge
from converter.report.document import PAGE
from converter.report.origin import origin


@dataclass(frozen=True)
class RunOptions:
    output: Path | None = None
    baseline: Path | None = None
    update_baseline: bool = False
    resume: bool = False
    jobs: int = 1
    scheduler: str | None = None
    html: bool = False


def run_suite(path: Path, options: RunOptions, console: Console) -> bool:
    """Whether nothing got worse."""
    if options.scheduler and options.jobs > 1:
        raise InvalidOptionError(
            "--jobs is for this machine. With --scheduler, each thread of a worker runs one model."
        )
    suite = load_suite(path)
    baseline_path = options.baseline or suite.baseline
    baseline = read_baseline(baseline_path) if baseline_path.exists() else None
    if baseline is None and (options.baseline or suite.names_baseline) and not options.update_baseline:
        raise MissingFileError(f"the baseline {baseline_path} does not exist. Write it with --update-baseline.")
    jobs = [replace(job, with_view=options.html) for job in suite.jobs]
    fingerprints = {job.key: job.fingerprint() for job in jobs}
    journal = Journal(options.output or Path(f"{suite.name}.results"), resume=options.resume)
    done: dict[str, Judged] = {}

    def record(job: Job, result: Result, *, resumed: bool = False) -> None:
        done[job.key] = judge(job, result, baseline, accept_changes=options.update_baseline)
        terminal.print_model(console, done[job.key], len(done), len(jobs), resumed=resumed)

    for job in jobs:
        if earlier := journal.earlier.get(fingerprints[job.key]):
            record(job, earlier, resumed=True)
    if left := [job for job in jobs if job.key not in done]:
        running = run_on_cluster(left, options.scheduler) if options.scheduler else run_here(left, options.jobs)
        with terminal.progress_bar(console) as progress, closing(running):
            task = progress.add_task("", total=len(jobs), completed=len(done))
            for job, finished in running:
                record(job, journal.add(fingerprints[job.key], finished))
                progress.advance(task)

    judged = [done[job.key] for job in jobs]
    missing = {key: recorded for key, recorded in (baseline or {}).items() if key not in done}
    reports.write_json(journal.folder / RESULTS, suite.name, judged, missing)
    reports.write_junit(journal.folder / JUNIT, suite.name, judged, missing)
    if options.html:
        files = [file for file in (path, baseline_path) if file.is_file()]
        write_page(
            journal.folder / PAGE, suite.name, judged, missing, origin(str(path), files, _command(path, options))
        )
    notes = [f"Results: {journal.folder} ({', '.join([RESULTS, JUNIT, *[PAGE] * options.html])})"]
    if options.update_baseline:
        write_baseline(baseline_path, (each.result for each in judged), baseline or {})
        notes.append(f"Baseline written: {baseline_path}")
    elif baseline is None:
        notes.append("There is no baseline to compare with. Write one with --update-baseline.")
    terminal.print_summary(console, judged, missing, notes)
    return all(each.ok for each in judged)


def _command(suite: Path, options: RunOptions) -> str:
    """Without `--update-baseline` and `--resume`: whoever repeats a run wants to measure, and to change nothing."""
    jobs = options.jobs if options.jobs > 1 else None
    flags = {"-o": options.output, "--baseline": options.baseline, "--jobs": jobs, "--scheduler": options.scheduler}
    words = (word for flag, value in flags.items() if value for word in (flag, str(value)))
    return shlex.join(["convert-model", "regress", str(suite), *words, "--html"])
