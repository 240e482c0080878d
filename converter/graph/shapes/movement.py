"""Shapes of the ops that make, move or select elements."""

import math
from functools import reduce

import numpy as np

from converter import dims
from converter.dims import Dim, Shape, Size
from converter.graph.ir import Value
from converter.graph.schemas import is_float
from converter.graph.shapes.rules import axes_of, axis_of, fresh_size, non_negative, same_size, shape_rule, sizes_in

_TO_THE_END = 2**31 - 1
"""Exporters write the largest int32 or int64 for an open end of a slice."""


@shape_rule("Shape")
def shape(x: Value, *, start: int, end: int | None = None) -> Shape:
    return (len(x.known_shape[start:end]),)


@shape_rule("NonZero")
def non_zero(x: Value) -> Shape | None:
    """ONNX gives a scalar no row of indices, but onnxruntime gives it one, as numpy did."""
    return None if x.rank else (1, fresh_size())


@shape_rule("Size")
def size(x: Value) -> Shape:
    return ()


@shape_rule("Reshape")
def reshape(x: Value, target: Value, *, allowzero: int) -> Shape | None:
    source, wanted = x.known_shape, sizes_in(target)
    if wanted is None:
        return None
    result = [source[i] if size == 0 and not allowzero else size for i, size in enumerate(wanted)]
    if -1 in result:
        open_axis = result.index(-1)
        have = list(source)
        given: list[Size] = []
        # Cancelling first keeps the answer right for an empty batch.
        for size in result[:open_axis] + result[open_axis + 1 :]:
            (have.remove if size in have else given.append)(size)
        result[open_axis] = dims.product(have) // dims.product(given)
    before, after = dims.product(source), dims.product(non_negative(result))
    if dims.is_static((before, after)) and before != after:
        raise ValueError(f"{before} elements cannot take the shape {wanted}")
    return tuple(result)


@shape_rule("Flatten")
def flatten(x: Value, *, axis: int) -> Shape:
    source = x.known_shape
    if abs(axis) > len(source):
        raise ValueError(f"axis {axis} is out of range")
    return dims.product(source[:axis]), dims.product(source[axis:])


@shape_rule("Squeeze")
def squeeze(x: Value, axes: Value | None = None) -> list[Shape | None]:
    source = x.known_shape
    if axes is None or axes.shape == (0,):
        undecided = any(isinstance(size, Dim) and dims.bounds(size)[0] <= 1 for size in source)
        return [None if undecided else tuple(size for size in source if size != 1)]
    dropped = axes_of(axes, len(source))
    if dropped is None:
        return [None]
    for axis in dropped:
        same_size(source[axis], 1)
    return [tuple(size for axis, size in enumerate(source) if axis not in dropped)]


@shape_rule("Unsqueeze")
def unsqueeze(x: Value, axes: Value) -> list[Shape | None]:
    if not axes.is_constant:
        return [None]
    result = list(x.known_shape)
    for axis in sorted(axes_of(axes, len(result) + len(axes.elements or ())) or ()):
        result.insert(axis, 1)
    return [tuple(result)]


@shape_rule("Transpose")
def transpose(x: Value, *, perm: tuple[int, ...] | None = None) -> Shape:
    source = x.known_shape
    if perm is not None and sorted(perm) != list(range(len(source))):
        raise ValueError(f"{list(perm)} is no order of {len(source)} dimensions")
    return source[::-1] if perm is None else tuple(source[axis] for axis in perm)


@shape_rule("Concat")
def concat(*parts: Value, axis: int) -> Shape:
    shapes = [part.known_shape for part in parts]
    joined = axis_of(axis, len(shapes[0]))
    # onnxruntime passes over empty parts, whatever their other sizes.
    shapes = [shape for shape in shapes if shape[joined] != 0] or shapes
    if len({len(shape) for shape in shapes}) > 1:
        raise ValueError("its inputs differ in rank")
    columns = enumerate(zip(*shapes, strict=True))
    return tuple(sum(sizes[1:], sizes[0]) if i == joined else reduce(same_size, sizes) for i, sizes in columns)


@shape_rule("Split")
def split(x: Value, lengths: Value | None = None, *, axis: int, outputs: int, num_outputs: int = 0) -> list[Shape]:
    source = x.known_shape
    if num_outputs not in (0, outputs):
        raise ValueError(f"it has {outputs} outputs, but num_outputs is {num_outputs}")
    axis = axis_of(axis, len(source))
    if lengths is None:
        part = dims.ceildiv(source[axis], outputs)
        sizes = [part] * (outputs - 1) + [source[axis] - part * (outputs - 1)]
    else:
        sizes = lengths.elements or [fresh_size() for _ in range(outputs)]
        same_size(source[axis], sum(sizes[1:], sizes[0]))
    return [(*source[:axis], size, *source[axis + 1 :]) for size in non_negative(sizes)]


