"""Runs a job in a process of its own, within its limits. Whatever happens to that process is the job's result."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import NamedTuple

import psutil

from converter.accuracy.results import PIECES
from converter.regression.jobs import Job, Result, Status

JOB_FILE = "job.pickle"
RESULT_FILE = "result.json"
OUTPUT_FOLDER = "output"

_POLL_SECONDS = 0.1
_DEFAULT_SHARE_OF_MEMORY = 0.75
_LARGEST_PIECE = 256 << 20
_MB = 1 << 20


class Finished(NamedTuple):
    result: Result
    pieces: dict[str, bytes]
    """The files of the failing pieces, by the paths that the result's faults give."""


def run_isolated(job: Job, cancelled: Event | None = None) -> Finished:
    with TemporaryDirectory(prefix="scopefuse-", ignore_cleanup_errors=True) as scratch:
        folder, started = Path(scratch), time.monotonic()
        (folder / JOB_FILE).write_bytes(pickle.dumps(job))
        with (
            (folder / "log").open("w+b") as log,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "converter.regression.worker", scratch],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                # Its temporary files go where they are removed even if it is killed.
                env=os.environ | {"TMPDIR": scratch},
                # Ctrl-C is for the parent, which would otherwise record it as a crash.
                start_new_session=True,
            ) as process,
        ):
            stopped, peak = _supervise(job, process, cancelled or Event())
            log.seek(max(0, log.seek(0, os.SEEK_END) - 8192))
            said = log.read().decode(errors="replace")
        if stopped:
            result = Result(job.name, job.target, *stopped)
        elif process.returncode == 0 and (folder / RESULT_FILE).is_file():
            result = Result.from_json(json.loads((folder / RESULT_FILE).read_bytes()))
        else:
            result = Result(job.name, job.target, Status.CRASHED, _cause_of_death(process.returncode, said))
        result.seconds, result.peak_memory_mb = time.monotonic() - started, peak // _MB
        return Finished(result, _pieces(result, folder / OUTPUT_FOLDER))


def _supervise(job: Job, process: subprocess.Popen[bytes], cancelled: Event) -> tuple[tuple[Status, str] | None, int]:
    """Why the process was stopped, if it was, and the most memory that it and its children held."""
    entry, peak = job.entry, 0
    deadline = time.monotonic() + entry.timeout
    allowed = entry.memory_mb or psutil.virtual_memory().total * _DEFAULT_SHARE_OF_MEMORY / _MB
    root = psutil.Process(process.pid)
    family = {root}
    try:
        while process.poll() is None and not cancelled.wait(_POLL_SECONDS):
            with suppress(psutil.Error):
                living = [root, *root.children(recursive=True)]
                family.update(living)
                peak = max(peak, sum(member.memory_info().rss for member in living))
            if peak > allowed * _MB:
                return (Status.OUT_OF_MEMORY, f"it used more than its memory_mb of {allowed:,.0f}"), peak
            if time.monotonic() > deadline and process.poll() is None:
                return (Status.TIMED_OUT, f"it ran past its timeout of {entry.timeout:g} s"), peak
        return None, peak
    finally:
        for member in family:
            with suppress(psutil.Error):
                member.kill()


def _cause_of_death(status: int, said: str) -> str:
    how = (
        f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
    )
    # The fault handler lists the innermost frame of the thread that crashed right after this line.
    _, _, stack = said.partition("Current thread")
    where = stack.splitlines()[1:2] or said.strip().splitlines()[-1:]
    return ": ".join([f"its process {how}", *(line.strip()[:300] for line in where)])


def _pieces(result: Result, output: Path) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for fault in result.faults:
        own = list((output / fault["piece"]).iterdir()) if fault["piece"] else []
        if sum(file.stat().st_size for file in own) > _LARGEST_PIECE:
            fault["piece"] = None
        else:
            files |= {file.relative_to(output / PIECES).as_posix(): file.read_bytes() for file in own}
    return files
