"""Attention with an online softmax: the scores exist only for one block of keys at a time.

Everything is held transposed, with a panel of adjacent queries along the lanes. The softmax then needs no work across
lanes, and both products take single elements of the keys and values.
"""

import math
from dataclasses import dataclass
from typing import Any

from converter import kernel as k
from converter.kernel import Memref, Number
from converter.kernel.arithmetic import Size

_KEY_BLOCK = 64
_UNROLLED = 4
# The widths of a key and a value together, for which the blocks fit on the stack.
_MOST_WIDTH = 512
_FEWEST_KEYS = 16
# exp(-104) is 0 in float32.
_UNDERFLOW = 104


@k.register_kernel("attention", types=(k.f32, k.f16, k.bf16, k.boolean), strided=True)
def attention(
    result: Memref,
    query: Memref,
    key: Memref,
    value: Memref,
    bias: Memref | None = None,
    mask: Memref | None = None,
    *,
    scale: float,
    causal: bool = False,
    softcap: float = 0.0,
    mask_value: float = -math.inf,
    zero_masked_rows: bool = False,
    bias_after_mask: bool = False,
) -> Any:
    if not _takes(result, query, key, value, [each for each in (bias, mask) if each is not None]):
        return NotImplemented
    batches, heads, queries, width = query.shape
    rows, lanes = _tile_shape(queries)
    panels = -(-queries // lanes)
    most = max(1, _query_block(queries, width + value.shape[3]) // lanes)
    blocks = -(-panels // most)
    per_block = -(-panels // blocks)
    bias, mask = (None if x is None else k.broadcast(x, [*query.shape[:3], key.shape[2]]) for x in (bias, mask))

    for batch, head, turn in k.parallel(batches, heads, blocks):
        keys, values = (x[batch if x.shape[0] > 1 else 0, head // (heads // x.shape[1])] for x in (key, value))
        own_bias, own_mask = (None if x is None else x[batch, head].T for x in (bias, mask))
        scoring = _Scoring(own_bias, own_mask, scale, causal, softcap, mask_value, bias_after_mask)
        task = _Task(query[batch, head], keys, values, scoring, (rows, lanes), per_block, turn * per_block)
        task.run(result[batch, head], k.minimum(panels - turn * per_block, per_block), zero_masked_rows)
    return None


def _takes(result: Memref, query: Memref, key: Memref, value: Memref, extras: list[Memref]) -> bool:
    if any(x.rank != 4 or 0 in x.shape for x in (result, query, key, value)) or any(x.rank > 4 for x in extras):
        return False
    batches, heads, queries, width = query.shape
    return (
        result.shape == (batches, heads, queries, value.shape[3])
        and key.shape[2:] == (value.shape[2], width)
        and all(x.shape[0] in (1, batches) and heads % x.shape[1] == 0 for x in (key, value))
        and all(x.shape[-1:] in ((), (1,), key.shape[2:3]) for x in extras)
        and width + value.shape[3] <= _MOST_WIDTH
        and queries >= 2 * k.vector_unit().lanes
        and key.shape[2] >= _FEWEST_KEYS
    )


def _query_block(queries: int, widths: int) -> int:
    """The queries that share each copy of a block of keys: as many as fit on the stack and leave enough tasks."""
    if widths > 320:
        return 48
    return 192 if widths <= 192 and queries > 768 else 96


def _tile_shape(queries: int) -> tuple[int, int]:
    """Three vectors of queries, or two where that leaves fewer lanes idle."""
    rows, lanes = k.vector_unit().accumulator()
    narrow = lanes * 2 // 3
    if queries < lanes or -queries % narrow + queries // 32 < -queries % lanes:
        return rows * 3 // 2, narrow
    return rows, lanes


@dataclass
class _Scoring:
    """What happens to the products of one head. The bias and the mask are [keys, queries]."""

    bias: Memref | None
    mask: Memref | None
    scale: float
    causal: bool
    softcap: float
    mask_value: float
    bias_after_mask: bool

    def scores(self, products: Number, key: Size, query: Size) -> Number:
        x = k.tanh(products * (self.scale / self.softcap)) * self.softcap if self.softcap else products * self.scale
        bias = None if self.bias is None else k.cast(self._block(self.bias, key, query, x), k.f32)
        if bias is not None and not self.bias_after_mask:
            x = x + bias
        if self.mask is not None:
            x = k.select(self._block(self.mask, key, query, x), x, self.mask_value)
        if self.causal:
            lead = k.cast(key - query, k.i32)
            x = k.apply(lambda row, column, score: k.select(row + lead <= column, score, self.mask_value), x)
        return x + bias if bias is not None and self.bias_after_mask else x

    @property
    def hides_later_keys(self) -> bool:
        return self.causal and (self.bias is None or not self.bias_after_mask)

    @staticmethod
    def _block(matrix: Memref, key: Size, query: Size, like: Number) -> Number:
        rows, lanes = (size if stride else 1 for size, stride in zip(like.shape, matrix.strides, strict=True))
        return k.load_tile(matrix, key, query, (rows, lanes))


class _Task:
    """Some panels of one head's queries, against all of its keys."""

    def __init__(
        self,
        query: Memref,
        key: Memref,
        value: Memref,
        scoring: _Scoring,
        tile: tuple[int, int],
        most: int,
        first: Size,
    ) -> None:
        self.query, self.key, self.value, self.scoring, self.first = query, key, value, scoring, first
        self.rows, self.lanes = tile
        self.shrinkage = 0.5 ** key.shape[0].bit_length()
        """Of the values. Their weights are not yet divided by their sum, so the totals could overflow otherwise."""
        self.queries = k.alloca(k.f32, [most, query.shape[1], self.lanes]).named("queries")
        self.totals = k.alloca(k.f32, [most, value.shape[1], self.lanes]).named("totals")
        self.peaks = k.alloca(k.f32, [most, self.lanes]).named("peaks")
        self.sums = k.alloca(k.f32, [most, self.lanes]).named("sums")
        self.scores = k.alloca(k.f32, [_KEY_BLOCK, self.lanes]).named("scores")
        self.keys = k.alloca(k.f32, [_KEY_BLOCK, key.shape[1]]).named("keys")
        self.values = k.alloca(k.f32, [_KEY_BLOCK, value.shape[1]]).named("values")
        self.unweighted = k.alloca(k.f32, [value.shape[1]]).named("unweighted")
        """The result where all weights are 0: that is 0, or NaN in a column with a value that is not finite."""

    def run(self, result: Memref, panels: Size, zero_masked_rows: bool) -> None:
        for panel in k.loop(panels):
            source = k.subview(self.query, [self._start(panel), 0], [self.lanes, self.query.shape[1]]).T
            for column in k.loop(source.shape[0]):
                k.store_tile(k.cast(self._row(source, column), k.f32), self.queries[panel], column, 0)
            k.store_tile(k.tile((1, self.lanes), -math.inf), self.peaks, panel, 0)
        if zero_masked_rows or self.scoring.hides_later_keys:
            for row, column in k.foreach(*self.value.shape):
                self.unweighted[column] += k.cast(self.value[row, column], k.f32) * 0
        finite = k.for_(0, self.value.shape[1], lambda column, x: x + self.unweighted[column], 0.0) == 0

        for start, count in k.tiled(self.key.shape[0], _KEY_BLOCK):
            # Copies, so that the panels read float32 from the cache whatever the operands' types and strides.
            for source, block, factor in ((self.key, self.keys, 1), (self.value, self.values, self.shrinkage)):
                part = k.subview(source, [start, 0], [count, source.shape[1]])
                for row, column in k.foreach(*part.shape):
                    block[row, column] = k.cast(part[row, column], k.f32) * factor
            for panel in k.loop(panels):
                with k.when(~(finite & self._weightless(panel, start)) if self.scoring.hides_later_keys else True):
                    self._score(panel, start, count)
                    self._accumulate(panel, count, self._weigh(panel, count))
        for panel in k.loop(panels):
            self._finish(panel, result, zero_masked_rows)

    def _start(self, panel: Size) -> Size:
        """The last panel overlaps the one before it, so that none is partly filled."""
        return k.minimum((self.first + panel) * self.lanes, self.query.shape[0] - self.lanes)

    def _row(self, matrix: Memref, row: Size) -> Number:
        return k.load_tile(matrix, row, 0, (1, self.lanes))

    def _weightless(self, panel: Size, start: Size) -> Number:
        """Whether the block's keys all follow the panel's queries, and `mask_value` gives them exactly no weight."""
        margin = k.reduce("min", self._row(self.peaks, panel)) - self.scoring.mask_value
        return (self._start(panel) + self.lanes <= start) & (margin > _UNDERFLOW)

    def _product(self, left: Memref, right: Memref) -> Number:
        rows, depth = left.shape
        whole = depth - depth % _UNROLLED

        def steps(first: Size, total: Number, count: int = _UNROLLED) -> Number:
            for inner in range(count):
                total = k.multiply_add(
                    k.load_tile(left, 0, first + inner, (rows, 1)), self._row(right, first + inner), total
                )
            return total

        return steps(whole, k.for_(0, whole, steps, k.tile((rows, self.lanes), 0.0), step=_UNROLLED), depth - whole)

    def _score(self, panel: Size, start: Size, count: int) -> None:
        for row, rows in k.tiled(count, self.rows):
            products = self._product(k.subview(self.keys, [row, 0], [rows, self.keys.shape[1]]), self.queries[panel])
            k.store_tile(self.scoring.scores(products, start + row, self._start(panel)), self.scores, row, 0)

    def _weigh(self, panel: Size, count: int) -> Number:
        """Turns the scores into weights under the new peak, and gives the factor for what was summed under the old."""
        old = self._row(self.peaks, panel)
        # A NaN never becomes the peak. It reaches the sum through its own weight.
        peak = k.for_(0, count, lambda row, peak: k.maximum(self._row(self.scores, row), peak), old)
        shift = k.select(peak == -math.inf, 0, peak)

        def step(row: Number, total: Number) -> Number:
            k.store_tile(weights := k.exp(self._row(self.scores, row) - shift), self.scores, row, 0)
            return total + weights

        added, decay = k.for_(0, count, step, k.tile((1, self.lanes), 0.0)), k.exp(old - shift)
        k.store_tile(k.fma(self._row(self.sums, panel), decay, added), self.sums, panel, 0)
        k.store_tile(peak, self.peaks, panel, 0)
        return decay

    def _accumulate(self, panel: Size, count: int, decay: Number) -> None:
        totals = self.totals[panel]
        for row, rows in k.tiled(totals.shape[0], self.rows):
            added = self._product(k.subview(self.values.T, [row, 0], [rows, count]), self.scores)
            k.store_tile(k.fma(k.load_tile(totals, row, 0, (rows, self.lanes)), decay, added), totals, row, 0)

    def _finish(self, panel: Size, result: Memref, zero_masked_rows: bool) -> None:
        totals, sums, start = self.totals[panel], self._row(self.sums, panel), self._start(panel)
        for row in k.loop(totals.shape[0]):
            mean = self._row(totals, row) / (sums * self.shrinkage)
            # The sum is 0 or NaN exactly where the definition's weights are NaN.
            k.store_tile(k.select(sums > 0, mean, self.unweighted[row]) if zero_masked_rows else mean, totals, row, 0)

        def write(lane: Number) -> None:
            source, target = totals[:, lane], result[start + lane]
            for column in k.foreach(target.shape[0]):
                target[column] = k.cast(source[column], result.element)

        k.for_((self.first + panel) * self.lanes - start, self.lanes, write)
