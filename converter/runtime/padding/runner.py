"""Runs one stage on padded operands, with the variant that serves their sizes."""

import hashlib
import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.padding.buckets import Bucket, bucket_of
from converter.runtime.padding.caches import Store
from converter.runtime.padding.host import corner, padded_copy
from converter.runtime.padding.ports import Ports
from converter.runtime.padding.variant import Variant, derive
from converter.runtime.signature import TensorInfo
from converter.runtime.stages.executables import Executables
from converter.runtime.stages.specialising import Shape
from converter.runtime.stages.steps import Stage
from converter.runtime.target import Executable

# A stage that needs more has sizes that it cannot leave open, and is better compiled exactly.
_MOST_VARIANTS = 16
_PADDING_VERSION = 1


class PaddingWarning(UserWarning):
    """An op cannot be padded, so its part of the program is compiled for each shape."""


class Choice(NamedTuple):
    variant: Variant
    slots: list[int]
    executable: Executable


@dataclass
class _Shelf:
    """The variants of one bucket, each with the name of its code."""

    variants: list[tuple[Variant, str]] = field(default_factory=list)
    adding: threading.Lock = field(default_factory=threading.Lock)


class PaddedStage:
    """Safe from several threads. Operands and results are the target's buffers or NumPy arrays."""

    def __init__(self, stage: Stage, inputs: Mapping[int, TensorInfo], executables: Executables) -> None:
        self._stage, self._executables, self._target = stage, executables, executables.target
        with mlir.parsed(stage.module) as module:
            self._ports = Ports(stage, mlir.main_function(module), inputs)
            self._is_coarse = self._target.skips_padding(module)
        self._shelves: dict[Bucket, _Shelf] = {}
        self.obstacle = ""
        if self._ports.has_dynamic_numbers:
            self._give_up("a shape is a tensor of dynamic length")

    def choose(self, shapes: Sequence[Shape], numbers: Sequence[np.ndarray], device: int) -> Choice | None:
        """Compiles if it must. None leaves the call to exact compilation."""
        if self.obstacle:
            return None
        bucket, values = bucket_of(self._ports.axes, self._ports.sizes(shapes, numbers), coarse=self._is_coarse)
        try:
            return self._choose(bucket, values, device) if values else None
        except UnsupportedOpError as error:
            self._give_up(str(error))
            return None

    def has_room_to_pad(self, shapes: Sequence[Shape], numbers: Sequence[np.ndarray]) -> bool:
        """False for the call whose sizes are all 1, which is a bucket of its own."""
        return bool(bucket_of(self._ports.axes, self._ports.sizes(shapes, numbers), coarse=self._is_coarse)[1])

    def result_shapes(self, choice: Choice, shapes: Sequence[Shape]) -> list[Shape]:
        found = [[choice.slots[slot] for slot in shape] for shape in choice.variant.results]
        for operand, result, axis in self._ports.caches:
            found[result][axis] += shapes[operand][axis]
        return list(map(tuple, found))

    def run(self, choice: Choice, operands: Sequence[Any], device: int) -> list[Any]:
        (variant, slots, executable), target = choice, self._target
        axes = {cache.operand: cache.axis for cache in self._ports.caches}
        buffers, pasts = list(operands), {}
        for position, bounds in zip(self._ports.dynamic, map(tuple, variant.bounds), strict=True):
            if position in axes:
                past = target.on_host(operands[position])
                pasts[position] = past, (store := Store.holding(past, bounds, axes[position]))
                buffers[position] = store.buffer(target, device)
            elif tuple(operands[position].shape) != bounds:
                buffers[position] = padded_copy(target.on_host(operands[position]), bounds)
        buffers.append(np.array([slots[slot] for slot in variant.passed], np.int64))
        results = list(executable(target.on_device(buffers, device), self._stage.result_types))
        for position, sizes in enumerate(variant.results):
            if (shape := tuple([slots[slot] for slot in sizes])) != tuple(results[position].shape):
                results[position] = target.download(results[position])[corner(shape)]
        for operand, result, _ in self._ports.caches:
            past, store = pasts[operand]
            results[result] = store.extended(past, target.on_host(results[result]))
        return results

    def _choose(self, bucket: Bucket, values: list[int], device: int) -> Choice | None:
        shelf, fresh = self._shelves.get(bucket) or self._shelves.setdefault(bucket, _Shelf()), b""
        for position in range(_MOST_VARIANTS):
            if position == len(shelf.variants):
                with shelf.adding:
                    fresh = self._add(shelf, bucket, values) if position == len(shelf.variants) else b""
            variant, name = shelf.variants[position]
            if (slots := variant.admit(values)) is not None:
                break
        if slots is None or not variant.is_padded:
            return None

        def module() -> bytes:
            return fresh or self._derive(bucket, variant.example)[1]

        return Choice(variant, slots, self._executables.named(name, self._stage, device, module))

    def _add(self, shelf: _Shelf, bucket: Bucket, values: list[int]) -> bytes:
        """Adds the next variant: a stored one, or else one for these values, whose module it returns."""
        place, module = self._name(bucket, len(shelf.variants)), b""
        if (record := self._executables.read(place)) is None:
            variant, module = self._derive(bucket, values)
            record = variant.encode()
        self._executables.keep(place, record)
        shelf.variants.append((Variant.decode(record), self._name(bucket, record)))
        return module

    def _derive(self, bucket: Bucket, values: Sequence[int]) -> tuple[Variant, bytes]:
        return derive(self._stage.module, self._ports, bucket, values)

    def _name(self, bucket: Bucket, detail: object) -> str:
        return hashlib.sha256(f"{self._stage.digest} padded {_PADDING_VERSION} {bucket} {detail}".encode()).hexdigest()

    def _give_up(self, reason: str) -> None:
        self.obstacle = f"Each new shape is compiled exactly: {reason.rstrip('.')}."
        warnings.warn(self.obstacle, PaddingWarning, stacklevel=2)
