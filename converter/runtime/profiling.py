"""Records the ops that XLA runs, with the place in the model that each came from."""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import jax

from converter.errors import UnsupportedDeviceError
from converter.runtime.compiled import CompiledProgram
from converter.runtime.targets.xla import XlaTarget

_INSTRUCTION = re.compile(r'^\s*(?:ROOT )?%?(\S+) = .*?op_name="((?:[^"\\]|\\.)*)"', re.MULTILINE)
_CONTAINERS = ("while", "conditional", "call")
_END, _RUN = "end: ", "scopefuse: run"


class Event(NamedTuple):
    op: str
    """As XLA names it."""
    location: str
    start: float
    seconds: float


def record(program: CompiledProgram, run: Callable[[], object], runs: int) -> list[list[Event]]:
    """The events of each of so many calls of `run`, for which the program has its code already."""
    target = program._target
    if not isinstance(target, XlaTarget):
        raise UnsupportedDeviceError(f"only XLA's targets can be profiled, not {target.name}. `bench` times them all.")
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, profiler_options=options):
            # In this one, each thread sets up its recording.
            run()
            for _ in range(runs):
                with jax.profiler.TraceAnnotation(_RUN):
                    run()
        data = jax.profiler.ProfileData.from_file(str(next(Path(scratch).rglob("*.xplane.pb"))))
    locations = {
        (module.name, op): codecs.decode(name, "unicode_escape").encode("latin-1").decode(errors="replace")
        for executable in target._client.live_executables()
        for module in executable.hlo_modules()
        for op, name in _INSTRUCTION.findall(module.to_string())
    }
    found = (event for plane in data.planes for line in plane.lines for event in line.events)
    recordings: list[list[Event]] = [[]]
    running: dict[str, list[int]] = defaultdict(list)
    for event in sorted(found, key=lambda event: event.start_ns):
        stats, events = dict(event.stats), recordings[-1]
        if event.name == _RUN:
            recordings.append([])
            running.clear()
        elif (op := stats.get("hlo_op")) and op.partition(".")[0] not in _CONTAINERS:
            running[event.name].append(len(events))
            location = locations.get((stats.get("hlo_module"), op), "")
            events.append(Event(op, location, event.start_ns / 1e9, event.duration_ns / 1e9))
        elif event.name.startswith(_END) and (started := running[event.name.removeprefix(_END)]):
            # An op that is spread over threads ends after the call that started it.
            own = events[at := started.pop()]
            events[at] = own._replace(seconds=max(own.seconds, event.start_ns / 1e9 - own.start))
    return recordings[1:]
