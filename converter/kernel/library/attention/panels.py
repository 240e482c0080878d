"""Attention for many queries.

Everything is held transposed, with a panel of adjacent queries along the lanes. The softmax then needs no work across
lanes, and both products take single elements of the keys and values.
"""

import math
from collections.abc import Callable
from functools import partial

from converter import kernel as k
from converter.kernel import Memref, Number
from converter.kernel.arithmetic import Size
from converter.kernel.library.attention.head import KEY_BLOCK, Head

_UNROLLED = 4
# exp(-104) is 0 in float32.
_UNDERFLOW = 104


def attend(head_at: Callable[[Number, Number], Head], batches: Size, heads: int, queries: Size, widths: int) -> None:
    rows, lanes = _tile_shape(queries)
    panels = (queries + lanes - 1) // lanes
    most = max(1, _query_block(queries, widths) // lanes)
    blocks = (panels + most - 1) // most
    per_block = -(-panels // blocks) if isinstance(queries, int) else most
    for batch, head, turn in k.parallel(batches, heads, blocks):
        task = _Task(head_at(batch, head), (rows, lanes), per_block, turn * per_block)
        task.run(k.minimum(panels - turn * per_block, per_block))


def _query_block(queries: Size, widths: int) -> int:
    """The queries that share each copy of a block of keys: as many as fit on the stack and leave enough tasks."""
    if widths > 320:
        return 48
    return 192 if widths <= 192 and isinstance(queries, int) and queries > 768 else 96


def _tile_shape(queries: Size) -> tuple[int, int]:
    """Three vectors of queries, or two where that leaves fewer lanes idle."""
    rows, lanes = k.vector_unit().accumulator()
    narrow = lanes * 2 // 3
    if not isinstance(queries, int) or queries < lanes or -queries % narrow + queries // 32 < -queries % lanes:
        return rows * 3 // 2, narrow
    return rows, lanes


class _Task:
    """Some panels of one head's queries, against all of its keys."""

    def __init__(self, head: Head, tile: tuple[int, int], most: int, first: Size) -> None:
        self.head, self.first = head, first
        self.rows, self.lanes = tile
        self.shrinkage = head.shrinkage()
        width, value_width = head.query.shape[1], head.result.shape[1]
        # With dynamic sizes, the last tile of a block is computed whole.
        block = -(-KEY_BLOCK // self.rows) * self.rows
        self.queries = k.alloca(k.f32, [most, width, self.lanes], zeroed=False).named("queries")
        self.totals = k.alloca(k.f32, [most, value_width, self.lanes], zeroed=False).named("totals")
        self.peaks = k.alloca(k.f32, [most, self.lanes]).named("peaks")
        self.sums = k.alloca(k.f32, [most, self.lanes]).named("sums")
        self.scores = k.alloca(k.f32, [block, self.lanes], zeroed=False).named("scores")
        self.keys = k.alloca(k.f32, [block, width]).named("keys")
        self.values = k.alloca(k.f32, [KEY_BLOCK, value_width], zeroed=False).named("values")
        self.unweighted = k.alloca(k.f32, [value_width]).named("unweighted")

    def run(self, panels: Size) -> None:
        head, hides = self.head, self.head.scoring.hides_later_keys
        for panel in k.loop(panels):
            self._begin(panel)
        if head.zero_masked_rows or hides:
            head.add_unweighted(self.unweighted)
        finite = k.for_(0, self.unweighted.shape[0], lambda column, x: x + self.unweighted[column], 0.0) == 0

        def take_block(start: Size, count: Size) -> None:
            self._copy_block(start, count)
            for panel in k.loop(panels):
                with k.when(~(finite & self._weightless(panel, start)) if hides else True):
                    self._score(panel, start, count)
                    self._accumulate(panel, count, self._weigh(panel, count))

        if isinstance(head.keys, int):
            for start, count in k.tiled(head.keys, KEY_BLOCK):
                take_block(start, count)
        else:
            k.for_(0, head.keys, lambda at: take_block(at, k.minimum(head.keys - at, KEY_BLOCK)), step=KEY_BLOCK)
        for panel in k.loop(panels):
            self._finish(panel)

    def _start(self, panel: Size) -> Size:
        """The last panel overlaps the one before it, so that it is partly filled only if it is the first."""
        return k.maximum(k.minimum((self.first + panel) * self.lanes, self.head.query.shape[0] - self.lanes), 0)

    def _row(self, matrix: Memref, row: Size) -> Number:
        return k.load_tile(matrix, row, 0, (1, self.lanes))

    def _begin(self, panel: Size) -> None:
        query, start, zeros = self.head.query, self._start(panel), k.tile((1, self.lanes), 0.0)
        source = k.subview(query, [start, 0], [k.minimum(query.shape[0], self.lanes), query.shape[1]]).T
        if isinstance(query.shape[0], int):
            for column in k.loop(source.shape[0]):
                k.store_tile(k.cast(self._row(source, column), k.f32), self.queries[panel], column, 0)
        else:
            target = self.queries[panel]
            for column in k.loop(source.shape[0]):
                k.store_tile(zeros, target, column, 0)
            for lane, column in k.foreach(*source.T.shape):
                target[column, lane] = k.cast(source[column, lane], k.f32)
        for column in k.loop(self.totals.shape[1]):
            k.store_tile(zeros, self.totals[panel], column, 0)
        k.store_tile(k.tile((1, self.lanes), -math.inf), self.peaks, panel, 0)

    def _copy_block(self, start: Size, count: Size) -> None:
        """Copies, so that the panels read float32 from the cache whatever the operands' types and strides."""
        for offset, key, value in self.head.placed_parts():
            first, length = start, count
            if len(self.head.parts) > 1:
                first, stop = (k.minimum(k.maximum(x - offset, 0), key.shape[0]) for x in (start, start + count))
                length = stop - first
            place = k.minimum(k.maximum(offset - start, 0), count)
            for source, block, factor in ((key, self.keys, 1), (value, self.values, self.shrinkage)):
                part = k.subview(source, [first, 0], [length, source.shape[1]])
                target = k.subview(block, [place, 0], part.shape)
                for row, column in k.foreach(*part.shape):
                    target[row, column] = k.cast(part[row, column], k.f32) * factor

    def _weightless(self, panel: Size, start: Size) -> Number:
        """Whether the block's keys all follow the panel's queries, and `mask_value` gives them exactly no weight."""
        margin = k.reduce("min", self._row(self.peaks, panel)) - self.head.scoring.mask_value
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

        total = k.for_(0, whole, steps, k.tile((rows, self.lanes), 0.0), step=_UNROLLED)
        if isinstance(depth, int):
            return steps(whole, total, depth - whole)
        return k.for_(whole, depth, partial(steps, count=1), total)

    def _score(self, panel: Size, start: Size, count: Size) -> None:
        is_static = isinstance(count, int) and isinstance(self.head.query.shape[0], int)

        def score_tile(row: Size, rows: int = self.rows) -> None:
            products = self._product(k.subview(self.keys, [row, 0], [rows, self.keys.shape[1]]), self.queries[panel])
            corner = self._start(panel), start + row
            scores = self.head.scoring.scores(products, *corner, transposed=True, clip=not is_static)
            k.store_tile(scores, self.scores, row, 0)

        if is_static:
            for row, rows in k.tiled(count, self.rows):
                score_tile(row, rows)
        else:
            k.for_(0, count, score_tile, step=self.rows)

    def _weigh(self, panel: Size, count: Size) -> Number:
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

    def _accumulate(self, panel: Size, count: Size, decay: Number) -> None:
        totals = self.totals[panel]
        for row, rows in k.tiled(totals.shape[0], self.rows):
            added = self._product(k.subview(self.values.T, [row, 0], [rows, count]), self.scores)
            k.store_tile(k.fma(k.load_tile(totals, row, 0, (rows, self.lanes)), decay, added), totals, row, 0)

    def _finish(self, panel: Size) -> None:
        totals, start, result = self.totals[panel], self._start(panel), self.head.result
        divisor = self._row(self.sums, panel) * self.shrinkage
        for row in k.loop(totals.shape[0]):
            k.store_tile(self._row(totals, row) / divisor, totals, row, 0)

        def write(lane: Number) -> None:
            source, target = totals[:, lane], result[start + lane]
            with k.when(self.head.is_zeroed(start + lane, self.sums[panel, lane])):
                for column in k.loop(source.shape[0]):
                    source[column] = self.unweighted[column]
            for column in k.foreach(target.shape[0]):
                target[column] = k.cast(source[column], result.element)

        k.for_((self.first + panel) * self.lanes - start, k.minimum(result.shape[0], self.lanes), write)
