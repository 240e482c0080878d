"""Runs one stage on its operands as they are. Where the target cannot compile that, the stage is padded."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.padding.assumptions import UnsuitedSizesError
from converter.runtime.padding.buckets import Axis, Bucket, Terms
from converter.runtime.padding.formulas import Formulas
from converter.runtime.padding.runner import Choice, PaddedStage, PaddingWarning
from converter.runtime.padding.variant import Variant
from converter.runtime.signature import TensorInfo
from converter.runtime.stages.executables import Executables
from converter.runtime.stages.specialising import Shape
from converter.runtime.stages.steps import Stage
from converter.runtime.unpadded.sizes import Unbounded

_ANY_SIZE = (1, 2**31 - 1)


class UnpaddedStage(PaddedStage):
    """Its own variants have no bounds and are passed no sizes. Their guards keep out the sizes that are invalid."""

    def __init__(self, stage: Stage, inputs: Mapping[int, TensorInfo], executables: Executables) -> None:
        super().__init__(stage, inputs, executables)
        self._record = self._name(Bucket((), ()), "why it is padded")
        self._is_padded = executables.read(self._record) is not None

    def choose(self, shapes: Sequence[Shape], numbers: Sequence[np.ndarray], device: int) -> Choice | None:
        if not self._is_padded and not self.obstacle:
            try:
                if numbers:
                    raise UnsupportedOpError("a size depends on data")
                return self._choose(*_open_bucket(self._ports.axes, self._ports.sizes(shapes, numbers)), device)
            except UnsupportedOpError as error:
                notice = f"{self._target.name} cannot compile once for all shapes: {str(error).rstrip('.')}."
                # A binary then goes straight to its padded code.
                self._executables.keep(self._record, notice.encode())
                self._is_padded = True
                warnings.warn(notice, PaddingWarning, stacklevel=2)
        return super().choose(shapes, numbers, device)

    def result_shapes(self, choice: Choice, shapes: Sequence[Shape]) -> list[Shape]:
        if choice.variant.passed:
            return super().result_shapes(choice, shapes)
        return [tuple(choice.slots[slot] for slot in shape) for shape in choice.variant.results]

    def run(self, choice: Choice, operands: Sequence[Any], device: int) -> list[Any]:
        if choice.variant.passed:
            return super().run(choice, operands, device)
        return list(choice.executable(self._target.on_device(operands, device), self._stage.result_types))

    def _derive(self, bucket: Bucket, values: Sequence[int]) -> tuple[Variant, bytes]:
        if set(bucket.ranges) - {_ANY_SIZE}:
            return super()._derive(bucket, values)
        symbols = bucket.symbols()
        assumptions, formulas = Unbounded(dict(zip(map(str, symbols), values, strict=True))), Formulas(symbols)
        variant, module = Variant(list(values), formulas.steps, []), b""
        with suppress(UnsuitedSizesError), mlir.parsed(self._stage.module) as parsed:
            module, results = self._target.dynamic_form(
                parsed, self._ports.with_sizes(bucket.formulas())[0], assumptions
            )
            variant = variant._replace(is_padded=True, results=[list(map(formulas.slot, each)) for each in results])
        return variant._replace(guards=list(map(formulas.slot, assumptions.guards))), module


def _open_bucket(axes: Sequence[Axis], sizes: Sequence[int]) -> tuple[Bucket, list[int]]:
    """One symbol for the axes of each name and size, except that an empty axis is static."""
    pairs = list(zip(axes, sizes, strict=True))
    past = next((size for axis, size in pairs if axis.is_past), None)
    values: list[int] = []
    found: dict[tuple[object, int], Terms] = {}
    lengths: dict[int, Terms] = {}
    # Totals come last, as the cache's length plus that of the new tokens.
    for axis, size in sorted(pairs, key=lambda pair: pair[0].is_total):
        if (key := (axis.name, size)) in found:
            continue
        if axis.is_total and past is not None and size - past in lengths:
            found[key] = (*lengths[size - past], *found[None, past][1:])
            continue
        found[key] = (0, len(values)) if size else (0,)
        values += [size] if size else []
        if not axis.is_past and not axis.is_batch:
            lengths.setdefault(size, found[key])
    return Bucket(tuple([found[axis.name, size] for axis, size in pairs]), (_ANY_SIZE,) * len(values)), values