def slice_range(size: int, start: int, end: int, step: int) -> range:
    """The indices that ONNX's Slice takes. Unlike Python, it clamps a backward start up to 0."""
    start, end = (index + size if index < 0 else index for index in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def _slice_length(size: Size, start: Size, end: Size, step: Size) -> Size:
    if isinstance(step, Dim):
        return fresh_size()
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(slice_range(size, start, end, step))
    if step < 0:
        whole = start == -1 and dims.at_most(end, -_TO_THE_END)
        return dims.ceildiv(size, -step) if whole else fresh_size()

    def position(index: Size) -> Size | None:
        if index in (size, -size):
            return size if index == size else 0
        low, high = dims.bounds(index)
        if low >= 0:
            return size if low >= _TO_THE_END and isinstance(size, Dim) else dims.minimum(index, size)
        return None if high >= 0 else 0 if high <= -_TO_THE_END else dims.maximum(index + size, 0)

    first, last = position(start), position(end)
    if first is None or last is None:
        return fresh_size()
    if last == size and first != 0 and dims.at_most(start, -1):
        return dims.ceildiv(dims.minimum(-start, size), step)
    return dims.ceildiv(last - first if dims.at_most(first, last) else dims.maximum(last - first, 0), step)


@shape_rule("Slice")
def slice_(x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None) -> Shape:
    result, count = list(x.known_shape), dims.product(starts.known_shape)
    sliced = axes_of(axes, len(result)) if axes else None if isinstance(count, Dim) else list(range(count))
    if sliced is None:
        return tuple(fresh_size() for _ in result)
    limits = [starts.elements, ends.elements, steps.elements if steps else [1] * len(sliced)]
    for i, axis in enumerate(sliced):
        known = [limit[i] for limit in limits if limit is not None]
        result[axis] = _slice_length(result[axis], *known) if len(known) == 3 else fresh_size()
    return tuple(result)


@shape_rule("Gather")
def gather(x: Value, indices: Value, *, axis: int) -> Shape:
    source = x.known_shape
    axis = axis_of(axis, len(source))
    if (
        isinstance(length := source[axis], int)
        and indices.scalar is not None
        and not -length <= indices.scalar < length
    ):
        raise ValueError(f"the index {indices.scalar} is outside axis {axis}")
    return *source[:axis], *indices.known_shape, *source[axis + 1 :]


@shape_rule("Expand")
def expand(x: Value, target: Value) -> Shape | None:
    wanted = sizes_in(target)
    if wanted is None:
        return None
    result = dims.broadcast_shapes(x.known_shape, non_negative(wanted))
    if target.elements is None:
        # The symbols that stood for the operand's elements are no tensor's dimensions.
        return tuple(fresh_size() if isinstance(size, Dim) and size not in x.known_shape else size for size in result)
    return result


@shape_rule("ConstantOfShape")
def constant_of_shape(target: Value) -> Shape | None:
    wanted = sizes_in(target)
    return None if wanted is None else non_negative(wanted)


@shape_rule("Tile")
def tile(x: Value, repeats: Value) -> Shape:
    if repeats.elements is None:
        return tuple(fresh_size() for _ in x.known_shape)
    return non_negative([size * times for size, times in zip(x.known_shape, repeats.elements, strict=True)])


@shape_rule("Pad")
def pad(x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None) -> Shape:
    result, amounts = list(x.known_shape), pads.elements
    padded = axes_of(axes, len(result)) if axes else list(range(len(result)))
    if padded is None or amounts is None:
        return tuple(fresh_size() if padded is None or i in padded else size for i, size in enumerate(result))
    for axis, before, after in zip(padded, amounts[: len(padded)], amounts[len(padded) :], strict=True):
        result[axis] += before + after
    return non_negative(result)


@shape_rule("Range")
def range_(start: Value, limit: Value, delta: Value) -> Shape:
    if start.elements is None or limit.elements is None or delta.scalar is None:
        return (fresh_size(),)
    span, step = limit.elements[0] - start.elements[0], delta.scalar
    if is_float(start.dtype):
        # onnxruntime subtracts in the type of the bounds, and divides in float64.
        span = float(np.float32(span)) if start.dtype == np.float32 and abs(span) < 2.0**127 else span
        if not math.isfinite(span / step):
            raise ValueError("its length is not finite")
        return (max(math.ceil(span / step), 0),)
    return (dims.maximum(dims.ceildiv(span if step > 0 else -span, abs(step)), 0),)
