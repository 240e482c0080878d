"""Ops that rank elements, or whose results have a size that depends on the data."""

import numpy as np

from converter import dims
from converter.graph import Value, control_flow, is_float, op
from converter.lowering.expansion import expands
from converter.lowering.primitives import greatest, sort


def flattened(x: Value) -> Value:
    return op.Reshape(x, [dims.product(x.known_shape)], allowzero=1)


def true_positions(mask: Value) -> Value:
    """The indices at which a vector is true. Only the last step has a size that depends on the data."""
    (length,), flags = mask.known_shape, op.Cast(mask, to=np.int64)
    places = op.Where(mask, op.CumSum(flags, 0) - 1, length)
    packed = op.ScatterElements(op.Expand(0, [length + 1]), places, op.Range(0, length, 1))
    return op.Gather(packed, op.Range(0, op.ReduceSum(flags, keepdims=0), 1))


@expands("TopK")
def top_k(x: Value, k: Value, *, axis: int, largest: int, sorted: int) -> list[Value]:
    if largest and k.scalar is not None:
        return greatest(x, k.scalar, axis)
    if k.elements is None:
        taken = op.Range(0, op.Reshape(k, []), 1)
        return [op.Gather(ranked, taken, axis=axis) for ranked in sort(x, axis, descending=bool(largest))]
    return [op.Slice(ranked, [0], k.elements, [axis]) for ranked in sort(x, axis, descending=bool(largest))]


@expands("NonZero")
def non_zero(x: Value) -> Value:
    places, rows = true_positions(flattened(op.Cast(x, to=bool))), []
    for size in reversed(x.known_shape):
        divisor = dims.maximum(size, 1)
        rows.append(op.Unsqueeze(op.Mod(places, divisor), [0]))
        places = places / divisor
    return op.Concat(*reversed(rows), axis=0) if rows else op.Unsqueeze(places, [0])


@expands("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (flattened(x), 0) if axis is None else (x, axis)
    return op.Gather(x, true_positions(op.Slice(condition, [0], [x.known_shape[axis]])), axis=axis)


@expands("Unique")
def unique(x: Value, *, sorted: int, axis: int | None = None) -> list[Value]:
    x, axis = (flattened(x), 0) if axis is None else (x, axis % len(x.known_shape))
    others = [i for i in range(len(x.known_shape)) if i != axis]
    length, width = x.known_shape[axis], dims.product(x.known_shape[i] for i in others)
    rows = op.Reshape(op.Transpose(x, perm=(axis, *others)), [length, width], allowzero=1)
    rows = op.Cast(rows, to=np.uint8) if rows.dtype == bool else rows
    everywhere = op.Range(0, length, 1)
    order = _lexicographic_order(rows, everywhere)

    here = op.Gather(rows, order)
    before = op.Gather(here, op.Max(everywhere - 1, 0))
    same = op.Equal(here, before)
    same = same | (op.IsNaN(here) & op.IsNaN(before)) if is_float(x.dtype) else same
    is_first = op.Equal(everywhere, 0) | (op.ReduceSum(op.Cast(~same, to=np.int64), [1], keepdims=0) > 0)
    group = op.CumSum(op.Cast(is_first, to=np.int64), 0) - 1
    if not sorted:
        # Renumbers the groups by their first appearance.
        earliest = op.Gather(op.ScatterElements(op.Expand(length, [length]), group, order, reduction="min"), group)
        appears = op.ScatterElements(op.Expand(0, [length]), order, op.Cast(is_first, to=np.int64))
        group = op.Gather(op.CumSum(appears, 0) - 1, earliest)

    inverse = op.ScatterElements(everywhere, order, group)
    firsts = op.ScatterElements(op.Expand(length, [length]), inverse, everywhere, reduction="min")
    counts = op.ScatterElements(op.Expand(0, [length]), inverse, op.Expand(1, [length]), reduction="add")
    groups = op.Range(0, op.ReduceSum(op.Cast(is_first, to=np.int64), keepdims=0), 1)
    firsts = op.Gather(firsts, groups)
    return [op.Gather(x, firsts, axis=axis), firsts, inverse, op.Gather(counts, groups)]


def _lexicographic_order(rows: Value, everywhere: Value) -> Value:
    """One stable sort for each column, the last first."""
    width = rows.known_shape[1]

    def refine(iteration: Value, going: Value, order: Value) -> list[Value]:
        column = op.Gather(op.Gather(rows, (width - 1) - iteration, axis=1), order)
        return [going, op.Gather(order, sort(column, 0)[1])]

    if width == 1:
        return sort(flattened(rows), 0)[1]
    return control_flow.loop(op.Identity(width), None, [everywhere], refine)[0]
