"""Makes and moves tensors by sizes that may be static, symbolic or computed."""

from collections.abc import Sequence

from converter.frontend.tensorflow.operands import Entry, rank_of, scalar, vector
from converter.graph import Value, op


def reshape(x: Value, shape: Sequence[Entry]) -> Value:
    return op.Reshape(x, vector(shape), allowzero=1)


def unsqueeze(x: Value, *axes: int) -> Value:
    return op.Unsqueeze(x, list(axes)) if axes else x


def full(shape: Sequence[Entry], fill: Value) -> Value:
    return op.Expand(fill, vector(shape))


def iota(count: Entry) -> Value:
    return op.Range(0, scalar(count), 1)


def pad(x: Value, before: Sequence[Entry], after: Sequence[Entry], fill: Value | None = None) -> Value:
    amounts = [*before, *after]
    if any(isinstance(amount, Value) for amount in amounts):
        # Naming the axes keeps the sizes of the others known.
        axes = [axis for axis, pair in enumerate(zip(before, after, strict=True)) if pair != (0, 0)]
        return op.Pad(x, vector([side[axis] for side in (before, after) for axis in axes]), fill, axes)
    return op.Pad(x, vector(amounts), fill) if any(amount != 0 for amount in amounts) else x


def narrow(x: Value, axis: int, start: Entry, length: Entry) -> Value:
    """`length` elements from `start`. The result's shape is known even where `start` is computed."""
    if isinstance(start, Value) and not isinstance(length, Value):
        return op.Gather(x, iota(length) + start, axis=axis)
    if start == 0 and length == x.known_shape[axis]:
        return x
    return op.Slice(x, vector([start]), vector([start + length]), [axis])


def move_axis(x: Value, source: int, target: int) -> Value:
    order = list(range(rank_of(x)))
    order.insert(target % len(order), order.pop(source))
    return x if order == sorted(order) else op.Transpose(x, perm=order)
