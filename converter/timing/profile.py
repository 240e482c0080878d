"""Where the time of a run goes: by scope, and by kind of op."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from converter.accuracy.sizes import bound_symbols
from converter.graph.ir import Node
from converter.lowering.emitter import location_of
from converter.report.costs import Costs
from converter.runtime import Executor, commands, keep_freed_memory
from converter.runtime.profiling import Event, record
from converter.runtime.storage.files import replacing
from converter.timing.subject import Subject


@dataclass
class Share:
    name: str
    seconds: float = 0.0
    operations: int = 0
    """Those of its products."""
    bytes: int = 0
    children: list["Share"] = field(default_factory=list)
    """The slowest first."""

    def child(self, name: str) -> "Share":
        if (found := next((each for each in self.children if each.name == name), None)) is None:
            self.children.append(found := Share(name))
        return found

    def sort(self) -> None:
        self.children.sort(key=lambda each: -each.seconds)
        for child in self.children:
            child.sort()


@dataclass
class Profile:
    inputs: dict[str, list[int]]
    latency: float
    """The median, with the profiler off."""
    scopes: Share
    kinds: Share


def profile(subject: Subject, options: Mapping[str, Any], runs: int, trace: Path | None) -> Profile:
    keep_freed_memory()
    program = commands.open_program(subject.program, **options)[0]
    (run := partial(Executor(program).run, dict(subject.feeds)))()
    latency = commands.median_latency(run, runs)
    recordings = record(program, run, runs)
    totals: dict[str, list[float]] = defaultdict(lambda: [0.0] * runs)
    for index, events in enumerate(recordings):
        for event in events:
            totals[event.location][index] += event.seconds
    ops = {event.location: event.op.partition(".")[0] for events in recordings for event in events}

    nodes, costs = _nodes(subject)
    scopes, kinds = Share("/"), Share("all")
    for location, times in totals.items():
        own = nodes.get(location, [])
        works = [costs.work(node) for node in own if costs]
        # Several nodes that come from one of the source are timed together, under the largest.
        node = max(zip(works, own, strict=True), key=lambda pair: pair[0], default=(0, None))[1]
        path = node.scope if node else tuple(filter(None, location.split("/")[:-1]))
        shares = [
            scopes,
            kinds,
            kinds.child(node.op_type if node else ops[location] if location else "XLA's own copies"),
        ]
        for share in (*shares, *_along(scopes, path)):
            share.seconds += statistics.median(times)
            share.operations += sum(operations for operations, _ in works)
            share.bytes += max((traffic for _, traffic in works), default=0)
    scopes.sort()
    kinds.sort()
    if trace:
        _write_trace(recordings[-1], trace)
    return Profile({name: list(np.shape(x)) for name, x in subject.feeds.items()}, latency, scopes, kinds)


def _nodes(subject: Subject) -> tuple[dict[str, list[Node]], Costs | None]:
    if subject.model is None:
        return {}, None
    graph, nodes = subject.model.graph, defaultdict(list)
    for node in (node for node in graph.walk() if not node.is_sizes):
        nodes[location_of(node)].append(node)
    return nodes, Costs(graph, bound_symbols(graph.inputs, [subject.feeds[value.name] for value in graph.inputs]))


def _along(share: Share, path: Sequence[str]) -> list[Share]:
    return [share := share.child(part) for part in path]


def _write_trace(events: Sequence[Event], path: Path) -> None:
    """Chrome's trace format. Ops that overlap go to tracks of their own."""
    origin, tracks, written = min((event.start for event in events), default=0), Counter[int](), []
    for event in events:
        start, end = (round((at - origin) * 1e9) for at in (event.start, event.start + event.seconds))
        track = next(track for track in range(len(tracks) + 1) if tracks[track] <= start)
        tracks[track] = end
        times = {"ts": start / 1e3, "dur": (end - start) / 1e3, "pid": 1, "tid": 1 + track}
        written.append({"name": event.location or event.op, "ph": "X", **times, "args": {"op": event.op}})
    with replacing(path) as draft:
        draft.write_text(json.dumps({"traceEvents": written}))
