"""The product kernel's ways to multiply by quantised weights, which stay packed in memory.

A weight is (level - zero) * scale. Each word holds the signed levels of adjacent depths: see `field_place`.
Words, scales and zeros are all in the order of `packed_shape`. Scales or zeros that are the same at every depth have
one block of one row.
"""

import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

from converter import kernel as k
from converter.kernel import Memref, Number
from converter.kernel.library.product import LINE, Patches, Span, Summing, Task, keep, panels_of, parts
from converter.kernel.machine import VectorUnit
from converter.kernel.types import ScalarType

MOST_UNPACKED = 128
"""The depth that is turned into floats at a time. A block of weights with several scales is no deeper."""
_FEW_ROWS, _DIGITS = 6, 3
# The largest number that three signed digits hold, and a range whose inverse is still finite when multiplied by it.
_MOST_WHOLE, _LEAST_RANGE = 127 * 0x010101 - 2.0, 2.0**-100


@cache
def floats_by_levels(unit: VectorUnit, bits: int) -> Summing:
    """The input keeps the precision of float32, so nothing is rounded that the model does not round."""
    per_word = 32 // bits

    def add_up(task: Task, patches: Patches, x: Memref, words: Memref, scales: Memref, zeros: Memref) -> None:
        whole, most = words.shape[2], MOST_UNPACKED // per_word
        for block, at in k.foreach(words.shape[0], parts(whole, most)):
            own = Span.of(at, most, k.minimum(whole, patches.depth // per_word - block * whole))
            with k.when(own.length > 0):
                task.gather(x, patches, Span((block * whole + own.start) * per_word, own.length * per_word))
                part = _Part(task, (words, scales, zeros), block, own, bits)
                k.if_(task.rows.length <= _FEW_ROWS, part.add_row_by_row, part.add_to_all_rows)

    weights = {"words": panels_of(k.i32, unit), "scales": panels_of(k.f32, unit), "zeros": panels_of(k.f32, unit)}
    return Summing.of({"x": k.memref(k.f32, [None] * 3), **weights}, k.f32, add_up, MOST_UNPACKED)


def field_place(depth: int, bits: int) -> int:
    """The lowest bit of the level at this depth of a word. Four adjacent depths lie in four adjacent bytes."""
    return depth % 4 * 8 + depth // 4 * bits


class _Part:
    """Some words of one block. They lie in groups that share a scale, or else all share one."""

    def __init__(self, task: Task, arrays: tuple[Memref, ...], block: Number, own: Span, bits: int) -> None:
        self._task, self._arrays, self._block, self._own, self._bits = task, arrays, block, own, bits
        self._per_word, self._group = 32 // bits, arrays[0].shape[2] // arrays[1].shape[2]
        self._groups, self._is_first = parts(own.length, self._group), (block == 0) & (own.start == 0)

    def add_to_all_rows(self) -> None:
        """Arithmetic sets the pace, so each panel is turned into floats once, in the first-level cache."""
        task, bits, per_word = self._task, self._bits, self._per_word
        weights = k.alloca(k.f32, [MOST_UNPACKED // per_word, per_word, task.lanes], zeroed=False).named("weights")
        for panel in k.loop(task.panels.length):
            read, parameters = self._panel(panel)
            for group in k.loop(self._groups):
                scale, zero = parameters(group)

                def unpack(word: Number, scale: Number = scale, zero: Number = zero, read: Any = read) -> None:
                    packed, target = read(word), weights[word]
                    for depth in range(per_word):
                        level = packed << (32 - bits - field_place(depth, bits)) >> (32 - bits)
                        k.store_tile((k.cast(level, k.f32) - zero) * scale, target, depth, 0)

                k.for_(*self._words_of(group), unpack)
            right = k.fuse(weights, 0, 1)[: self._own.length * per_word]
            task.add_panel(right, panel, self._is_first, task.height, lambda *_: None)

    def add_row_by_row(self) -> None:
        """Memory should set the pace, and making floats of the levels would be slower than that.

        So the row becomes integers of 24 bits, as many as a float has, and each of their bytes is multiplied in turn.
        """
        task, per_word = self._task, self._per_word
        digits = k.alloca(k.i8, [_DIGITS, MOST_UNPACKED // 4, 4], zeroed=False).named("digits")
        by_word = k.expand(k.words(digits), 1, [MOST_UNPACKED // per_word, per_word // 4])
        totals = k.alloca(k.f32, [MOST_UNPACKED // per_word], zeroed=False)
        for row in k.loop(task.rows.length):
            x = task.gathered[row : row + 1, : self._own.length * per_word]
            unit = _split(k.subview(x, [0, 0], [1, x.shape[1]]), k.fuse(digits, 1, 2))
            for group in k.loop(self._groups):
                first, stop = self._words_of(group)
                totals[group] = k.reduce("sum", _folded(x[:, first * per_word : stop * per_word], operator.add))
            for panel in k.loop(task.panels.length):
                add = partial(self._add_group, *self._panel(panel), by_word, unit, totals)
                keep(
                    k.for_(0, self._groups, add, k.tile((1, task.lanes), 0.0)), task.sums_of(panel), row, self._is_first
                )

    def _add_group(
        self, read: Any, parameters: Any, digits: Memref, unit: Number, totals: Memref, group: Number, total: Number
    ) -> Number:
        middle, mask = 2 ** (self._bits - 1), 2**self._bits - 1

        def add_word(word: Number, *sums: Number) -> list[Number]:
            # The levels are the unsigned factor, so their middle is added now and taken off below.
            packed, added = read(word) ^ _each_byte(sum(middle << at for at in range(0, 8, self._bits))), list(sums)
            for quad in range(self._per_word // 4):
                levels = packed >> quad * self._bits & _each_byte(mask)
                added = [k.dot_bytes(levels, digits[place, word, quad], each) for place, each in enumerate(added)]
            return added

        sums = k.for_(
            *self._words_of(group), add_word, (k.tile((1, self._task.lanes), k.constant(0, k.i32)),) * _DIGITS
        )
        whole = reduce(lambda high, low: k.fma(high, 256.0, low), (k.cast(each, k.f32) for each in reversed(sums)))
        scale, zero = parameters(group)
        return k.fma(k.fma(zero + middle, -totals[group], whole * unit), scale, total)

    def _words_of(self, group: Number) -> tuple[Number, Number]:
        return group * self._group, k.minimum((group + 1) * self._group, self._own.length)

    def _panel(self, panel: Number) -> tuple[Callable[[Number], Number], Callable[[Number], tuple[Number, Number]]]:
        """What reads a row of words, and what reads the scales and zeros of a group. Both fetch the next panel's."""
        task, own, shape = self._task, self._own, (1, self._task.lanes)
        words, scales, zeros = (
            x[k.minimum(self._block, x.shape[0] - 1), task.panels.start + panel] for x in self._arrays
        )
        upcoming, words = task.upcoming(self._block, panel), words[own.start : own.start + own.length]

        def fetch(array: Memref, row: Number) -> None:
            for line in range(0, task.lanes, LINE):
                k.prefetch(array, *upcoming, row, line)

        def read(word: Number) -> Number:
            fetch(self._arrays[0], own.start + word)
            return k.load_tile(words, word, 0, shape)

        def parameters(group: Number) -> tuple[Number, Number]:
            fetch(self._arrays[1], group)
            return k.load_tile(scales, group, 0, shape), k.load_tile(
                zeros, k.minimum(group, zeros.shape[0] - 1), 0, shape
            )

        return read, parameters


def _split(x: Memref, digits: Memref) -> Number:
    """Writes a row as signed digits to the base 256, the lowest first, and returns what 1 of them stands for."""
    largest = k.maximum(k.reduce("max", _folded(x, lambda most, values: k.maximum(abs(values), most))), _LEAST_RANGE)
    factor, shape = _MOST_WHOLE / largest, (1, k.vector_unit().lanes)

    def split(at: Number) -> None:
        rest = k.cast(k.round_even(k.load_tile(x, 0, at, shape, clip=True) * factor), k.i32)
        for place in range(_DIGITS):
            k.store_tile(k.cast(rest, k.i8), digits, place, at)
            rest = (rest + 128) >> 8

    k.for_(0, x.shape[1], split, step=shape[1])
    return largest / _MOST_WHOLE


def _folded(row: Memref, combine: Callable[[Number, Number], Number]) -> Number:
    shape = 1, k.vector_unit().lanes

    def step(at: Number, result: Number) -> Number:
        return combine(result, k.load_tile(row, 0, at, shape, clip=True))

    return k.for_(0, row.shape[1], step, k.tile(shape, 0.0), step=shape[1])


def _each_byte(byte: int) -> int:
    return int.from_bytes(bytes([byte] * 4), signed=True)


@cache
def bytes_by_bytes(unit: VectorUnit, element: ScalarType) -> Summing:
    """The exact sums of (x - its zero) * (level - its zero). Patches count words of four channels."""
    # The processor multiplies unsigned by signed bytes. Flipping the top bit of a signed one adds 128 to it.
    shift = 128 * element.signed

    def add_up(
        task: Task, patches: Patches, x: Memref, words: Memref, totals: Memref, zeros: Memref, x_zero: Memref
    ) -> None:
        zero, flip = x_zero[()] + shift, k.constant(shift, k.i32) * _each_byte(1)
        task.recode = lambda elements, is_inside: k.select(is_inside, elements ^ flip, zero * _each_byte(1))
        totals, zeros = (
            each[0, task.panels.start : task.panels.start + task.panels.length, 0] for each in (totals, zeros)
        )
        lanes, nothing = (1, task.lanes), k.constant(0, k.i32)
        seen = k.for_(
            0, zeros.shape[0], lambda at, seen: seen | k.load_tile(zeros, at, 0, lanes), k.tile(lanes, nothing)
        )
        has_zeros = k.reduce("max", k.cast(seen != 0, k.i32)) > 0
        row_sums = k.alloca(k.i32, [task.gathered.shape[0]])
        for block in k.loop(words.shape[0]):
            depth = Span.of(block, words.shape[2], patches.depth)
            task.gather(k.words(x), patches, depth)
            task.multiply(words, block, depth.length)
            with k.when(has_zeros):
                _add_row_sums(task.gathered[: task.rows.length, : depth.length], zero, row_sums)
        # sum((x - a) * (w - b)) = sum(x * w) - a * sum(w) - b * sum(x - a)
        with k.when(has_zeros | (zero != 0)):
            for panel in k.loop(task.panels.length):
                sums, own = task.sums_of(panel), k.load_tile(zeros, panel, 0, lanes)
                offset = k.load_tile(totals, panel, 0, lanes) * zero
                for row in k.loop(task.rows.length):
                    k.store_tile(k.load_tile(sums, row, 0, lanes) - offset - own * row_sums[row], sums, row, 0)

    weights = dict.fromkeys(("words", "totals", "zeros"), panels_of(k.i32, unit))
    operands = {"x": k.memref(element, [None, None, None, 4]), **weights, "x_zero": k.memref(k.i32, [])}
    return Summing.of(operands, k.i32, add_up)


def _add_row_sums(rows: Memref, zero: Number, sums: Memref) -> None:
    shape = 1, k.vector_unit().lanes
    for row in k.loop(rows.shape[0]):

        def add(at: Number, total: Number, row: Number = row) -> Number:
            return k.dot_bytes(k.load_tile(rows, row, at, shape, clip=True), _each_byte(1), total)

        total = k.for_(0, rows.shape[1], add, k.tile(shape, k.constant(0, k.i32)), step=shape[1])
        sums[row] = sums[row] + k.reduce("sum", total) - zero * k.cast(4 * rows.shape[1], k.i32)
