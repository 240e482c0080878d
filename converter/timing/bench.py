"""Times a converted model and its source on onnxruntime, in alternating rounds."""

import math
import statistics
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from converter.accuracy.comparison import Limits, compare
from converter.accuracy.rounding import Rounding
from converter.errors import InternalError
from converter.timing.subject import Subject
from converter.timing.worker import Worker

OURS, THEIRS = "ScopeFuse", "onnxruntime"


@dataclass
class Side:
    first_run: float
    """Seconds to import, load, compile and run once."""
    median: float
    p95: float
    runs: int
    peak_megabytes: float | None


@dataclass
class Bench:
    inputs: dict[str, list[int]]
    sides: dict[str, Side]
    ratio: float | None
    """Our time over onnxruntime's, as the median over the rounds."""
    error: float | None
    """The difference of the worst output, as a share of its norm."""
    notes: list[str]


def bench(subject: Subject, options: Mapping[str, Any], rounds: int) -> Bench:
    """`options` are those of the compilation."""
    feeds, notes = dict(subject.feeds), []
    with ExitStack() as stack:
        workers = {OURS: stack.enter_context(Worker())}
        first = {OURS: workers[OURS].ask("start_ours", subject.program, options, feeds)}
        if subject.model and (source := subject.onnx_source):
            theirs, threads = stack.enter_context(Worker()), options.get("resource") or 0
            try:
                first[THEIRS] = theirs.ask("start_theirs", source, threads, feeds | subject.model.frozen)
                workers[THEIRS] = theirs
            except InternalError as error:
                notes.append(f"onnxruntime cannot run the source: {error}")
        else:
            notes.append("There is no ONNX source of the whole model to compare with.")
        times = [{name: worker.ask("round") for name, worker in workers.items()} for _ in range(rounds)]
        sides = {}
        for name, worker in workers.items():
            own = [seconds for each in times for seconds in each[name]]
            median, p95 = np.percentile(own, [50, 95]).tolist()
            sides[name] = Side(first[name][0], median, p95, len(own), worker.ask("peak_megabytes"))
    shapes = {name: list(np.shape(x)) for name, x in feeds.items()}
    if THEIRS not in sides:
        return Bench(shapes, sides, None, None, notes)
    ratio = statistics.median(statistics.median(each[OURS]) / statistics.median(each[THEIRS]) for each in times)
    return Bench(shapes, sides, ratio, _difference(first[OURS][1], first[THEIRS][1]), notes)


def _difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> float | None:
    limits = Limits(Rounding(), max_error=math.inf)
    results = [compare(name, ours[name], theirs[name], limits) for name in ours.keys() & theirs.keys()]
    return (
        None
        if any(each.reason for each in results)
        else max((each.max_rel_error or 0 for each in results), default=None)
    )
