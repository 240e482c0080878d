"""Attention for a few queries, as in a step of decoding: one query at a time, with the keys along the lanes."""

import math
from collections.abc import Callable
from functools import partial

from converter import kernel as k
from converter.kernel import Memref, Number
from converter.kernel.arithmetic import Size
from converter.kernel.library.attention.head import Head

_BLOCK = 32


def attend(head_at: Callable[[Number, Number], Head], batches: Size, heads: int, queries: int) -> None:
    for batch, number, query in k.parallel(batches, heads, queries):
        head = head_at(batch, number)
        width = head.result.shape[1]
        scratch, shrinkage = k.alloca(k.f32, [1, _BLOCK]).named("scores"), head.shrinkage()
        state = k.constant(-math.inf, k.f32), k.constant(0, k.f32), k.tile((1, width), 0.0)
        for part in head.placed_parts():
            step = partial(_block, head, query, scratch, shrinkage, *part)
            state = k.for_(0, part[1].shape[0], step, state, step=_BLOCK)
        _, total, weighted = state
        mean = k.alloca(k.f32, [1, width]).named("mean")
        with k.when(~(is_zeroed := head.is_zeroed(query, total))):
            k.store_tile(weighted / (total * shrinkage), mean, 0, 0)
        with k.when(is_zeroed):
            head.add_unweighted(mean[0])
        k.store_tile(k.cast(k.load_tile(mean, 0, 0, (1, width)), head.result.element), head.result, query, 0)


def _block(
    head: Head,
    query: Number,
    scratch: Memref,
    shrinkage: Number | float,
    offset: Size,
    key: Memref,
    value: Memref,
    start: Number,
    *state: Number,
) -> tuple[Number, Number, Number]:
    """Takes in the next keys. The state is the highest score, and the weights' sum and total under it."""
    old_peak, total, weighted = state
    count, own = k.minimum(key.shape[0] - start, _BLOCK), _row(head.query, query)
    keys, values = (x[start : start + count] for x in (key, value))
    for row in k.loop(keys.shape[0]):
        scratch[0, row] = k.reduce("sum", own * _row(keys, row))
    scores = head.scoring.scores(_row(scratch, 0), query, offset + start, transposed=False, clip=True)
    scores = k.apply(lambda _, lane, score: k.select(lane < k.cast(count, k.i32), score, -math.inf), scores)
    peak = k.maximum(k.reduce("max", scores), old_peak)
    shift = k.select(peak == -math.inf, 0, peak)
    weights, decay = k.exp(scores - shift), k.exp(old_peak - shift)
    k.store_tile(weights * shrinkage, scratch, 0, 0)
    weighted = k.for_(0, count, lambda row, sums: k.fma(_row(values, row), scratch[0, row], sums), weighted * decay)
    return peak, k.fma(total, decay, k.reduce("sum", weights)), weighted


def _row(matrix: Memref, row: Size) -> Number:
    return k.cast(k.load_tile(matrix, row, 0, (1, matrix.shape[1])), k.f32)
