"""A list of any length, as two tensors that a Loop or an If can carry."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from converter import dims
from converter.dims import Size
from converter.graph import Value, constant, op
from converter.graph.sequences import repeated_indices

MemberShape: TypeAlias = tuple[Size | None, ...]
"""None where the members may differ."""


class Packed(NamedTuple):
    elements: Value
    """Those of all members, in one vector."""
    shapes: Value
    """int64[members, rank]"""
    member: MemberShape

    @classmethod
    def of(cls, items: Sequence[Value], dtype: np.dtype, member: MemberShape) -> "Packed":
        packed = cls(constant(np.zeros(0, dtype)), constant(np.zeros((0, len(member)), np.int64)), member)
        for item in items:
            packed = packed.inserted(item)
        return packed

    def length(self) -> Value:
        return constant(self.shapes.known_shape[0], np.int64)

    def inserted(self, item: Value, position: Value | None = None) -> "Packed":
        row = op.Reshape(op.Shape(item), [1, len(item.known_shape)], allowzero=1)
        added = op.Reshape(item, [dims.product(item.known_shape)], allowzero=1), row
        member = tuple(a if a == b else None for a, b in zip(self.member, item.known_shape, strict=True))
        if position is None:
            return Packed(op.Concat(self.elements, added[0], axis=0), op.Concat(self.shapes, row, axis=0), member)
        index = self._index(position)
        parts = zip(self[:2], added, (self._start(index), index), strict=True)
        elements, shapes = (op.Concat(_before(x, at), new, _after(x, at), axis=0) for x, new, at in parts)
        return Packed(elements, shapes, member)

    def erased(self, position: Value | None = None) -> "Packed":
        index = self._index(position or constant(-1))
        parts = zip(self[:2], (self._start(index), index), (self._start(index + 1), index + 1), strict=True)
        elements, shapes = (op.Concat(_before(x, start), _after(x, end), axis=0) for x, start, end in parts)
        return Packed(elements, shapes, self.member)

    def at(self, position: Value) -> Value:
        index = self._index(position)
        return self._shaped(op.Slice(self.elements, self._start(index), self._start(index + 1)), self._sizes(index))

    def joined(self, axis: int, new_axis: bool) -> Value:
        sizes, count = self._sizes(constant([0])), self.shapes.known_shape[0]
        if new_axis:
            axis, order = axis % (len(sizes) + 1), list(range(1, len(sizes) + 1))
            return op.Transpose(self._shaped(self.elements, [count, *sizes]), perm=[*order[:axis], 0, *order[axis:]])
        axis %= len(sizes)
        lengths = op.Gather(self.shapes, axis, axis=1)
        before, after = sizes[:axis], sizes[axis + 1 :]
        if not before:
            return self._shaped(self.elements, [op.ReduceSum(lengths), *after])
        # The elements are [rows, *after], where each member in turn has the rows [*before, its length].
        outer, total = op.ReduceProd(_vector(before), keepdims=0), op.ReduceSum(lengths, keepdims=0)
        owner = repeated_indices(lengths)
        start = op.Gather(op.CumSum(lengths, 0, exclusive=1), owner)
        first = start * (outer - 1) + op.Range(0, owner.known_shape[0], 1)
        rows = op.Unsqueeze(op.Range(0, outer, 1), [1]) * op.Gather(lengths, owner) + first
        gathered = op.Gather(self._shaped(self.elements, [op.Unsqueeze(outer * total, [0]), *after]), rows)
        return self._shaped(gathered, [*before, owner.known_shape[0], *after])

    def _index(self, position: Value) -> Value:
        """Non-negative, as a vector of one element."""
        index = op.Reshape(op.Cast(position, to=np.int64), [1])
        return op.Where(index < 0, index + self.length(), index)

    def _start(self, index: Value) -> Value:
        counts = op.ReduceProd(op.Pad(self.shapes, [0, 1], 1, [1]), [1], keepdims=0)
        return op.ReduceSum(op.Where(op.Range(0, self.length(), 1) < index, counts, 0))

    def _sizes(self, index: Value) -> list[Size | Value]:
        row = op.Squeeze(op.Gather(self.shapes, index), [0])
        return [op.Gather(row, [axis]) if size is None else size for axis, size in enumerate(self.member)]

    @staticmethod
    def _shaped(x: Value, sizes: Sequence[Size | Value]) -> Value:
        """A size that is data is first made the length of a tensor, so that the others stay known in the result."""
        shape = [op.Expand(0, size).known_shape[0] if isinstance(size, Value) else size for size in sizes]
        return op.Reshape(x, shape, allowzero=1)


def _vector(sizes: Sequence[Size | Value]) -> Value:
    return op.Concat(*(size if isinstance(size, Value) else constant([size], np.int64) for size in sizes), axis=0)


def _before(x: Value, index: Value) -> Value:
    return op.Slice(x, [0], index)


def _after(x: Value, index: Value) -> Value:
    return op.Slice(x, index, [x.known_shape[0]])
