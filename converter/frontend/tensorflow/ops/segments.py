"""Reductions over the rows that share an id."""

from functools import partial

import ml_dtypes
import numpy as np

from converter.frontend.tensorflow.moves import full, iota, narrow, reshape, unsqueeze
from converter.frontend.tensorflow.operands import INT32, Entry, cast, dtype_of, entries, like, rank_of, scalar
from converter.frontend.tensorflow.ops.gathering import rows_by_index
from converter.frontend.tensorflow.registry import imports
from converter.fused.operands import widened
from converter.graph import Value, constant, is_float, op

_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}


def _wide(x: Value) -> Value:
    return widened(x) if is_float(x.dtype) else x


def _combine(kind: str, x: Value, ids: Value, count: Entry) -> Value:
    """Rows whose id is out of range go to a spare segment, which is dropped."""
    rows, ids = rows_by_index(x, ids)
    limits = ml_dtypes.finfo(dtype_of(x)) if is_float(x.dtype) else np.iinfo(dtype_of(x))
    start = {"Sum": 0, "Prod": 1, "Max": limits.min, "Min": limits.max}[kind]
    places = unsqueeze(op.Where((ids < 0) | (ids > scalar(count)), scalar(count), ids), 1)
    totals = full([count + 1, *rows.known_shape[1:]], like(x, start))
    combined = op.ScatterND(_wide(totals), places, _wide(rows), reduction=_REDUCTIONS[kind])
    return cast(narrow(combined, 0, 0, count), x.dtype)


def _sorted_segments(kind: str, x: Value, ids: Value, count: Entry | None = None) -> Value:
    if count is None:
        count = 0 if ids.known_shape == (0,) else entries(op.ReduceMax(ids, keepdims=0) + 1)[0]
    if kind in ("Sum", "Prod"):
        return _combine(kind, x, ids, count)
    members = _combine("Sum", full(ids.known_shape, constant(1)), ids, count)
    members = unsqueeze(members, *range(1, rank_of(x)))
    if kind in ("Max", "Min"):
        return op.Where(members > 0, _combine(kind, x, ids, count), like(x, 0))
    totals = _combine("Sum", _wide(x), ids, count)
    divisor = cast(op.Max(members, 1), totals.dtype)
    return cast(totals / (op.Sqrt(divisor) if kind == "SqrtN" else divisor), x.dtype)


def _unsorted_segments(kind: str, x: Value, ids: Value, count: Value) -> Value:
    return _combine(kind, x, ids, entries(count)[0])


def _sparse_segments(
    kind: str, x: Value, indices: Value, ids: Value, count: Value | None = None, *, sparse_gradient: bool = False
) -> Value:
    return _sorted_segments(kind, op.Gather(x, indices), ids, count and entries(count)[0])


for _kind in _REDUCTIONS:
    imports(f"UnsortedSegment{_kind}", f"Segment{_kind}V2")(partial(_unsorted_segments, _kind))
for _kind in (*_REDUCTIONS, "Mean"):
    imports(f"Segment{_kind}")(partial(_sorted_segments, _kind))
for _kind in ("Sum", "Mean", "SqrtN"):
    imports(f"SparseSegment{_kind}", f"SparseSegment{_kind}WithNumSegments")(partial(_sparse_segments, _kind))


@imports("Bincount")
def bincount(ids: Value, count: Value, weights: Value) -> Value:
    """Empty weights stand for ones."""
    weights = full(ids.known_shape, like(weights, 1)) if 0 in weights.known_shape else weights
    return _combine("Sum", weights, ids, entries(count)[0])


@imports("DenseBincount")
def dense_bincount(ids: Value, count: Value, weights: Value, *, binary_output: bool = False) -> Value:
    """A matrix of ids is counted row by row."""
    (bins,), ids = entries(count), cast(ids, np.int64)
    weights = full([0], like(weights, 0)) if binary_output else weights
    if ids.rank == 2:
        rows = ids.known_shape[0]
        places = op.Where(ids < scalar(bins), ids + unsqueeze(iota(rows), 1) * scalar(bins), -1)
        totals = reshape(bincount(places, scalar(rows * bins), weights), [rows, bins])
    else:
        totals = bincount(ids, count, weights)
    return op.Min(totals, 1) if binary_output else totals


@imports("HistogramFixedWidth")
def histogram(x: Value, limits: Value, count: Value, *, dtype: np.dtype = INT32) -> Value:
    (bins,), (low, high) = entries(count), (cast(op.Gather(limits, end), np.float64) for end in (0, 1))
    places = op.Max(cast(x, np.float64) - low, 0) / ((high - low) / cast(scalar(bins), np.float64))
    places = cast(op.Min(places, cast(scalar(bins - 1), np.float64)), np.int64)
    return _combine("Sum", full(x.known_shape, constant(1, dtype)), places, bins)
