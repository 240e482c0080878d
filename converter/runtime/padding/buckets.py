"""Rounds the sizes of a call up to bounds, so that many calls share a compilation."""

from collections.abc import Sequence
from typing import NamedTuple

from converter import dims
from converter.dims import Size

_LEAST_CACHE = 256
# A number beyond this is no size, but a mark such as "to the end".
_LARGEST_PADDED = 1 << 24

Terms = tuple[int, ...]
"""A size, as a constant and then the positions of the symbols that are added to it."""


class Axis(NamedTuple):
    """A dynamic axis of an operand, or a number that decides a shape."""

    name: object
    """Axes of one name and size get one symbol."""
    most: int | None = None
    is_past: bool = False
    """Whether a cache grows along it."""
    is_total: bool = False
    """Whether it covers a cache and what is new, as the attention mask of a decoder does."""
    is_batch: bool = False


class Bucket(NamedTuple):
    sizes: tuple[Terms, ...]
    """One for each axis."""
    ranges: tuple[tuple[int, int], ...]
    """The least and the greatest value of each symbol."""

    def symbols(self) -> list[dims.Dim]:
        return [dims.symbol(f"s{position}", *limits) for position, limits in enumerate(self.ranges)]

    def formulas(self) -> list[Size]:
        symbols = self.symbols()
        return [sum((symbols[position] for position in added), constant) for constant, *added in self.sizes]


def rung(size: int, *, coarse: bool) -> tuple[int, int]:
    """The sizes that share a bound with this one. The first rung also has 0.

    Fine rungs end at 2, 4 ... 128, and then in quarters: 160, 192, 224, 256, 320. Coarse ones, for code that skips its
    padding, end at 8, 32, 128, and then at each power of two.
    """
    if size > 128:
        step = 1 << (size - 1).bit_length() - (1 if coarse else 3)
        return (low := (size - 1) // step * step) + 1, low + step
    ends = (8, 32, 128) if coarse else (2, 4, 8, 16, 32, 64, 128)
    return max((end + 1 for end in ends if end < size), default=0), min(end for end in ends if end >= size)


def capacity(length: int) -> int:
    """The slots of a cache that holds so many."""
    return max(_LEAST_CACHE, 1 << (length - 1).bit_length())


def bucket_of(axes: Sequence[Axis], sizes: Sequence[int], *, coarse: bool) -> tuple[Bucket, list[int]]:
    """The bucket, and the value of each of its symbols. A size of 1 stays static, since it may be broadcast."""
    values: list[int] = []
    ranges: list[tuple[int, int]] = []

    def terms(axis: Axis, size: int) -> Terms:
        if not axis.is_past and (size == 1 or not 0 <= size <= _LARGEST_PADDED):
            return (size,)
        least, most = (0, capacity(size)) if axis.is_past else rung(size, coarse=coarse)
        values.append(size)
        ranges.append((least, most if axis.is_past or axis.most is None else min(most, max(size, axis.most))))
        return 0, len(values) - 1

    pairs = list(zip(axes, sizes, strict=True))
    distinct = dict.fromkeys(pairs)
    past = next((pair for pair in distinct if pair[0].is_past), None)
    found: dict[tuple[object, int], Terms] = {}
    lengths: dict[int, Terms] = {}
    # Totals come last, as the cache's length plus that of the new tokens.
    for axis, size in sorted(distinct, key=lambda pair: pair[0].is_total):
        if (axis.name, size) in found:
            continue
        if axis.is_total and past and size >= past[1]:
            new = lengths.get(size - past[1]) or terms(axis, size - past[1])
            found[axis.name, size] = (*new, *found[past[0].name, past[1]][1:])
        else:
            found[axis.name, size] = terms(axis, size)
            if not axis.is_past and not axis.is_batch:
                lengths.setdefault(size, found[axis.name, size])
    return Bucket(tuple([found[axis.name, size] for axis, size in pairs]), tuple(ranges)), values
