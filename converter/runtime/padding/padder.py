"""The means that the rules are written with.

A padded tensor has its true elements in the leading corner. The rest is arbitrary, and may be NaN: an op that would
mix it with true elements masks it first.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.dims import Dim, Shape, Size
from converter.runtime import mlir
from converter.runtime.padding.arithmetic import SizeArithmetic
from converter.runtime.padding.assumptions import Assumptions

_MOST_SIZES = 1 << 20


class Padded(NamedTuple):
    value: Any
    shape: Shape
    """The true sizes. An axis has padding only if its size is a `Dim`."""

    @property
    def bounds(self) -> list[int]:
        return self.value.type.shape

    def padded_axes(self, among: Iterable[int] | None = None) -> list[int]:
        axes = range(len(self.shape)) if among is None else among
        return [axis for axis in axes if isinstance(self.shape[axis], Dim)]


class Join(NamedTuple):
    """The two tensors that a concatenation puts together."""

    axis: int
    past: Padded
    new: Padded


class Padder:
    """Adds the vector of true sizes as the function's last argument. New ops go to the current insertion point."""

    def __init__(self, function: ir.Operation, assumptions: Assumptions) -> None:
        self.assume = assumptions
        self.arithmetic = SizeArithmetic(assumptions)
        self.shapes: dict[ir.Value, Shape] = {}
        """Of the values that were dynamic."""
        self.joins: dict[ir.Value, Join] = {}
        self.passed: dict[Size, int] = {}
        """Where each size is in the vector."""
        self._block = mlir.body(function)
        # Its length is known only at the end.
        self.vector = self._block.add_argument(integers([_MOST_SIZES]), ir.Location.unknown())
        self._scalars: dict[Size, ir.Value] = {}

    def tensor(self, value: Any) -> Padded:
        return Padded(value, self.shapes.get(value) or tuple(value.type.shape))

    def bounds(self, shape: Sequence[Size]) -> list[int]:
        return [self.assume.bound(size) for size in shape]

    def type_like(self, value: Any, shape: Sequence[Size]) -> ir.Type:
        return ir.RankedTensorType.get(self.bounds(shape), value.type.element_type)

    def places(self, x: Padded) -> list[int]:
        """Where the size of each axis is in the vector, or -1 for one without padding."""
        return [self._place(size) if isinstance(size, Dim) else -1 for size in x.shape]

    def _place(self, size: Size) -> int:
        return self.passed.setdefault(size, len(self.passed))

    def scalar(self, size: Size | ir.Value) -> ir.Value:
        """A size as an int64 tensor. One that is data stays as it is."""
        if isinstance(size, ir.Value):
            return size
        if size not in self._scalars:
            with ir.InsertionPoint.at_block_begin(self._block):
                if isinstance(size, Dim):
                    place = self._place(size)
                    value = mlir.reshaped(stablehlo.slice(self.vector, [place], [place + 1], [1]), [])
                else:
                    value = stablehlo.constant(mlir.dense(size, np.int64))
            self._scalars[size] = value
            self.arithmetic.known[value] = [size]
        return self._scalars[size]

    def filled(self, size: Size | ir.Value, bounds: Sequence[int]) -> ir.Value:
        return spread(self.scalar(size), bounds)

    def conform(self, x: Padded, shape: Sequence[Size]) -> Padded:
        """`x`, which must have this true shape, with the bounds of that."""
        for own, wanted in zip(x.shape, shape, strict=True):
            self.assume.common(own, wanted)
        return Padded(resized(x.value, self.bounds(shape)), tuple(shape))

    def alike(self, tensors: Sequence[Padded]) -> list[Padded]:
        """The tensors, which must have one true shape, with equal bounds."""
        shape = [self.assume.common(*sizes) for sizes in zip(*(x.shape for x in tensors), strict=True)]
        return [self.conform(x, shape) for x in tensors]

    def within(self, bounds: Sequence[int], axis: int, stop: Size | ir.Value, start: Size | ir.Value = 0) -> ir.Value:
        """True where the index along an axis is in `range(start, stop)`."""
        indices = iota(bounds, axis)
        before_stop = mlir.compare(indices, "LT", self.filled(stop, bounds))
        if isinstance(start, int) and start <= 0:
            return before_stop
        return stablehlo.and_(before_stop, mlir.compare(indices, "GE", self.filled(start, bounds)))

    def masked(self, x: Padded, axes: Iterable[int], fill: ir.Value | None = None) -> ir.Value:
        """With a scalar, by default 0, in the padding of these axes."""
        if not (tests := [self.within(x.bounds, axis, x.shape[axis]) for axis in x.padded_axes(axes)]):
            return x.value
        return stablehlo.select(reduce(stablehlo.and_, tests), x.value, spread(fill or number(0, x.value), x.bounds))

    def stepped(self, value: ir.Value, axis: int, length: int, start: Size | ir.Value, step: int = 1) -> ir.Value:
        """`length` elements along an axis, from `start`. Those that lie outside are arbitrary."""
        offsets = stablehlo.multiply(iota([length], 0), self.filled(step, [length]))
        return take(value, axis, stablehlo.add(offsets, self.filled(start, [length])))

    def clamped(self, index: ir.Value, most: Size) -> ir.Value:
        """Indices as StableHLO would clamp them in a tensor without padding."""
        bounds, wide = index.type.shape, as_integers(index)
        if mlir.dtype_of(index.type) == np.uint64:
            wide = stablehlo.select(mlir.compare(wide, "LT", self.filled(0, bounds)), self.filled(most, bounds), wide)
        return stablehlo.clamp(self.scalar(0), wide, self.scalar(most))


