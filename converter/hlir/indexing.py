"""Ops whose indices are tensors. Reads clamp an index that is out of range, and `scatter` skips it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from converter import dims
from converter.dims import Shape, Size
from converter.hlir.builder import emit, emit_many, region, reject
from converter.hlir.dimension_numbers import GatherDimensionNumbers, ScatterDimensionNumbers, structure
from converter.hlir.elementwise import clamp, convert
from converter.hlir.op import Op
from converter.hlir.shapes import full, iota, like, normalize_axes, stack, with_size
from converter.hlir.sizes import constant, from_sizes
from converter.hlir.types import Type, as_shape, kind_of, merge_shapes

Combine = Callable[[Op, Op], Op]


def _batch_shape(name: str, x: Op, indices: Op, vector_axis: int, indexed: Sequence[int]) -> Shape:
    """The shape of `indices` without the axis that holds each index's components."""
    normalize_axes(name, x, indexed)
    components = indices.shape[vector_axis : vector_axis + 1] or (1,)
    is_integer = kind_of(indices.dtype) in ("int", "uint")
    if not is_integer or not 0 <= vector_axis <= indices.rank or merge_shapes(components, (len(indexed),)) is None:
        reject(name, [x, indices], f"the indices must be integers, with {len(indexed)} along axis {vector_axis}")
    return indices.shape[:vector_axis] + indices.shape[vector_axis + 1 :]


def _exceeds(sizes: Sequence[Size], limits: Sequence[Size]) -> bool:
    return len(sizes) != len(limits) or any(dims.bounds(b - a)[1] < 0 for a, b in zip(sizes, limits, strict=True))


def gather(x: Op, indices: Op, numbers: GatherDimensionNumbers, slice_sizes: Sequence[Size]) -> Op:
    batch = _batch_shape("gather", x, indices, numbers.index_vector_dim, numbers.start_index_map)
    collapsed = normalize_axes("gather", x, numbers.collapsed_slice_dims)
    window = [size for axis, size in enumerate(as_shape(slice_sizes)) if axis not in collapsed]
    rank = len(batch) + len(window)
    offsets = normalize_axes("gather", x, numbers.offset_dims, rank)
    if len(offsets) != len(window) or len(slice_sizes) != x.rank:
        reject("gather", [x, indices], f"slices of {list(slice_sizes)} do not fit {numbers}")
    sizes = iter(batch), iter(window)
    type_ = like(x, [next(sizes[axis in offsets]) for axis in range(rank)])
    # Of an empty tensor there is nothing to read, so a dynamic size of the result must be zero.
    if 0 in type_.shape or (0 in x.shape and type_.is_dynamic):
        return full(type_.shape, 0, x.dtype)
    if _exceeds(slice_sizes, [1 if axis in collapsed else size for axis, size in enumerate(x.shape)]) or 0 in x.shape:
        reject("gather", [x, indices], f"slices of {list(slice_sizes)} are too large")
    attribute = structure("gather", numbers)
    if dims.is_static(slice_sizes):
        return emit("gather", [x, indices], type_, dimension_numbers=attribute, slice_sizes=slice_sizes)
    return emit("dynamic_gather", [x, indices, from_sizes(slice_sizes)], type_, dimension_numbers=attribute)


def scatter(x: Op, indices: Op, updates: Op, numbers: ScatterDimensionNumbers, combine: Combine | None = None) -> Op:
    """Writes `combine(old, update)`, or else the update."""
    operands = [x, indices, updates]
    batch = _batch_shape("scatter", x, indices, numbers.index_vector_dim, numbers.scatter_dims_to_operand_dims)
    window_axes = normalize_axes("scatter", updates, numbers.update_window_dims)
    inserted = normalize_axes("scatter", x, numbers.inserted_window_dims)
    limits = [size for axis, size in enumerate(x.shape) if axis not in inserted]
    rest = tuple(size for axis, size in enumerate(updates.shape) if axis not in window_axes)
    too_large = _exceeds([updates.shape[axis] for axis in window_axes], limits)
    if too_large or merge_shapes(batch, rest) is None or x.dtype != updates.dtype:
        reject("scatter", operands, f"the updates do not fit {numbers}")
    if 0 in updates.shape:
        return x
    body = region([Type((), x.dtype)] * 2, combine or (lambda _, update: update))
    return emit_many("scatter", operands, [x.type], [body], scatter_dimension_numbers=structure("scatter", numbers))[0]


