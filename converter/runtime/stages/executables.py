"""Compiles each stage once for each set of shapes, and keeps the code."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.runtime.stages.specialising import Shape, specialise
from converter.runtime.stages.steps import IllShapedError, Machine, Stage
from converter.runtime.storage.disk_cache import DiskCache
from converter.runtime.target import Executable, Target

# Sizes that depend on data can take any number of values in a long-lived process.
_MOST_LOADED = 512


class _Key(NamedTuple):
    device: int
    name: str


class Executables:
    """Safe from several threads."""

    def __init__(self, target: Target, disk: DiskCache | None) -> None:
        self.target = target
        self.compilations = 0
        self.stored: dict[str, bytes] = {}
        """Code from a binary, by name."""
        self._disk = disk
        self._loaded: OrderedDict[_Key, Executable | str] = OrderedDict()
        self._lookup = threading.Lock()
        self._compiling = threading.Lock()

    def get(self, stage: Stage, shapes: Sequence[Shape], numbers: Sequence[np.ndarray], device: int) -> Executable:
        given = (list(shapes) if stage.dynamic else [], [each.tolist() for each in numbers])
        key = _Key(device, hashlib.sha256(f"{stage.digest}{given}".encode()).hexdigest())
        if (executable := self._recall(key)) is None:
            with self._compiling:
                executable = self._recall(key) or self._build(key, stage, shapes, numbers)
                with self._lookup:
                    self._loaded[key] = executable
                    if len(self._loaded) > _MOST_LOADED:
                        self._loaded.popitem(last=False)
        if isinstance(executable, str):
            raise IllShapedError(executable)
        return executable

    def machine(self, device: int) -> Machine:
        def call(stage: Stage, operands: Sequence[Any], numbers: Sequence[np.ndarray]) -> Sequence[Any]:
            shapes = [tuple(operand.shape) for operand in operands] if stage.dynamic else []
            return self.get(stage, shapes, numbers, device)(operands, stage.result_types)

        return Machine(call, self.target.download)

    def code(self) -> dict[str, bytes]:
        """All the code so far, by name."""
        with self._lookup:
            loaded = {key.name: each for key, each in self._loaded.items() if not isinstance(each, str)}
        return self.stored | {name: each.code() for name, each in loaded.items() if name not in self.stored}

    def _recall(self, key: _Key) -> Executable | str | None:
        with self._lookup:
            if key in self._loaded:
                self._loaded.move_to_end(key)
            return self._loaded.get(key)

    def _build(
        self, key: _Key, stage: Stage, shapes: Sequence[Shape], numbers: Sequence[np.ndarray]
    ) -> Executable | str:
        """The executable, or the reason why the shapes allow none."""
        if code := self.stored.get(key.name) or (self._disk and self._disk.get(key.name)):
            return self.target.load(code, key.device)
        try:
            module = specialise(stage, shapes, numbers)
        except IllShapedError as error:
            return str(error)
        executable = self.target.compile(module, key.device)
        self.compilations += 1
        if self._disk:
            self._disk.put(key.name, executable.code())
        return executable
