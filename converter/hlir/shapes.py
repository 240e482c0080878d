"""Ops that move elements. Each takes sizes that are integers or `Dim`s, and picks the static or the dynamic form."""

import builtins
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from converter import dims
from converter.dims import Dim, Shape, Size
from converter.hlir.builder import emit, once, reject
from converter.hlir.op import Op
from converter.hlir.sizes import constant, from_sizes
from converter.hlir.types import Type, as_shape, element_type, merge_shapes


def normalize_axes(name: str, x: Op, axes: int | Iterable[int], rank: int | None = None) -> list[int]:
    """Distinct axes counted from the front, of `x` or of a result of this rank. `name` is the op to blame."""
    rank = x.rank if rank is None else rank
    given = [operator.index(axis) for axis in (axes if isinstance(axes, Iterable) else [axes])]
    if any(not -rank <= axis < rank for axis in given) or len({axis % rank for axis in given}) < len(given):
        reject(name, [x], f"the axes {given} must be distinct, and within rank {rank}")
    return [axis % rank for axis in given]


def with_size(shape: Sequence[Size], axis: int, size: Size) -> Shape:
    """The shape with the size of one axis replaced."""
    changed = list(shape)
    changed[axis] = size
    return tuple(changed)


def like(x: Op, shape: Sequence[Size]) -> Type:
    return Type(tuple(shape), x.dtype, x.type.quantization, x.type.members)


def scalar_for(name: str, x: Op, value: Any) -> Op:
    """A number or a scalar Op, as a scalar of the element type of `x`."""
    scalar = value if isinstance(value, Op) else constant(value, x.dtype)
    if scalar.rank or scalar.dtype != x.dtype:
        reject(name, [x, scalar], "the second must be a scalar of the first's element type")
    return scalar


def reshape(x: Op, shape: Sequence[Size]) -> Op:
    """One size may be -1, for what the others leave."""
    sizes = list(shape)
    if sizes.count(-1) == 1:
        rest = dims.product(size for size in sizes if size != -1)
        if rest == 0:
            reject("reshape", [x], f"-1 is ambiguous in {sizes}")
        sizes[sizes.index(-1)] = x.type.size // rest
    target = like(x, as_shape(sizes))
    if target.shape == x.shape:
        return x
    if dims.is_static((*x.shape, *target.shape)) and target.size != x.type.size:
        reject("reshape", [x], f"{x.type.size} elements do not fill the shape {list(shape)}")
    if x.type.is_dynamic or target.is_dynamic:
        return emit("dynamic_reshape", [x, from_sizes(target.shape)], target)
    return emit("reshape", [x], target)


def assume_shape(x: Op, shape: Sequence[Size]) -> Op:
    """`x`, with what the caller knows of its shape. Static sizes stay, and dynamic ones give way to those given."""
    merged = merge_shapes(tuple(shape), x.shape)
    if merged is None:
        reject("assume_shape", [x], f"it cannot have the shape {list(shape)}")
    target = like(x, merged)
    return x if merged == x.shape else x._retyped(target) if target.text == x.type.text else reshape(x, merged)


def expand_dims(x: Op, axes: int | Sequence[int]) -> Op:
    """Adds axes of size 1, at these positions of the result."""
    rank = x.rank + (len(axes) if isinstance(axes, Sequence) else 1)
    added, rest = normalize_axes("expand_dims", x, axes, rank), iter(x.shape)
    return reshape(x, [1 if axis in added else next(rest) for axis in range(rank)])


def squeeze(x: Op, axes: int | Sequence[int]) -> Op:
    removed = normalize_axes("squeeze", x, axes)
    if any(merge_shapes((x.shape[axis],), (1,)) is None for axis in removed):
        reject("squeeze", [x], f"the axes {removed} must have size 1")
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in removed])


def broadcast_in_dim(x: Op, shape: Sequence[Size], axes: Sequence[int]) -> Op:
    """Axis `i` of `x` becomes axis `axes[i]` of the result, where it has the same size or is stretched from 1."""
    target = like(x, as_shape(shape))
    axes = normalize_axes("broadcast_in_dim", x, axes, target.rank)
    if len(axes) != x.rank or any(
        size != 1 and merge_shapes((size,), (target.shape[axis],)) is None
        for size, axis in zip(x.shape, axes, strict=True)
    ):
        reject("broadcast_in_dim", [x], f"it does not broadcast to {list(shape)} along the axes {axes}")
    if target.shape == x.shape and axes == sorted(axes):
        return x

    def make() -> Op:
        if x.type.is_dynamic or target.is_dynamic:
            return emit("dynamic_broadcast_in_dim", [x, from_sizes(target.shape)], target, broadcast_dimensions=axes)
        return emit("broadcast_in_dim", [x], target, broadcast_dimensions=axes)

    return once((x, target.shape, *axes), make)


