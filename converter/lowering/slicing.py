"""Slice and Pad."""

import numpy as np

from converter import dims, hlir
from converter.dims import Dim, Size
from converter.errors import InvalidProgramError
from converter.hlir import Op, select
from converter.lowering.registry import Ints, Sizes, lowers, require_static_length

# Exporters write the largest int32 or int64 for "to the end". XLA's dimensions are 32-bit.
_BEYOND = 2**31 - 1


@lowers("Slice")
def slice_(x: Op, starts: Op, ends: Op, axes: Ints | None = None, steps: Op | None = None) -> Op:
    require_static_length(starts, "starts")
    count = int(starts.type.size)  # type: ignore[arg-type]
    if count > x.rank:
        raise InvalidProgramError(f"it has {count:,} starts for {x.type}")
    bounds = [op.reshape([count]) for op in (starts, ends, hlir.constant([1] * count) if steps is None else steps)]
    known = [op.elements for op in bounds]
    for index, axis in enumerate(axes or range(count)):
        start, end, step = (None if elements is None else elements[index] for elements in known)
        if step == 0:
            raise InvalidProgramError("a step is zero")
        if start is not None and end is not None and isinstance(step, int):
            x = _slice_by_sizes(x, axis, start, end, step)
        else:
            x = _slice_by_data(x, axis, *(op[index].astype(np.int64) for op in bounds), is_dense=step == 1)
    return x


def _beyond(length: Size) -> int:
    """An index or a step of this size leaves the axis."""
    return _BEYOND if isinstance(length, Dim) else max(_BEYOND, length + 1)


def _position(index: Size, length: Size, low: Size, high: Size) -> Size:
    """An index that may count from the end, as a position within the inclusive limits."""
    if not isinstance(index, Dim) and abs(index) >= _beyond(length):
        return high if index > 0 else low
    is_negative = dims.minimum(dims.maximum(-index, 0), 1)
    return dims.minimum(dims.maximum(index + length * is_negative, low), high)


def _slice_by_sizes(x: Op, axis: int, start: Size, end: Size, step: int) -> Op:
    length = x.shape[axis]
    if step > 0:
        start, end = _position(start, length, 0, length), _position(end, length, 0, length)
    else:
        x, last = hlir.reverse(x, axis), length - 1
        start, end = (
            last - _position(start, length, dims.minimum(0, last), last),
            last - _position(end, length, -1, last),
        )
    return hlir.slice_axis(x, axis, start, dims.maximum(start, end), min(abs(step), _beyond(length)))


def _slice_by_data(x: Op, axis: int, start: Op, end: Op, step: Op, *, is_dense: bool) -> Op:
    """Only the number of elements becomes a size, so one compiled stage serves every start."""
    length, backwards = hlir.from_sizes(x.shape[axis]), (step < 0).astype(np.int64)
    start, end = (select(index < 0, index + length, index) for index in (start, end))
    start, end = hlir.clamp(start, 0, length - backwards), hlir.clamp(end, -backwards, length - backwards)
    step = hlir.clamp(step, -_BEYOND, _BEYOND)
    count = hlir.to_size(hlir.maximum(-((start - end) // step), 0))
    if is_dense:
        corner = [start if other == axis % x.rank else 0 for other in range(x.rank)]
        return hlir.dynamic_slice(x, corner, hlir.with_size(x.shape, axis, count))
    return hlir.take(x, hlir.iota([count]) * step + start, axis)


@lowers("Pad")
def pad(x: Op, pads: Sizes, value: Op | None = None, axes: Ints | None = None, *, mode: str) -> Op:
    axes = list(range(x.rank)) if axes is None else axes
    if len(pads) != 2 * len(axes):
        raise InvalidProgramError(f"it has {len(pads)} pads for {len(axes)} axes")
    low: list[Size] = [0] * x.rank
    high: list[Size] = [0] * x.rank
    for index, axis in enumerate(axes):
        low[axis], high[axis] = pads[index], pads[index + len(axes)]
    if mode == "constant":
        return hlir.pad(x, 0 if value is None or value.type.size == 0 else value.reshape(()), low, high)
    x = hlir.pad(x, 0, *([dims.minimum(amount, 0) for amount in side] for side in (low, high)))
    for axis in range(x.rank):
        x = _extend(x, axis, dims.maximum(low[axis], 0), dims.maximum(high[axis], 0), mode)
    return x


def _extend(x: Op, axis: int, before: Size, after: Size, mode: str) -> Op:
    length = x.shape[axis]

    def border(first: Size, count: Size) -> Op:
        position = hlir.iota([count]) + first
        if mode == "wrap":
            position = position % dims.maximum(length, 1)
        elif mode == "reflect":
            period = dims.maximum(2 * length - 2, 1)
            position = hlir.minimum(position % period, -position % period)
        elif mode != "edge":
            raise InvalidProgramError(f"mode must be 'constant', 'reflect', 'edge' or 'wrap', not {mode!r}")
        return hlir.take(x, hlir.clamp(position, 0, length - 1), axis)

    return x if before == after == 0 else hlir.concatenate([border(-before, before), x, border(length, after)], axis)