def take(x: Op, indices: Op, axis: int = 0) -> Op:
    """NumPy's `take`, for indices that are not negative."""
    (axis,) = normalize_axes("take", x, axis)
    offsets = [*range(axis), *range(axis + indices.rank, x.rank - 1 + indices.rank)]
    numbers = GatherDimensionNumbers(offsets, [axis], [axis], indices.rank)
    return gather(x, indices, numbers, with_size(x.shape, axis, dims.minimum(x.shape[axis], 1)))


def gather_nd(x: Op, indices: Op) -> Op:
    """The last axis of `indices` holds positions in the first axes of `x`."""
    depth = _depth("gather_nd", x, indices)
    offsets = range(indices.rank - 1, indices.rank - 1 + x.rank - depth)
    sizes = [dims.minimum(size, 1) if axis < depth else size for axis, size in enumerate(x.shape)]
    return gather(x, indices, GatherDimensionNumbers(offsets, range(depth), range(depth), indices.rank - 1), sizes)


def scatter_nd(x: Op, indices: Op, updates: Op, combine: Combine | None = None) -> Op:
    """Writes where `gather_nd` reads."""
    indexed, window = range(_depth("scatter_nd", x, indices)), range(indices.rank - 1, updates.rank)
    return scatter(x, indices, updates, ScatterDimensionNumbers(window, indexed, indexed, indices.rank - 1), combine)


def _depth(name: str, x: Op, indices: Op) -> int:
    depth = indices.shape[-1] if indices.rank else None
    if not isinstance(depth, int) or depth > x.rank:
        reject(name, [x, indices], f"the last axis of the indices must have a static size of at most {x.rank}")
    return depth


def take_along_axis(x: Op, indices: Op, axis: int) -> Op:
    """The result has the shape of `indices`, which replace the position along `axis`."""
    return gather_nd(x, _positions("take_along_axis", x, indices, axis))


def put_along_axis(x: Op, indices: Op, updates: Op, axis: int, combine: Combine | None = None) -> Op:
    """Writes where `take_along_axis` reads."""
    return scatter_nd(x, _positions("put_along_axis", x, indices, axis), updates, combine)


def _positions(name: str, x: Op, indices: Op, axis: int) -> Op:
    (axis,) = normalize_axes(name, x, axis)
    if indices.rank != x.rank or _exceeds(with_size(indices.shape, axis, 0), x.shape):
        reject(name, [x, indices], f"off axis {axis}, the indices must be no larger than the tensor")
    return stack([indices if a == axis else iota(indices.shape, a, indices.dtype) for a in range(x.rank)], -1)


def _starts(name: str, x: Op, starts: Sequence[Any], sizes: Sequence[Size]) -> list[Op]:
    ops = [start if isinstance(start, Op) else constant(start) for start in starts]
    if len(ops) != x.rank or any(op.rank or kind_of(op.dtype) not in ("int", "uint") for op in ops):
        reject(name, [x, *ops], "it needs one integer scalar for each axis")
    if _exceeds(sizes, x.shape):
        reject(name, [x], f"a part of {list(sizes)} does not fit")
    return [convert(op, np.int64) for op in ops]


def dynamic_slice(x: Op, starts: Sequence[Any], sizes: Sequence[Size]) -> Op:
    """The part of these sizes at `starts` (scalar Ops or sizes), which are clamped so that it fits."""
    ops, type_ = _starts("dynamic_slice", x, starts, sizes), like(x, as_shape(sizes))
    if not type_.is_dynamic:
        return emit("dynamic_slice", [x, *ops], type_, slice_sizes=type_.shape)
    first = clamp(stack(ops), 0, from_sizes([size - part for size, part in zip(x.shape, sizes, strict=True)]))
    # Shape refinement knows this one form of limit.
    return emit("real_dynamic_slice", [x, first, first + from_sizes(sizes), constant([1] * x.rank)], type_)


def dynamic_update_slice(x: Op, update: Op, starts: Sequence[Any]) -> Op:
    """Writes where `dynamic_slice` reads."""
    if update.dtype != x.dtype:
        reject("dynamic_update_slice", [x, update], "the element types differ; convert one")
    return emit("dynamic_update_slice", [x, update, *_starts("dynamic_update_slice", x, starts, update.shape)], x.type)