def broadcast_to(x: Op, shape: Sequence[Size]) -> Op:
    """NumPy's rule: the axes of `x` are the last ones of the result."""
    if x.rank > len(shape):
        reject("broadcast_to", [x], f"it has more axes than {list(shape)}")
    return x if x.shape == shape else broadcast_in_dim(x, shape, range(len(shape) - x.rank, len(shape)))


def full(shape: Sequence[Size], value: Any, dtype: Any = None) -> Op:
    """A tensor filled with a number, a `Dim` or a scalar Op."""
    return broadcast_to(value if isinstance(value, Op) else constant(value, dtype), shape)


def iota(shape: Sequence[Size], axis: int = 0, dtype: Any = np.int64) -> Op:
    """Each element is its index along `axis`."""
    type_ = Type(as_shape(shape), element_type(dtype))
    if not -type_.rank <= axis < type_.rank:
        reject("iota", [type_], f"it has no axis {axis}")
    if type_.is_dynamic:
        return emit("dynamic_iota", [from_sizes(type_.shape)], type_, iota_dimension=axis % type_.rank)
    return emit("iota", (), type_, iota_dimension=axis % type_.rank)


def transpose(x: Op, permutation: Sequence[int] | None = None) -> Op:
    """Axis `i` of the result is axis `permutation[i]` of `x`. The default reverses the axes."""
    order = normalize_axes("transpose", x, range(x.rank)[::-1] if permutation is None else permutation)
    if len(order) != x.rank:
        reject("transpose", [x], f"{order} does not name every axis")
    if order == sorted(order):
        return x
    return emit("transpose", [x], like(x, [x.shape[axis] for axis in order]), permutation=order)


def move_axis(x: Op, source: int, destination: int) -> Op:
    order = list(range(x.rank))
    (source,), (destination,) = normalize_axes("move_axis", x, source), normalize_axes("move_axis", x, destination)
    order.insert(destination, order.pop(source))
    return transpose(x, order)


def reverse(x: Op, axes: int | Sequence[int]) -> Op:
    flipped = normalize_axes("reverse", x, axes)
    return emit("reverse", [x], x.type, dimensions=flipped) if flipped else x


def concatenate(parts: Sequence[Op], axis: int = 0) -> Op:
    if not parts:
        reject("concatenate", parts, "it needs at least one operand")
    first = parts[0]
    (axis,) = normalize_axes("concatenate", first, axis)
    shape: Shape | None = with_size(first.shape, axis, 0)
    for part in parts:
        fits = shape and part.rank == first.rank and like(part, ()) == like(first, ())
        shape = merge_shapes(shape, with_size(part.shape, axis, 0)) if shape and fits else None
    if shape is None:
        reject("concatenate", parts, f"they may differ only in the size of axis {axis}")
    parts = [part for part in parts if part.shape[axis] != 0] or [first]
    total = sum(part.shape[axis] for part in parts)
    if len(parts) == 1:
        return parts[0]
    return emit("concatenate", parts, like(first, with_size(shape, axis, total)), dimension=axis)


def stack(parts: Sequence[Op], axis: int = 0) -> Op:
    return concatenate([expand_dims(part, axis) for part in parts], axis)


