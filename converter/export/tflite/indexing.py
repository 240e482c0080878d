"""Ops whose indices are tensors. LiteRT fails on one that is out of range, so each is clamped or set aside first."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from converter.errors import UnsupportedOpError
from converter.export.tflite.arithmetic import (
    COMBINERS,
    add,
    and_,
    cast,
    clamp,
    compare,
    is_nan,
    maximum,
    multiply,
    select,
)
from converter.export.tflite.graph import BOOL, FLOAT32, INT32, INT64, Shape, Tensor, constant, emit, integers
from converter.export.tflite.moves import concatenate, part_of_axis, picked, reshape, transpose
from converter.runtime.rewrites.transposes import inverse

_SEGMENTS = {"add": "SUM", "multiply": "PROD", "maximum": "MAX", "minimum": "MIN", "or": "MAX", "and": "MIN"}


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if x.read and indices.read and math.prod(shape) <= x.size:
        return constant(np.take(x.read(), indices.read(), axis))
    return emit("GATHER", [x, indices], shape, axis=axis)


def gather(shape: Shape, x: Tensor, indices: Tensor, *, dimension_numbers: Any, slice_sizes: Shape, **_: Any) -> Tensor:
    indexed, offsets = dimension_numbers.start_index_map, dimension_numbers.offset_dims
    others = [axis for axis in range(x.rank) if axis not in indexed]
    if sorted(indexed) != dimension_numbers.collapsed_slice_dims or picked(slice_sizes, others) != picked(
        x.shape, others
    ):
        raise UnsupportedOpError("LiteRT gathers only whole slices")
    batch, parts = _components(indices, dimension_numbers.index_vector_dim)
    places = [clamp(each, 0, x.shape[axis] - 1) for each, axis in zip(parts, indexed, strict=True)]
    if len(indexed) == 1:
        y, before = take(x, places[0], indexed[0]), indexed[0]
    else:
        flat = _flat_places(places, picked(x.shape, indexed), batch)
        y, before = take(_with_rows(x, indexed, others), flat, 0), 0
    batch_axes = [axis for axis in range(len(shape)) if axis not in offsets]
    return transpose(y, inverse([*offsets[:before], *batch_axes, *offsets[before:]]))


def scatter(x: Tensor, indices: Tensor, updates: Tensor, combiner: str, numbers: Any) -> Tensor:
    indexed, windows = numbers.scattered_dims_to_operand_dims, numbers.update_window_dims
    others = [axis for axis in range(x.rank) if axis not in indexed]
    if sorted(indexed) != numbers.inserted_window_dims or picked(updates.shape, windows) != picked(x.shape, others):
        raise UnsupportedOpError("LiteRT scatters only whole slices")
    (batch, parts), sizes = _components(indices, numbers.index_vector_dim), picked(x.shape, indexed)
    tests = [and_(compare(each, "GE", 0), compare(each, "LT", size)) for each, size in zip(parts, sizes, strict=True)]
    # The kernels skip a negative row.
    places = select(reduce(and_, tests, constant(True)), _flat_places(parts, sizes, batch), -1)
    places, rows = reshape(cast(places, INT32), [math.prod(batch)]), _with_rows(x, indexed, others)
    updates = _with_rows(updates, [axis for axis in range(updates.rank) if axis not in windows], windows)

    def by_row(name: str, values: Tensor) -> Tensor:
        shape = rows.shape[:1] + values.shape[1:]
        return emit(f"UNSORTED_SEGMENT_{name}", [values, places, integers(shape[0])], shape)

    last = by_row("MAX", integers(range(places.size)))
    if combiner == "replace":
        written = take(updates, maximum(last, 0), 0)
    elif x.dtype == INT64:
        raise UnsupportedOpError("LiteRT cannot combine the int64 updates of a scatter")
    else:
        combined = by_row(_SEGMENTS[combiner], cast(updates, INT32) if x.dtype == BOOL else updates)
        if x.dtype == FLOAT32 and combiner in ("maximum", "minimum"):
            # These kernels start from the largest float, and pass over NaN.
            identity = -math.inf if combiner == "maximum" else math.inf
            tests = [compare(updates, "NE", identity), is_nan(updates)]
            has_other, has_nan = (compare(by_row("MAX", cast(test, INT32)), "GT", 0) for test in tests)
            combined = select(has_nan, math.nan, select(has_other, combined, identity))
        written = COMBINERS[combiner](rows, cast(combined, x.dtype))
    is_written = reshape(compare(last, "GE", 0), [last.size] + [1] * len(others))
    order = [*indexed, *others]
    return transpose(reshape(select(is_written, written, rows), picked(x.shape, order)), inverse(order))


def dynamic_slice(shape: Shape, x: Tensor, *starts: Tensor, slice_sizes: Shape) -> Tensor:
    """By gathers, since LiteRT would give a slice with such a start a dynamic shape."""
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        first = clamp(start, 0, x.shape[axis] - size)
        if first.read:
            x = part_of_axis(x, axis, first.number, first.number + size)
        elif size != x.shape[axis]:
            x = take(x, add(first, constant(range(size), first.dtype)), axis)
    return x


def dynamic_update_slice(shape: Shape, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    if update.shape == shape or not update.size:
        return update if update.size else x
    limits = (size - part for size, part in zip(shape, update.shape, strict=True))
    firsts = [reshape(cast(clamp(start, 0, limit), INT32), [1]) for start, limit in zip(starts, limits, strict=True)]
    return emit("DYNAMIC_UPDATE_SLICE", [x, update, concatenate(firsts, 0)], shape)


def _components(indices: Tensor, axis: int) -> tuple[Shape, list[Tensor]]:
    if axis == indices.rank:
        return indices.shape, [indices]
    batch = indices.shape[:axis] + indices.shape[axis + 1 :]
    return batch, [reshape(part_of_axis(indices, axis, n, n + 1), batch) for n in range(indices.shape[axis])]


def _flat_places(parts: Sequence[Tensor], sizes: Shape, batch: Shape) -> Tensor:
    flat = parts[0] if parts else constant(np.zeros(batch), INT32)
    for each, size in zip(parts[1:], sizes[1:], strict=True):
        flat = add(multiply(flat, size), each)
    return flat


def _with_rows(x: Tensor, joined: Sequence[int], others: Sequence[int]) -> Tensor:
    return reshape(transpose(x, [*joined, *others]), [math.prod(picked(x.shape, joined)), *picked(x.shape, others)])
