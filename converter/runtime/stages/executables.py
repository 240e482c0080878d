"""The compiled forms of a program's stages, one for each set of shapes or of bounds that has occurred."""

import hashlib
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from converter.runtime.stages.specialising import Shape, specialise
from converter.runtime.stages.steps import IllShapedError, Stage
from converter.runtime.storage.disk_cache import DiskCache
from converter.runtime.target import Executable, Target

# Sizes that depend on data can take any number of values in a long-lived process.
_MOST_LOADED = 512


def exact_name(stage: Stage, shapes: Sequence[Shape], numbers: Sequence[np.ndarray]) -> str:
    given = (list(shapes) if stage.dynamic else [], [each.tolist() for each in numbers])
    return hashlib.sha256(f"{stage.digest}{given}".encode()).hexdigest()


class Executables:
    """Safe from several threads. A thread waits only for the compilation that it needs itself."""

    def __init__(self, target: Target, disk: DiskCache | None) -> None:
        self.target = target
        self.compilations: Counter[Stage] = Counter()
        self.stored: dict[str, bytes] = {}
        """Code from a binary, and records about code, by name."""
        self._disk = disk
        self._loaded: OrderedDict[tuple[int, str], Future[Executable | str]] = OrderedDict()
        """By device and name. A text is the reason why the shapes allow no code."""
        self._lock = threading.Lock()

    def exact(self, stage: Stage, shapes: Sequence[Shape], numbers: Sequence[np.ndarray], device: int) -> Executable:
        return self.named(
            exact_name(stage, shapes, numbers), stage, device, partial(specialise, stage, shapes, numbers)
        )

    def named(self, name: str, stage: Stage, device: int, module: Callable[[], bytes]) -> Executable:
        """The code of this name. If it is nowhere to be found, it is compiled from `module()`."""
        key = device, name
        with self._lock:
            if is_first := key not in self._loaded:
                self._loaded[key] = Future()
            self._loaded.move_to_end(key)
            future = self._loaded[key]
            if len(self._loaded) > _MOST_LOADED:
                self._loaded.popitem(last=False)
        if is_first:
            try:
                future.set_result(self._build(name, stage, device, module))
            except BaseException as error:
                with self._lock:
                    self._loaded.pop(key, None)
                future.set_exception(error)
        if isinstance(executable := future.result(), str):
            raise IllShapedError(executable)
        return executable

    def read(self, name: str) -> bytes | None:
        return self.stored.get(name) or (self._disk.get(name) if self._disk else None)

    def keep(self, name: str, record: bytes) -> None:
        is_new, self.stored[name] = self.read(name) is None, record
        if self._disk and is_new:
            self._disk.put(name, record)

    def code(self) -> dict[str, bytes]:
        """All the code and records so far, by name."""
        with self._lock:
            loaded = {name: each.result() for (_, name), each in self._loaded.items() if each.done()}
        fresh = ((name, each) for name, each in loaded.items() if name not in self.stored)
        return self.stored | {name: each.code() for name, each in fresh if not isinstance(each, str)}

    def _build(self, name: str, stage: Stage, device: int, module: Callable[[], bytes]) -> Executable | str:
        if code := self.read(name):
            return self.target.load(code, device)
        try:
            executable = self.target.compile(module(), device)
        except IllShapedError as error:
            return str(error)
        with self._lock:
            self.compilations[stage] += 1
        if self._disk:
            self._disk.put(name, executable.code())
        return executable
