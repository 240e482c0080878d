"""Ops that rearrange elements.

Transposes sink: an op whose operand is transposed works on the original, and its result is transposed instead. So a
convolution's change of layout travels down to the next one, and the two cancel.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from operator import mul

import numpy as np

from converter.errors import UnsupportedOpError
from converter.export.tflite.graph import BOOL, INT32, SMALL_BYTES, Shape, Tensor, constant, emit, integers, moved
from converter.runtime.rewrites.transposes import inverse

MOST_AXES = 4
"""Every kernel takes this many."""
_MOST_TRANSPOSED_AXES, _MOST_BROADCAST_AXES = 6, 8


def picked(items: Sequence[int], order: Sequence[int]) -> Shape:
    return tuple(items[axis] for axis in order)


def replaced(items: Sequence[int], axis: int, item: int) -> Shape:
    return (*items[:axis], item, *items[axis + 1 :])


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if x.read:
        return moved(x, shape, ("reshape", shape), lambda array: array.reshape(shape))
    source, order = untransposed(x)
    if (op := x.made_by("RESHAPE")) or (source is not x and _keeps_order(source.shape, order)):
        return reshape(op.inputs[0] if op and op.inputs[0] else source, shape)
    if source is not x and len(shape) <= _MOST_TRANSPOSED_AXES and (moves := _order_after(source.shape, order, shape)):
        return transpose(reshape(source, picked(shape, inverse(moves))), moves)
    return emit("RESHAPE", reshape_operands(x, shape), shape)


def _runs(shape: Shape, order: Shape) -> list[list[int]]:
    """The axes that a transpose moves together. Those of size 1 do not count."""
    runs: list[list[int]] = []
    for axis in (axis for axis in order if shape[axis] != 1):
        if runs and runs[-1][-1] < axis and math.prod(shape[runs[-1][-1] + 1 : axis]) == 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _order_after(source: Shape, order: Shape, shape: Shape) -> Shape | None:
    """The transpose that can follow a reshape to `shape` instead of preceding it, if that joins no two runs."""
    runs = _runs(source, order)
    ends = list(accumulate((math.prod(picked(source, run)) for run in runs), mul))
    if not {*ends} <= {*(covered := list(accumulate(shape, mul)))}:
        return None
    # A leading axis of size 1, which is usually the batch, stays in front.
    starts = [runs[bisect_left(ends, count)][0] if count > 1 else -1 for count in covered]
    return inverse(sorted(range(len(shape)), key=starts.__getitem__))


def reshape_operands(x: Tensor | None, shape: Shape) -> list[Tensor | None]:
    """A tensor without elements does not count as a constant, and without a shape the result is a scalar."""
    return [x, integers(shape)] if shape else [x]


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    x, earlier = untransposed(x)
    order = picked(earlier, order)
    if order == tuple(range(x.rank)):
        return x
    if x.read:
        return moved(x, picked(x.shape, order), ("transpose", order), lambda array: array.transpose(order))
    if x.rank <= _MOST_TRANSPOSED_AXES:
        return emit("TRANSPOSE", [x, integers(order)], picked(x.shape, order))
    if len(runs := _runs(x.shape, order)) > _MOST_TRANSPOSED_AXES:
        raise UnsupportedOpError(f"LiteRT transposes at most {_MOST_TRANSPOSED_AXES} axes")
    joined = reshape(x, [math.prod(picked(x.shape, run)) for run in sorted(runs)])
    return reshape(transpose(joined, [sorted(runs).index(run) for run in runs]), picked(x.shape, order))


def untransposed(x: Tensor) -> tuple[Tensor, Shape]:
    """A tensor, and the permutation that makes `x` of it."""
    if (op := x.made_by("TRANSPOSE")) and (source := op.inputs[0]) and (order := op.inputs[1]) and order.read:
        return source, tuple(order.read().tolist())
    return x, tuple(range(x.rank))


def in_one_layout(xs: Sequence[Tensor]) -> tuple[list[Tensor], Shape]:
    """As `untransposed`, for tensors of one rank. It adds no more transposes than it removes."""
    size = max(x.size for x in xs)
    orders = [untransposed(x)[1] for x in xs if not x.read and x.size == size] or [untransposed(xs[0])[1]]
    order = max(orders, key=orders.count)
    return [transpose(x, inverse(order)) for x in xs], order


def is_reshape(x: Tensor) -> bool:
    """Whether the transpose that makes `x` moves only axes of size 1."""
    source, order = untransposed(x)
    return _keeps_order(source.shape, order)


def _keeps_order(shape: Shape, order: Shape) -> bool:
    return (axes := [axis for axis in order if shape[axis] != 1]) == sorted(axes)


def broadcast(x: Tensor, shape: Sequence[int]) -> Tensor:
    """`x` has the rank of `shape`, or is a scalar."""
    x, shape = reshape(x, x.shape or [1] * len(shape)), tuple(shape)
    if x.shape == shape:
        return x
    if x.read and math.prod(shape) * x.dtype.itemsize <= SMALL_BYTES:
        return constant(np.broadcast_to(x.read(), shape))
    if len(shape) > _MOST_BROADCAST_AXES:
        raise UnsupportedOpError(f"LiteRT broadcasts at most {_MOST_BROADCAST_AXES} axes")
    x, order = untransposed(x)
    wanted = picked(shape, inverse(order))
    return transpose(emit("BROADCAST_TO", [x, integers(wanted)], wanted), order)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [x for x in parts if x.size] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if all(x.read for x in parts):
        return constant(np.concatenate([x.read() for x in parts if x.read], axis))
    parts, order = in_one_layout(parts)
    shape = replaced(parts[0].shape, order[axis], sum(x.shape[order[axis]] for x in parts))
    return transpose(emit("CONCATENATION", parts, shape, axis=order[axis]), order)


def part(x: Tensor, starts: Sequence[int], limits: Sequence[int], strides: Sequence[int]) -> Tensor:
    shape = tuple(len(range(*window)) for window in zip(starts, limits, strides, strict=True))
    if shape == x.shape:
        return x
    if x.read:
        window = tuple(map(slice, starts, limits, strides))
        return moved(x, shape, ("part", *starts, *limits, *strides), lambda array: array[window])
    if x.rank > MOST_AXES:
        for axis, (start, limit, stride) in enumerate(zip(starts, limits, strides, strict=True)):
            x = _along(x, axis, partial(part_of_axis, axis=1, start=start, limit=limit, stride=stride))
        return x
    x, order = untransposed(x)
    starts, limits, strides, shape = (picked(each, inverse(order)) for each in (starts, limits, strides, shape))
    if set(strides) == {1}:
        return transpose(emit("SLICE", [x, integers(starts), integers(shape)], shape), order)
    return transpose(emit("STRIDED_SLICE", [x, *map(integers, (starts, limits, strides))], shape), order)


def part_of_axis(x: Tensor, axis: int, start: int, limit: int, stride: int = 1) -> Tensor:
    zeros, ones = [0] * x.rank, [1] * x.rank
    return part(x, replaced(zeros, axis, start), replaced(x.shape, axis, limit), replaced(ones, axis, stride))


def pad(x: Tensor, fill: Tensor, low: Sequence[int], high: Sequence[int], *, sinks: bool = True) -> Tensor:
    """A negative amount cuts. Without `sinks`, it comes after a transpose."""
    shape = tuple(map(sum, zip(x.shape, low, high, strict=True)))
    starts, limits = [max(-n, 0) for n in low], [size + min(n, 0) for size, n in zip(x.shape, high, strict=True)]
    if any(start >= limit for start, limit in zip(starts, limits, strict=True)):
        return broadcast(fill, shape)
    x, amounts = part(x, starts, limits, [1] * x.rank), np.maximum([low, high], 0).T
    if x.shape == shape:
        return x
    if x.rank > MOST_AXES:
        for axis, (before, after) in enumerate(amounts.tolist()):
            x = _along(x, axis, partial(pad, fill=fill, low=[0, before, 0], high=[0, after, 0]))
        return x
    if x.dtype == BOOL:
        wide, wide_fill = (emit("CAST", [each], each.shape, INT32) for each in (x, fill))
        return emit("CAST", [pad(wide, wide_fill, *amounts.T.tolist())], shape, BOOL)
    x, order = untransposed(x) if sinks else (x, tuple(range(x.rank)))
    inputs, shape = [x, integers(amounts[list(inverse(order))])], picked(shape, inverse(order))
    is_zero = fill.read is not None and not any(fill.read().tobytes())
    return transpose(emit("PAD", inputs, shape) if is_zero else emit("PADV2", [*inputs, fill], shape), order)


def dilate(x: Tensor, fill: Tensor, gaps: Sequence[int]) -> Tensor:
    """Puts `fill` between the elements."""

    def spread(rows: Tensor, gap: int) -> Tensor:
        outer, length, inner = rows.shape
        padded = pad(reshape(rows, [outer, length, 1, inner]), fill, [0] * 4, [0, 0, gap, 0])
        return part_of_axis(reshape(padded, [outer, length * (gap + 1), inner]), 1, 0, length * (gap + 1) - gap)

    for axis, gap in enumerate(gaps):
        x = _along(x, axis, partial(spread, gap=gap)) if gap and x.size else x
    return x


def reverse(x: Tensor, axes: Sequence[int]) -> Tensor:
    if x.read:
        return moved(x, x.shape, ("reverse", *axes), partial(np.flip, axis=tuple(axes)))
    for axis in axes:
        x = emit("REVERSE_V2", [x, integers([axis])], x.shape)
    return x


def _along(x: Tensor, axis: int, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Changes the middle axis of a view with three."""
    changed = change(reshape(x, [math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])]))
    return reshape(changed, replaced(x.shape, axis, changed.shape[1]))
