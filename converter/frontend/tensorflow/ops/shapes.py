"""Ops that read shapes, make tensors from them, or regroup elements."""

from collections.abc import Sequence

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError
from converter.frontend.tensorflow.moves import full, iota, narrow, pad, reshape, unsqueeze
from converter.frontend.tensorflow.operands import (
    INT32,
    Entry,
    cast,
    entries,
    like,
    rank_of,
    scalar,
    static,
    static_axes,
    vector,
)
from converter.frontend.tensorflow.registry import imports
from converter.graph import Value, constant, is_float, op
from converter.graph.shapes.rules import axis_of


@imports("Identity", "StopGradient", "PreventGradient", "Snapshot", "CheckNumerics", "CheckNumericsV2", "DeepCopy")
@imports("GuaranteeConst", "ReadVariableOp", "LoopCond", "NextIteration")
def identity(x: Value) -> Value:
    return x


@imports("EnsureShape", "PlaceholderWithDefault")
def with_shape(x: Value, *, shape: object) -> Value:
    return x


@imports("Shape", "VariableShape")
def shape(x: Value, *, out_type: np.dtype = INT32) -> Value:
    return cast(op.Shape(x), out_type)


@imports("ShapeN")
def shape_n(*tensors: Value, out_type: np.dtype = INT32) -> list[Value]:
    return [shape(x, out_type=out_type) for x in tensors]


@imports("Size")
def size(x: Value, *, out_type: np.dtype = INT32) -> Value:
    return cast(op.Size(x), out_type)


@imports("Rank")
def rank(x: Value) -> Value:
    return constant(rank_of(x), np.int32)


@imports("BroadcastArgs")
def broadcast_args(first: Value, second: Value) -> Value:
    return shape(
        op.Expand(full(entries(first), constant(False)), cast(second, np.int64)), out_type=first.dtype or INT32
    )


@imports("Fill")
def fill(sizes: Value, value: Value) -> Value:
    return full(entries(sizes), reshape(value, []))


@imports("Empty")
def empty(sizes: Value, *, dtype: np.dtype, init: bool = False) -> Value:
    return full(entries(sizes), constant(0, dtype))


@imports("BroadcastTo")
def broadcast_to(x: Value, sizes: Value) -> Value:
    return full(entries(sizes), x)


