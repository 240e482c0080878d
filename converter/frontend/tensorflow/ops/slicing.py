"""Slice and StridedSlice."""

import numpy as np

from converter.dims import Size, bounds
from converter.errors import InvalidProgramError
from converter.frontend.tensorflow.moves import narrow, unsqueeze
from converter.frontend.tensorflow.operands import Entry, entries, scalar, static, vector
from converter.frontend.tensorflow.registry import imports
from converter.graph import Value, op

_INT64 = np.iinfo(np.int64)


@imports("Slice")
def slice_(x: Value, begin: Value, size: Value) -> Value:
    for axis, (total, start, length) in enumerate(zip(x.known_shape, entries(begin), entries(size), strict=True)):
        if length == -1:
            length = total - start
        elif isinstance(length, Value) or bounds(length)[0] < 0:
            length = op.Where(op.Equal(scalar(length), -1), scalar(total - start), scalar(length))
            length = entries(length)[0]
        x = narrow(x, axis, start, length)
    return x


@imports("StridedSlice")
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """Bit `i` of each mask describes item `i` of the subscript. An ellipsis outranks a new axis, and that a shrink."""
    shape = x.known_shape
    items = list(zip(entries(begin), entries(end), static(strides.elements, "strides"), strict=True))
    indexed = sum(not (ellipsis_mask | new_axis_mask) >> item & 1 for item in range(len(items)))
    if indexed > len(shape):
        raise InvalidProgramError(f"it indexes {indexed} axes of a tensor that has {len(shape)}")
    ranges: list[tuple[Entry, Entry, int, int]] = []
    picked: dict[int, Entry] = {}
    new_axes: list[int] = []
    axis = 0
    for item, (start, stop, step) in enumerate(items):
        if ellipsis_mask >> item & 1:
            axis += len(shape) - indexed
        elif new_axis_mask >> item & 1:
            new_axes.append(axis - len(picked) + len(new_axes))
        else:
            if shrink_axis_mask >> item & 1:
                picked[axis] = start
            elif not (begin_mask & end_mask) >> item & 1 or step != 1:
                first, last = None if begin_mask >> item & 1 else start, None if end_mask >> item & 1 else stop
                ranges.append((*_limits(first, last, step, shape[axis]), axis, step))
            axis += 1
    if ranges:
        x = op.Slice(x, *map(vector, zip(*ranges, strict=True)))
    for axis, index in reversed(picked.items()):
        x = op.Gather(x, scalar(index), axis=axis)
    return unsqueeze(x, *new_axes)


def _limits(start: Entry | None, stop: Entry | None, step: int, size: Size) -> tuple[Entry, Entry]:
    if step == 0:
        raise InvalidProgramError("a stride is zero")
    if step > 0:
        return 0 if start is None else start, _INT64.max if stop is None else stop
    stop = _INT64.min if stop is None else stop
    if start is None:
        return -1, stop
    # Going backwards from before the first element gives nothing, where ONNX would give that element.
    if isinstance(start, int) and start >= 0:
        return start, stop
    return start, entries(op.Where(scalar(start) < scalar(-size), scalar(0), scalar(stop)))[0]
