"""Ops that combine or order the elements along axes."""

import math
from collections.abc import Sequence

import numpy as np

from converter.errors import UnsupportedOpError
from converter.export.tflite.arithmetic import cast, compare, is_nan, not_, select, subtract
from converter.export.tflite.graph import BOOL, FLOAT32, INT32, Tensor, emit, emit_many, integers
from converter.export.tflite.moves import MOST_AXES, picked, reshape, transpose, untransposed
from converter.runtime.rewrites.transposes import inverse

_CODES = {"add": "SUM", "multiply": "REDUCE_PROD", "maximum": "REDUCE_MAX", "minimum": "REDUCE_MIN"}
_LOGICAL_CODES = {"or": "REDUCE_ANY", "maximum": "REDUCE_ANY", "and": "REDUCE_ALL", "minimum": "REDUCE_ALL"}


def reduce(x: Tensor, combiner: str, axes: Sequence[int]) -> Tensor:
    """The axes stay, with size 1."""
    if (code := (_LOGICAL_CODES if x.dtype == BOOL else _CODES).get(combiner)) is None:
        raise UnsupportedOpError(f"LiteRT cannot reduce {x.dtype} by {combiner}")
    if all(x.shape[axis] == 1 for axis in axes):
        return x
    if x.rank > MOST_AXES and sorted(axes) == list(range(first := min(axes), end := max(axes) + 1)):
        view = reshape(x, [math.prod(sizes) for sizes in (x.shape[:first], x.shape[first:end], x.shape[end:])])
        return reshape(reduce(view, combiner, [1]), [1 if axis in axes else n for axis, n in enumerate(x.shape)])
    source, order = untransposed(x)
    own = sorted(picked(order, axes))
    shape = [1 if axis in own else size for axis, size in enumerate(source.shape)]
    y = transpose(emit(code, [source, integers(own)], shape, keepDims=True), order)
    if x.dtype == FLOAT32 and combiner in ("maximum", "minimum"):
        # The kernels pass over NaN.
        return select(reduce(is_nan(x), "or", axes), math.nan, y)
    return y


def sort(xs: Sequence[Tensor], axis: int, count: int, *, descending: bool) -> tuple[list[Tensor], Tensor]:
    """The first `count` in the stable order of `xs[0]`, to which NaN is the greatest, and where each came from."""
    order = [*(other for other in range(xs[0].rank) if other != axis), axis]
    *outer, length = picked(xs[0].shape, order)
    rows = [reshape(transpose(x, order), [math.prod(outer), length]) for x in xs]
    keys, shape = _as_integers(rows[0]), (math.prod(outer), count)
    like = [Tensor(shape, keys.dtype), Tensor(shape, INT32)]
    _, places = emit_many("TOPK_V2", [keys if descending else not_(keys), integers(count)], like)
    results = [*(emit("GATHER", [x, places], shape, axis=1, batchDims=1) for x in rows), places]
    *ordered, places = (transpose(reshape(y, [*outer, count]), inverse(order)) for y in results)
    return ordered, places


def _as_integers(x: Tensor) -> Tensor:
    """In the same order. The kernel's own comparison of floats is undefined for NaN."""
    if x.dtype != FLOAT32:
        return cast(x, INT32) if x.dtype == BOOL else x
    bits, limits = emit("BITCAST", [x], x.shape, INT32), np.iinfo(np.int32)
    return select(is_nan(x), limits.max, select(compare(bits, "LT", 0), subtract(limits.min, bits), bits))