@imports("Range")
def range_(start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (reshape(bound, []) for bound in (start, limit, delta))
    if not is_float(start.dtype):
        return op.Range(start, limit, delta)
    # TensorFlow counts in the type of the bounds, and ONNX in float64, where 0.3f / 0.1f is just above 3.
    return start + cast(iota(cast(op.Ceil((limit - start) / delta), np.int64)), start.dtype) * delta


@imports("LinSpace")
def linspace(start: Value, stop: Value, count: Value) -> Value:
    (total,) = entries(count)
    steps = op.Max(scalar(total) - 1, 1)
    between = start + cast(iota(total), start.dtype) * ((stop - start) / cast(steps, start.dtype))
    return op.Where(op.Equal(iota(total), steps), stop, between)


@imports("Reshape")
def reshape_(x: Value, sizes: Value) -> Value:
    wanted = entries(sizes)
    if -1 in wanted and 0 in wanted:
        # ONNX leaves this undefined. TensorFlow divides the sizes that are not zero.
        have = dims.product(size for size in static(x.shape, "shape") if size)
        wanted[wanted.index(-1)] = have // dims.product(size for size in wanted if size not in (0, -1))  # type: ignore[misc]
    return reshape(x, wanted)


@imports("ExpandDims")
def expand_dims(x: Value, axis: Value) -> Value:
    return unsqueeze(x, *static_axes(axis, rank_of(x) + 1))


@imports("Squeeze")
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    axes = {axis_of(axis, rank_of(x)) for axis in squeeze_dims}
    if not axes and not dims.is_static(x.shape):
        return op.Squeeze(x)
    axes = axes or {axis for axis, size in enumerate(x.known_shape) if size == 1}
    return op.Squeeze(x, sorted(axes)) if axes else x


@imports("Transpose", "ConjugateTranspose")
def transpose(x: Value, order: Value) -> Value:
    axes = static(order.elements, "permutation")
    return op.Transpose(x, perm=[axis_of(axis, len(axes)) for axis in axes]) if len(axes) > 1 else x


@imports("InvertPermutation")
def invert_permutation(order: Value) -> Value:
    return op.ScatterElements(order, order, cast(iota(order.known_shape[0]), order.dtype))


@imports("ConcatV2")
def concat(*inputs: Value) -> Value:
    *parts, axis = inputs
    return op.Concat(*parts, axis=static_axes(axis, rank_of(parts[0]))[0])


@imports("Concat")
def concat_axis_first(axis: Value, *parts: Value) -> Value:
    return concat(*parts, axis)


@imports("Pack")
def pack(*parts: Value, axis: int = 0) -> Value:
    axis = axis_of(axis, rank_of(parts[0]) + 1)
    return op.Concat(*(unsqueeze(part, axis) for part in parts), axis=axis)


@imports("Unpack")
def unpack(x: Value, *, num: int, axis: int = 0) -> list[Value]:
    return [op.Gather(x, index, axis=axis_of(axis, rank_of(x))) for index in range(num)]


@imports("Split")
def split(axis: Value, x: Value, *, num_split: int) -> list[Value]:
    (along,) = static_axes(axis, rank_of(x))
    total = x.known_shape[along]
    if isinstance(total, int) and total % num_split:
        raise InvalidProgramError(f"a size of {total} does not split into {num_split} equal parts")
    return split_into(x, along, [total // num_split] * num_split)


@imports("SplitV")
def split_v(x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[Value]:
    (along,) = static_axes(axis, rank_of(x))
    lengths = entries(sizes)
    if -1 in lengths:
        lengths[lengths.index(-1)] = x.known_shape[along] - (sum(lengths) + 1)
    return split_into(x, along, lengths)


def split_into(x: Value, axis: int, lengths: Sequence[Entry]) -> list[Value]:
    return op.Split(x, vector(lengths), axis=axis, outputs=len(lengths)) if len(lengths) > 1 else [x]


@imports("Tile")
def tile(x: Value, multiples: Value) -> Value:
    return op.Tile(x, vector(entries(multiples))) if x.rank != 0 else x


@imports("Pad", "PadV2")
def constant_pad(x: Value, paddings: Value, fill: Value | None = None) -> Value:
    amounts = entries(paddings)
    return pad(x, amounts[::2], amounts[1::2], fill)


@imports("MirrorPad")
def mirror_pad(x: Value, paddings: Value, *, mode: str) -> Value:
    amounts = entries(paddings)
    if mode == "REFLECT":
        return op.Pad(x, vector([*amounts[::2], *amounts[1::2]]), mode="reflect") if amounts else x
    for axis, (size, before, after) in enumerate(zip(x.known_shape, amounts[::2], amounts[1::2], strict=True)):
        if before != 0 or after != 0:
            place = iota(size + before + after) - scalar(before)
            x = op.Gather(x, op.Min(op.Max(place, -1 - place), scalar(2 * size - 1) - place), axis=axis)
    return x


@imports("ReverseV2")
def reverse(x: Value, axis: Value) -> Value:
    axes = static_axes(axis, rank_of(x)) if x.rank != 0 else []
    count = len(axes)
    return op.Slice(x, [-1] * count, [np.iinfo(np.int64).min] * count, axes, [-1] * count) if axes else x


@imports("Reverse")
def reverse_where(x: Value, flags: Value) -> Value:
    return reverse(x, constant(np.flatnonzero(static(flags.elements, "axes"))))


@imports("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    order = [batch_dim, seq_dim, *(axis for axis in range(rank_of(x)) if axis not in (batch_dim, seq_dim))]
    result = op.ReverseSequence(op.Transpose(x, perm=order), cast(lengths, np.int64), batch_axis=0, time_axis=1)
    return op.Transpose(result, perm=np.argsort(order).tolist())


@imports("Roll")
def roll(x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in zip(entries(shifts), static_axes(axes, rank_of(x)), strict=True):
        size = x.known_shape[axis]
        if not isinstance(shift, int) or not isinstance(size, int):
            x = op.Gather(x, op.Mod(iota(size) - scalar(shift), op.Max(scalar(size), 1)), axis=axis)
        elif size and (wrapped := shift % size):
            x = op.Concat(narrow(x, axis, size - wrapped, wrapped), narrow(x, axis, 0, size - wrapped), axis=axis)
    return x


@imports("OneHot")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    """Unlike in ONNX, a negative index selects nothing."""
    axis = axis_of(axis, rank_of(indices) + 1)
    classes = unsqueeze(iota(entries(depth)[0]), *range(1, rank_of(indices) + 1 - axis))
    return op.Where(op.Equal(unsqueeze(cast(indices, np.int64), axis), classes), on, off)


@imports("Bucketize")
def bucketize(x: Value, *, boundaries: Sequence[float]) -> Value:
    limits = constant(list(boundaries), np.float64) if not is_float(x.dtype) else like(x, list(boundaries))
    passed = ~(unsqueeze(cast(x, limits.dtype), -1) < limits)
    return op.ReduceSum(cast(passed, np.int32), [-1], keepdims=0)