def pad(x: Op, value: Any, low: Sequence[Size], high: Sequence[Size], interior: Sequence[Size] | None = None) -> Op:
    """Adds `value` before, after and between the elements of each axis. A negative edge cuts elements off."""
    interior = [0] * x.rank if interior is None else interior
    if not len(low) == len(high) == len(interior) == x.rank:
        reject("pad", [x], "it needs one amount for each axis")
    if all(amount == 0 for amount in (*low, *high, *interior)):
        return x
    shape = [
        before + size + after + (dims.maximum(size - 1, 0) * between if between != 0 else 0)
        for size, before, after, between in zip(x.shape, low, high, interior, strict=True)
    ]
    if any(not isinstance(size, Dim) and size < 0 for size in (*shape, *interior)):
        reject("pad", [x], f"the amounts {list(low)}, {list(high)} and {list(interior)} leave a negative size")
    operands, type_ = [x, scalar_for("pad", x, value)], like(x, as_shape(shape))
    if not dims.is_static((*low, *high, *interior)):
        return emit("dynamic_pad", [*operands, *map(from_sizes, (low, high, interior))], type_)
    return emit("pad", operands, type_, edge_padding_low=low, edge_padding_high=high, interior_padding=interior)


def slice(x: Op, starts: Sequence[Size], limits: Sequence[Size], strides: Sequence[Size] | None = None) -> Op:
    """StableHLO's slice: `0 <= start <= limit <= size` and a positive stride on each axis."""
    strides = [1] * x.rank if strides is None else strides
    if not len(starts) == len(limits) == len(strides) == x.rank:
        reject("slice", [x], "it needs one start, limit and stride for each axis")
    ranges = list(zip(x.shape, starts, limits, strides, strict=True))
    if all((start, limit, stride) == (0, size, 1) for size, start, limit, stride in ranges):
        return x
    gaps = [gap for size, start, limit, stride in ranges for gap in (start, limit - start, size - limit, stride - 1)]
    if any(not isinstance(gap, Dim) and gap < 0 for gap in gaps):
        reject("slice", [x], f"{list(starts)} to {list(limits)} by {list(strides)} is out of range")
    type_ = like(x, as_shape(dims.ceildiv(limit - start, stride) for _, start, limit, stride in ranges))
    if x.type.is_dynamic or not dims.is_static((*starts, *limits, *strides)):
        return emit("real_dynamic_slice", [x, *map(from_sizes, (starts, limits, strides))], type_)
    return emit("slice", [x], type_, start_indices=starts, limit_indices=limits, strides=strides)


def slice_axis(x: Op, axis: int, start: Size, limit: Size, stride: Size = 1) -> Op:
    """`slice` along one axis."""
    (axis,) = normalize_axes("slice", x, axis)
    zeros, ones = (0,) * x.rank, (1,) * x.rank
    return slice(x, with_size(zeros, axis, start), with_size(x.shape, axis, limit), with_size(ones, axis, stride))


def subscript(x: Op, index: Any) -> Op:
    """`x[index]`, with NumPy's basic indexing: integers, slices, None and `...`. A `Dim` must be within range."""
    items = list(index) if isinstance(index, tuple) else [index]
    if any(not isinstance(i, int | np.integer | Dim | builtins.slice | None) and i is not ... for i in items):
        reject("subscript", [x], "it takes integers, slices, None and ...; use take for tensors of indices")
    unnamed = x.rank - sum(item is not None and item is not ... for item in items)
    if unnamed < 0 or items.count(...) > 1:
        reject("subscript", [x], f"{index} has too many entries")
    place = items.index(...) if ... in items else len(items)
    items[place : place + 1] = [builtins.slice(None)] * unnamed
    shape: list[Size] = []
    axes = iter(range(x.rank))
    for item in items:
        if item is None:
            shape.append(1)
        elif isinstance(item, builtins.slice):
            x = _python_slice(x, axis := next(axes), item)
            shape.append(x.shape[axis])
        else:
            axis = next(axes)
            start = item if isinstance(item, Dim) or item >= 0 else x.shape[axis] + int(item)
            x = slice_axis(x, axis, start, start + 1)
    return reshape(x, shape)


def _python_slice(x: Op, axis: int, item: builtins.slice) -> Op:
    size, step = x.shape[axis], 1 if item.step is None else item.step
    ends: tuple[Any, ...] = item.start, item.stop
    if step < 0:
        x, ends = reverse(x, axis), tuple(e if e is None else size - 1 - e if isinstance(e, Dim) else ~e for e in ends)

    def clamped(end: Size | None, default: Size) -> Size:
        if end is None or isinstance(end, Dim):
            return default if end is None else end
        return dims.minimum(end, size) if end >= 0 else dims.maximum(size + end, 0)

    start, limit = clamped(ends[0], 0), clamped(ends[1], size)
    return slice_axis(x, axis, start, limit if None in ends else dims.maximum(start, limit), abs(step))
