"""Tensors with a growing axis, as stored: the true elements first, then anything up to the largest size."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np

from converter import dims
from converter.dims import Atom, Call, Dim, Shape, Size
from converter.errors import UnsupportedOpError
from converter.graph import Value, constant, op
from converter.graph.builder import active_builder
from converter.transform.static_cache.lengths import Lengths


class Slots:
    def __init__(self, lengths: Lengths, position: Value) -> None:
        self.lengths, self.position = lengths, position
        self.grows, self.growing = lengths.grows, lengths.growing
        self._made: dict[tuple[object, ...], Value] = {}

    def stored(self, shape: Iterable[Size]) -> list[Size]:
        return [self._readable(self.lengths.largest(size)) for size in shape]

    def is_counted(self, value: Value) -> bool:
        """Whether it holds sizes that grow."""
        return value.sizes is not None and any(map(self.grows, value.sizes.flat))

    def operand(self, old: Value, copy: Value) -> Value:
        """What stands for a value. Growing sizes are computed from the position."""
        if self.is_counted(old):
            flat = op.Concat(*(op.Reshape(self.true(size), [1]) for size in old.elements or ()), axis=0)
            return op.Cast(op.Reshape(flat, np.array(old.shape, np.int64)), to=old.dtype)
        # An input has all the slots, though a past can fill only those that the new tokens leave.
        for axis in self.growing(old.shape) if old.producer is None else ():
            copy = op.Slice(copy, [0], self.stored([old.known_shape[axis]]), [axis])
        return copy

    def true(self, size: Size) -> Value:
        """A size as a scalar."""
        if not isinstance(size, Dim) or not self.grows(size):
            return constant(self._readable(size), np.int64)
        terms = (reduce(op.Mul, map(self._true, monomial), self.true(n)) for monomial, n in size.terms.items())
        return self._once(("true", size), lambda: reduce(op.Add, terms))

    def indices(self, shape: Shape, axis: int) -> Value:
        """The index along one axis of a tensor of this true shape. It broadcasts against the stored tensor."""
        (size,), ones = self.stored([shape[axis]]), [1] * (len(shape) - 1 - axis % len(shape))
        return self._once(
            ("indices", size, len(ones)), lambda: op.Reshape(op.Range(0, size, 1), [size, *ones], allowzero=1)
        )

    def used(self, shape: Shape, axis: int) -> Value:
        key = ("used", shape[axis], len(shape) - axis % len(shape))
        return self._once(key, lambda: self.indices(shape, axis) < self.true(shape[axis]))

    def filled(self, x: Value, shape: Shape, filler: Any, axes: Iterable[int] | None = None) -> Value:
        """`x`, of this true shape, with `filler` in the unused slots of these axes or of all."""
        for axis in self.growing(shape):
            if axes is None or axis in [each % len(shape) for each in axes]:
                used = self.used(shape, axis)
                # onnxruntime has no Where for booleans.
                x = (x | ~used if filler else x & used) if x.dtype == bool else op.Where(used, x, filler)
        return x

    def _true(self, atom: Atom) -> Value:
        if not isinstance(atom, Call):
            return self.position if atom == self.lengths.past.atom else self.true(dims.from_atom(atom))
        left, right = self.true(atom.left), self.true(atom.right)
        match atom.function:
            case "min":
                return op.Min(left, right)
            case "max":
                return op.Max(left, right)
            case "broadcast":
                return op.Where(op.Equal(left, 1), right, left)
        return (left - op.Mod(left, right)) / right

    def _readable(self, size: Size) -> Size:
        if not active_builder.get().can_read(size):
            raise UnsupportedOpError("one of its sizes depends on data")
        return size

    def _once(self, key: tuple[object, ...], make: Callable[[], Value]) -> Value:
        """Every layer asks for the same few masks. One that is made in a branch is of no use outside it."""
        if (key := (active_builder.get(), *key)) not in self._made:
            self._made[key] = make()
        return self._made[key]
