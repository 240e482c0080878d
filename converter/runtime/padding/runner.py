"""Runs one stage on padded operands, with the variant that serves their sizes."""

import hashlib
import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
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
_MOST_REMEMBERED = 1024


class PaddingWarning(UserWarning):
    """An op cannot be padded, so its part of the program is compiled for each shape."""


class Choice(NamedTuple):
    variant: Variant
    slots: list[int]
    executable: Executable


class _Stack(NamedTuple):
    operands: list[int]
    results: list[int]
    bounds: Shape
    axis: int


class _Layout(NamedTuple):
    """Where a variant takes and gives what, by position."""

    stacks: list[_Stack]
    padded: list[tuple[int, Shape]]
    """The dynamic operands that are no caches, with their bounds."""
    plain: list[int]
    """The results that are no caches."""
    returned: list[int]
    types: list[np.dtype]

    @classmethod
    def of(cls, variant: Variant, ports: Ports, stage: Stage) -> "_Layout":
        bounds, stacks = dict(zip(ports.dynamic, map(tuple, variant.bounds), strict=True)), []
        for operands, results, axes in (
            zip(*(ports.caches[at] for at in each), strict=True) for each in variant.stacks
        ):
            stacks.append(_Stack([*operands], [*results], bounds[operands[0]], axes[0]))
        padded = [each for each in bounds.items() if all(each[0] != cache.operand for cache in ports.caches)]
        plain = sorted({*range(len(stage.results))} - {cache.result for cache in ports.caches})
        returned = sorted([*plain, *(stack.results[0] for stack in stacks)])
        return cls(stacks, padded, plain, returned, [stage.result_types[position] for position in returned])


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
        self._bucket_of = lru_cache(_MOST_REMEMBERED)(partial(bucket_of, self._ports.axes, coarse=self._is_coarse))
        self._shelves: dict[Bucket, _Shelf] = {}
        self._layouts: dict[int, _Layout] = {}
        """By the identity of a variant, which its shelf keeps."""
        self.obstacle = ""
        if self._ports.has_dynamic_numbers:
            self._give_up("a shape is a tensor of dynamic length")

    def choose(self, shapes: Sequence[Shape], numbers: Sequence[np.ndarray], device: int) -> Choice | None:
        """Compiles if it must. None leaves the call to exact compilation."""
        if self.obstacle:
            return None
        bucket, values = self._bucket_of(tuple(self._ports.sizes(shapes, numbers)))
        try:
            return self._choose(bucket, values, device) if values else None
        except UnsupportedOpError as error:
            self._give_up(str(error))
            return None

    def has_room_to_pad(self, shapes: Sequence[Shape], numbers: Sequence[np.ndarray]) -> bool:
        """False for the call whose sizes are all 1, which is a bucket of its own."""
        return bool(self._bucket_of(tuple(self._ports.sizes(shapes, numbers)))[1])

    def result_shapes(self, choice: Choice, shapes: Sequence[Shape]) -> list[Shape]:
        found = [[choice.slots[slot] for slot in shape] for shape in choice.variant.results]
        for operand, result, axis in self._ports.caches:
            found[result][axis] += shapes[operand][axis]
        return list(map(tuple, found))

    def run(self, choice: Choice, operands: Sequence[Any], device: int) -> list[Any]:
        (variant, slots, executable), target = choice, self._target
        if (layout := self._layouts.get(id(variant))) is None:
            layout = self._layouts.setdefault(id(variant), _Layout.of(variant, self._ports, self._stage))
        buffers, stores = list(operands), []
        for stack in layout.stacks:
            pasts = [target.on_host(operands[position]) for position in stack.operands]
            stores.append((store := Store.holding(pasts, stack.bounds, stack.axis), pasts))
            for position, buffer in zip(stack.operands, store.buffers(target, device), strict=True):
                buffers[position] = buffer
        for position, bounds in layout.padded:
            if tuple(operands[position].shape) != bounds:
                buffers[position] = padded_copy(target.on_host(operands[position]), bounds)
        buffers.append(np.array([slots[slot] for slot in variant.passed], np.int64))
        made = dict(zip(layout.returned, executable(target.on_device(buffers, device), layout.types), strict=True))

        def shape_of(result: int) -> Shape:
            return tuple([slots[slot] for slot in variant.results[result]])

        for position in layout.plain:
            if (shape := shape_of(position)) != tuple(made[position].shape):
                made[position] = target.download(made[position])[corner(shape)]
        for stack, (store, pasts) in zip(layout.stacks, stores, strict=True):
            new = target.download(made[stack.results[0]])[:, *corner(shape_of(stack.results[0]))]
            made.update(zip(stack.results, store.extended(pasts, new), strict=True))
        return [made[position] for position in range(len(made))]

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
