"""The operands of one head, and what happens to its products before the softmax."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from converter import kernel as k
from converter.kernel import Memref, Number
from converter.kernel.arithmetic import Size

KEY_BLOCK = 64


@dataclass
class Scoring:
    """The bias and the mask are [queries, keys]."""

    bias: Memref | None
    mask: Memref | None
    scale: float
    causal: bool
    softcap: float
    mask_value: float
    bias_after_mask: bool

    def scores(self, products: Number, query: Size, key: Size, *, transposed: bool, clip: bool) -> Number:
        """Of a tile that starts at this query and key. With `clip`, it may reach past the last of them."""

        def block(matrix: Memref) -> Number:
            matrix, corner = (matrix.T, (key, query)) if transposed else (matrix, (query, key))
            rows, lanes = (1 if step == 0 else n for n, step in zip(products.shape, matrix.type.strides, strict=True))

            def load(clip: bool = False) -> Number:
                return k.load_tile(matrix, *corner, (rows, lanes), clip=clip)

            if not clip:
                return load()
            is_inside = (corner[0] + rows <= matrix.shape[0]) & (corner[1] + lanes <= matrix.shape[1])
            return k.if_(is_inside, load, lambda: load(clip=True))

        def if_earlier(row: Number, column: Number, score: Number) -> Number:
            keys, queries = (row, column) if transposed else (column, row)
            return k.select(keys + k.cast(key - query, k.i32) <= queries, score, self.mask_value)

        x = k.tanh(products * (self.scale / self.softcap)) * self.softcap if self.softcap else products * self.scale
        bias = None if self.bias is None else k.cast(block(self.bias), k.f32)
        if bias is not None and not self.bias_after_mask:
            x = x + bias
        if self.mask is not None:
            x = k.select(block(self.mask), x, self.mask_value)
        if self.causal:
            x = k.apply(if_earlier, x)
        return x + bias if bias is not None and self.bias_after_mask else x

    def hides_row(self, query: Size, keys: Size) -> Number:
        """Whether the bias and the mask alone give this query the score -inf for every key."""

        def count_seen(key: Number, seen: Number) -> Number:
            x = self.scores(k.tile((1, 1), 0.0), query, key, transposed=False, clip=False)
            return seen + k.select(k.reduce("sum", x) == -math.inf, 0.0, k.constant(1, k.f32))

        return k.for_(0, keys, count_seen, k.constant(0, k.f32)) == 0

    @property
    def hides_later_keys(self) -> bool:
        return self.causal and (self.bias is None or not self.bias_after_mask)


class Head(NamedTuple):
    result: Memref
    query: Memref
    parts: list[tuple[Memref, Memref]]
    """Keys and values: those of the cache if there is one, and then the new ones."""
    keys: Size
    scoring: Scoring
    zero_masked_rows: bool
    keep_nan: bool

    def is_zeroed(self, query: Size, total: Number) -> Number:
        """Whether all weights of this query are set to 0, given their sum before the division."""
        # The sum is 0 or NaN exactly where the definition's weights are NaN, or there are none.
        if not self.zero_masked_rows:
            return k.cast(self.keys, k.index) == 0
        if not self.keep_nan:
            return ~(total > 0)
        return k.if_(total > 0, lambda: k.constant(False, k.boolean), lambda: self.scoring.hides_row(query, self.keys))

    def placed_parts(self) -> Iterator[tuple[Size, Memref, Memref]]:
        """Each with the index of its first key."""
        offset = 0
        for key, value in self.parts:
            yield offset, key, value
            offset = offset + key.shape[0]

    def shrinkage(self) -> Number | float:
        """A power of two below 1 / keys. Weights are not yet divided by their sum, so totals could overflow."""
        if isinstance(self.keys, int):
            return 0.5 ** self.keys.bit_length()
        return k.for_(0, 31, lambda bit, factor: k.select(self.keys >> bit > 0, factor * 0.5, factor), 1.0)

    def add_unweighted(self, total: Memref) -> None:
        """The result where all weights are 0: that is 0, or NaN in a column with a value that is not finite."""
        for _, value in self.parts:
            for row, column in k.foreach(*value.shape):
                total[column] += k.cast(value[row, column], k.f32) * 0
