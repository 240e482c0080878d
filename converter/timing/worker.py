"""One side of a benchmark, in a process of its own, so that it has its own threads and peak of memory."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from converter.errors import InternalError, ScopeFuseError

# Both runtimes' threads spin for a while after a run, which would take cores from the other.
_SETTLING_SECONDS = 0.2
_ROUND_SECONDS, _FEWEST_RUNS = 0.5, 3

Tensors = Mapping[str, Any]


class Worker(subprocess.Popen[bytes]):
    """Not multiprocessing, which would run the caller's script again."""

    def __init__(self) -> None:
        super().__init__([sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method of `_Side` there."""
        assert self.stdin and self.stdout
        try:
            pickle.dump((method, arguments), self.stdin)
            self.stdin.flush()
            answer = pickle.load(self.stdout)
        except (EOFError, BrokenPipeError):
            raise InternalError(f"the process that ran the model ended with status {self.wait()}") from None
        if isinstance(answer, ScopeFuseError):
            raise answer
        return answer


class _Side:
    def start_ours(self, program: Path, options: Mapping[str, Any], feeds: Tensors) -> tuple[float, Tensors]:
        started = time.perf_counter()
        from converter.runtime import Executor, commands, keep_freed_memory

        # As onnxruntime's arena does.
        keep_freed_memory()
        return self._first(partial(Executor(commands.open_program(program, **options)[0]).run, feeds), started)

    def start_theirs(self, source: Path, threads: int, feeds: Tensors) -> tuple[float, Tensors]:
        started = time.perf_counter()
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = threads, 4
        session = onnxruntime.InferenceSession(source, settings, ["CPUExecutionProvider"])
        taken = {each.name: feeds[each.name] for each in session.get_inputs()}
        seconds, outputs = self._first(partial(session.run, None, taken), started)
        return seconds, {each.name: y for each, y in zip(session.get_outputs(), outputs, strict=True)}

    def round(self) -> list[float]:
        time.sleep(_SETTLING_SECONDS)
        self._run()
        marks = [time.perf_counter()]
        while len(marks) <= _FEWEST_RUNS or marks[-1] - marks[0] < _ROUND_SECONDS:
            self._run()
            marks.append(time.perf_counter())
        return np.diff(marks).tolist()

    def peak_megabytes(self) -> float | None:
        """Only Linux has a peak that does not start at that of the parent process."""
        status = Path("/proc/self/status")
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6 if status.exists() else None

    def _first(self, run: Callable[[], Any], started: float) -> tuple[float, Any]:
        self._run, outputs = run, run()
        return time.perf_counter() - started, outputs


def _serve() -> None:
    side, answers = _Side(), os.fdopen(os.dup(1), "wb")
    # What a plugin prints must not get among the answers.
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = getattr(side, method)(*arguments)
        except Exception as error:  # onnxruntime's exceptions have no base class of their own
            answer = error if isinstance(error, ScopeFuseError) else InternalError(str(error).partition("\n")[0])
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