def integers(bounds: Sequence[int]) -> ir.RankedTensorType:
    return ir.RankedTensorType.get(list(bounds), ir.IntegerType.get_signless(64))


def as_integers(value: Any) -> ir.Value:
    return stablehlo.convert(integers(value.type.shape), value)


def iota(bounds: Sequence[int], axis: int) -> ir.Value:
    return stablehlo.iota(integers(bounds), axis)


def number(whole: int, like: Any) -> ir.Value:
    """A scalar of the element type of `like`."""
    scalar = ir.RankedTensorType.get([], like.type.element_type)
    return stablehlo.convert(scalar, stablehlo.constant(mlir.dense(whole, np.int32)))


def spread(value: Any, bounds: Sequence[int], axes: Sequence[int] = ()) -> ir.Value:
    return stablehlo.broadcast_in_dim(ir.RankedTensorType.get(list(bounds), value.type.element_type), value, list(axes))


def resized(value: Any, bounds: Sequence[int]) -> ir.Value:
    """With more or less padding at the end of each axis."""
    own, zeros = value.type.shape, [0] * len(bounds)
    if (kept := list(map(min, own, bounds))) != own:
        value = stablehlo.slice(value, zeros, kept, [1] * len(kept))
    if kept != list(bounds):
        value = stablehlo.pad(value, number(0, value), zeros, [b - k for b, k in zip(bounds, kept, strict=True)], zeros)
    return value


def take(value: Any, axis: int, indices: ir.Value) -> ir.Value:
    """NumPy's `take` with a vector of indices, which are clamped."""
    value = resized(value, sizes := replaced(value.type.shape, axis, max(1, value.type.shape[axis])))
    numbers = stablehlo.GatherDimensionNumbers.get(
        offset_dims=[other for other in range(len(sizes)) if other != axis],
        collapsed_slice_dims=[axis],
        operand_batching_dims=[],
        start_indices_batching_dims=[],
        start_index_map=[axis],
        index_vector_dim=1,
    )
    return stablehlo.gather(value, indices, numbers, replaced(sizes, axis, 1))


def replaced(items: Sequence[Any], position: int, item: Any) -> list[Any]:
    return [*items[:position], item, *items[position + 1 :]]
