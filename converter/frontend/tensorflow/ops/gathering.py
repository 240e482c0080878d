"""Ops that read or write elements by index."""

from functools import partial

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError
from converter.frontend.tensorflow.moves import full, iota, move_axis, narrow, reshape, unsqueeze
from converter.frontend.tensorflow.operands import (
    INT32,
    cast,
    choose,
    entries,
    like,
    rank_of,
    scalar,
    static,
    static_axes,
    vector,
)
from converter.frontend.tensorflow.registry import imports
from converter.graph import Value, constant, op


@imports("GatherV2")
def gather(x: Value, indices: Value, axis: Value, *, batch_dims: int = 0) -> Value:
    return _gather(x, indices, static_axes(axis, rank_of(x))[0], batch_dims + rank_of(indices) * (batch_dims < 0))


@imports("Gather", "ResourceGather")
def gather_rows(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    batch_dims += rank_of(indices) if batch_dims < 0 else 0
    return _gather(x, indices, batch_dims, batch_dims)


def _gather(x: Value, indices: Value, axis: int, batch: int) -> Value:
    if not batch:
        return op.Gather(x, indices if indices.dtype == INT32 else cast(indices, np.int64), axis=axis)
    picked = op.GatherND(move_axis(x, axis, batch), unsqueeze(cast(indices, np.int64), -1), batch_dims=batch)
    # The axes that lay between the batch and `axis` go back in front of those of the indices.
    index_end = rank_of(indices)
    between_end = index_end + axis - batch
    order = [*range(batch), *range(index_end, between_end), *range(batch, index_end)]
    return op.Transpose(picked, perm=[*order, *range(between_end, rank_of(picked))])


def _good_indices(x: Value, indices: Value, policy: str) -> Value | None:
    """Where int64 `indices` lie inside `x`, with a last axis of 1. None if any other would be an error."""
    if policy.upper() not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise InvalidProgramError(f"bad_indices_policy cannot be {policy!r}")
    if policy.upper() != "IGNORE":
        return None
    (depth,) = static(indices.known_shape[-1:], "number of coordinates")
    return op.ReduceMin((indices >= 0) & (indices < vector(x.known_shape[:depth])), [-1])


@imports("GatherNd", "ResourceGatherNd")
def gather_nd(x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    (*leading, depth), indices = indices.known_shape, cast(indices, np.int64)
    if depth == 0:
        return full([*leading, *x.known_shape], x)
    if (good := _good_indices(x, indices, bad_indices_policy)) is None:
        return op.GatherND(x, indices)
    found = op.GatherND(x, op.Where(good, indices, 0))
    return choose(reshape(good, [*leading, *[1] * (rank_of(found) - len(leading))]), found, like(x, 0))


def _scatter(reduction: str, x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
    indices = cast(indices, np.int64)
    updates, reduction = (-updates, "add") if reduction == "subtract" else (updates, reduction)
    if (good := _good_indices(x, indices, bad_indices_policy)) is None:
        return op.ScatterND(x, indices, updates, reduction=reduction)
    # Updates at bad indices go to a spare last row, which is dropped.
    rows, (depth,) = x.known_shape[0], static(indices.known_shape[-1:], "number of coordinates")
    places = op.Where(good, indices, vector([rows, *[0] * (depth - 1)]))
    return narrow(op.ScatterND(op.Pad(x, [0, 1], None, [0]), places, updates, reduction=reduction), 0, 0, rows)


for _name, _reduction in {"Update": "none", "Add": "add", "Sub": "subtract", "Min": "min", "Max": "max"}.items():
    imports(f"TensorScatter{_name}")(partial(_scatter, _reduction))


@imports("ScatterNd")
def scatter_nd(indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str = "") -> Value:
    numbers = cast(updates, np.int32) if updates.dtype == bool else updates
    zeros = full(entries(shape), like(numbers, 0))
    return cast(_scatter("add", zeros, indices, numbers, bad_indices_policy=bad_indices_policy), updates.dtype)


@imports("SparseToDense")
def sparse_to_dense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    count = indices.known_shape[0] if indices.rank else 1
    sizes = entries(shape)
    return _scatter("none", full(sizes, default), reshape(indices, [count, len(sizes)]), full([count], values))


@imports("Where")
def where(condition: Value) -> Value:
    if condition.rank == 0:
        return full([op.NonZero(unsqueeze(condition, 0)).known_shape[1], 0], constant(0))
    return op.Transpose(op.NonZero(condition), perm=[1, 0])


@imports("DynamicPartition")
def dynamic_partition(x: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    rows, labels = rows_by_index(x, partitions)
    return [op.Compress(rows, op.Equal(labels, part), axis=0) for part in range(num_partitions)]


@imports("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(*inputs: Value) -> Value:
    half = len(inputs) // 2
    rows, places = (
        op.Concat(*parts, axis=0) for parts in zip(*map(rows_by_index, inputs[half:], inputs[:half]), strict=True)
    )
    # Of several rows for one place the last one counts, which a plain scatter does not promise.
    unset = full(entries(op.ReduceMax(places, keepdims=0) + 1), constant(0))
    return op.Gather(rows, op.ScatterElements(unset, places, iota(places.known_shape[0]), reduction="max"))


def rows_by_index(x: Value, indices: Value) -> tuple[Value, Value]:
    """Flattens `indices`, and the leading axes of `x` that they cover."""
    count = dims.product(indices.known_shape)
    return reshape(x, [count, *x.known_shape[rank_of(indices) :]]), reshape(cast(indices, np.int64), [count])


@imports("UniqueWithCounts", outputs="y idx count")
def unique_with_counts(x: Value, *, out_idx: np.dtype = INT32) -> list[Value]:
    values, _, inverse, counts = op.Unique(cast(x, np.int64) if x.dtype == INT32 else x, sorted=0, outputs=4)
    return [cast(values, x.dtype), cast(inverse, out_idx), cast(counts, out_idx)]


@imports("Unique", outputs="y idx")
def unique(x: Value, *, out_idx: np.dtype = INT32) -> list[Value]:
    return unique_with_counts(x, out_idx=out_idx)[:2]


@imports("ListDiff", outputs="out idx")
def list_diff(x: Value, excluded: Value, *, out_idx: np.dtype = INT32) -> list[Value]:
    matches = op.ReduceSum(cast(op.Equal(unsqueeze(x, 1), excluded), np.int32), [1], keepdims=0)
    kept = op.Squeeze(op.NonZero(op.Equal(matches, 0)), [0])
    return [op.Gather(x, kept), cast(kept, out_idx)]


@imports("TopKV2", outputs="values indices")
def top_k(x: Value, k: Value, *, sorted: bool = True, index_type: np.dtype = INT32) -> list[Value]:
    """Sorted results are also valid unsorted ones."""
    values, indices = op.TopK(x, unsqueeze(scalar(entries(k)[0]), 0), axis=-1, outputs=2)
    return [values, cast(indices, index_type)]


@imports("TopK", outputs="values indices")
def top_k_by_attribute(x: Value, *, k: int, sorted: bool = True) -> list[Value]:
    return top_k(x, constant(k))


@imports("NthElement")
def nth_element(x: Value, n: Value, *, reverse: bool = False) -> Value:
    count = unsqueeze(scalar(entries(n)[0] + 1), 0)
    return op.Gather(op.TopK(x, count, axis=-1, largest=int(reverse), outputs=2)[0], -1, axis=-1)


@imports("InTopKV2")
def in_top_k(predictions: Value, targets: Value, k: Value) -> Value:
    """Ties are all in. A target that is out of range, or a row that is not finite, is out."""
    targets, classes = cast(targets, np.int64), scalar(predictions.known_shape[1])
    own = op.GatherElements(predictions, unsqueeze(op.Clip(targets, 0, classes - 1), 1), axis=1)
    better = op.ReduceSum(cast(predictions > own, np.int64), [1], keepdims=0)
    finite = op.ReduceMin(op.Abs(predictions) < np.inf, [1], keepdims=0)
    return (better < cast(k, np.int64)) & finite & (targets >= 0) & (targets < classes)


@imports("InTopK")
def in_top_k_by_attribute(predictions: Value, targets: Value, *, k: int) -> Value:
    return in_top_k(predictions, targets, constant(k))


@imports("LowerBound")
def lower_bound(ordered: Value, values: Value, *, out_type: np.dtype = INT32) -> Value:
    return op.ReduceSum(cast(unsqueeze(ordered, 1) < unsqueeze(values, 2), out_type), [2], keepdims=0)


@imports("UpperBound")
def upper_bound(ordered: Value, values: Value, *, out_type: np.dtype = INT32) -> Value:
    return op.ReduceSum(cast(unsqueeze(ordered, 1) <= unsqueeze(values, 2), out_type), [2], keepdims=0)


@imports("SparseTensorDenseAdd")
def sparse_add(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    return _scatter("add", dense, indices, values)
