"""What a padded module takes for granted about its sizes.

A stage is padded for one example call. Whatever the rewriting asks of the sizes is answered for that example, and kept
as a guard. The module then serves exactly the calls for which every guard holds.
"""

from collections.abc import Mapping

from converter import dims
from converter.dims import Dim, Size
from converter.errors import UnsupportedOpError


class UnsuitedSizesError(Exception):
    """The example's sizes are invalid for an op, or too odd to pad. Exact compilation tells which."""


class Assumptions:
    def __init__(self, example: Mapping[str, int], largest: Mapping[str, int]) -> None:
        """Both give a value for each symbol."""
        self._example, self._largest = example, largest
        self._bounds: dict[Size, int] = {}
        self._equals: dict[Size, Size] = {}
        self.guards: dict[Size, None] = {}
        """Each must be at least 0."""

    def holds(self, margin: Size) -> bool:
        """Whether `margin >= 0`, which from now on is assumed to stay as it is."""
        answer = _at(margin, self._example) >= 0
        if dims.bounds(guard := margin if answer else -margin - 1)[0] < 0:
            self.guards[guard] = None
        return answer

    def require(self, *margins: Size) -> None:
        if not all(map(self.holds, margins)):
            raise UnsuitedSizesError

    def are_equal(self, left: Size, right: Size) -> bool:
        left, right = self.simplest(left), self.simplest(right)
        if left == right:
            return True
        if not self.holds(-(left - right) * (left - right)):
            return False
        kept, dropped = sorted((left, right), key=lambda size: (isinstance(size, Dim), len(str(size))))
        self._equals[dropped] = kept
        return True

    def common(self, first: Size, *others: Size) -> Size:
        """The one size that all of these must be."""
        if not all(self.are_equal(first, other) for other in others):
            raise UnsuitedSizesError
        return self.simplest(first)

    def simplest(self, size: Size) -> Size:
        """The same answer for all sizes that are assumed to be equal."""
        while size in self._equals:
            size = self._equals[size]
        return size

    def look_equal(self, left: Size, right: Size) -> bool:
        """Whether they agree by more than the example's chance. It assumes nothing."""
        return all(_at(left - right, values) == 0 for values in (self._example, self._largest))

    def pinned(self, size: Size) -> int:
        self.are_equal(size, value := _at(size, self._example))
        return value

    def bound(self, size: Size) -> int:
        """The length of an axis of this true size, with its padding."""
        if size not in self._bounds:
            if dims.is_unwieldy(size):
                raise UnsupportedOpError("the formula of a size is too long")
            least = int(isinstance(size, Dim))
            self._bounds[size] = max(least, _at(size, self._example), _at(size, self._largest))
            self.require(size, self._bounds[size] - size)
        return self._bounds[size]


def _at(size: Size, values: Mapping[str, int]) -> int:
    try:
        number = dims.substitute(size, values)
    except ZeroDivisionError:
        raise UnsuitedSizesError from None
    assert not isinstance(number, Dim)
    return number
