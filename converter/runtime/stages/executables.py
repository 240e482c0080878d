"""The machine that runs a plan: it compiles each stage once for each set of shapes, and keeps the code."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.runtime.stages.specialising import Shape, specialise
from converter.runtime.stages.steps import IllShapedError, Stage
from converter.runtime.storage.disk_cache import DiskCache
from converter.runtime.targets import Kernel, Target

# Sizes that depend on data can take any number of values in a long-lived process.
_MOST_KERNELS = 512


class _Key(NamedTuple):
    device: int
    name: str


class Kernels:
    """Safe from several threads. `stored` is code from a binary, by name."""

    def __init__(self, target: Target, stored: dict[str, bytes], disk: DiskCache | None) -> None:
        self.target = target
        self.compilations = 0
        self._stored = stored
        self._disk = disk
        self._loaded: OrderedDict[_Key, Kernel | str] = OrderedDict()
        self._lookup = threading.Lock()
        self._compiling = threading.Lock()

    def get(self, stage: Stage, shapes: Sequence[Shape], numbers: Sequence[np.ndarray], device: int) -> Kernel:
        given = (list(shapes) if stage.dynamic else [], [each.tolist() for each in numbers])
        key = _Key(device, hashlib.sha256(f"{stage.digest}{given}".encode()).hexdigest())
        if (kernel := self._recall(key)) is None:
            with self._compiling:
                if (kernel := self._recall(key)) is None:
                    kernel = self._build(key, stage, shapes, numbers)
                    self._remember(key, kernel)
        if isinstance(kernel, str):
            raise IllShapedError(kernel)
        return kernel

    def code(self) -> dict[str, bytes]:
        """All the code so far, by name."""
        with self._lookup:
            kernels = {key.name: kernel for key, kernel in self._loaded.items() if not isinstance(kernel, str)}
        return self._stored | {name: kernel.code() for name, kernel in kernels.items() if name not in self._stored}

    def _recall(self, key: _Key) -> Kernel | str | None:
        with self._lookup:
            if key in self._loaded:
                self._loaded.move_to_end(key)
            return self._loaded.get(key)

    def _remember(self, key: _Key, kernel: Kernel | str) -> None:
        with self._lookup:
            self._loaded[key] = kernel
            if len(self._loaded) > _MOST_KERNELS:
                self._loaded.popitem(last=False)

    def _build(self, key: _Key, stage: Stage, shapes: Sequence[Shape], numbers: Sequence[np.ndarray]) -> Kernel | str:
        """The kernel, or the reason why the shapes allow none."""
        if code := self._stored.get(key.name) or (self._disk and self._disk.get(key.name)):
            return self.target.load(code, key.device)
        try:
            module = specialise(stage, shapes, numbers)
        except IllShapedError as error:
            return str(error)
        kernel = self.target.compile(module, key.device)
        self.compilations += 1
        if self._disk:
            self._disk.put(key.name, kernel.code())
        return kernel


class DeviceMachine:
    """Runs stages on one device."""

    def __init__(self, kernels: Kernels, device: int) -> None:
        self._kernels = kernels
        self._device = device

    def call(self, stage: Stage, operands: Sequence[Any], numbers: Sequence[np.ndarray]) -> Sequence[Any]:
        shapes = [tuple(operand.shape) for operand in operands] if stage.dynamic else []
        return self._kernels.get(stage, shapes, numbers, self._device)(operands, stage.result_types)

    def read(self, value: Any) -> np.ndarray:
        return self._kernels.target.download(value)
