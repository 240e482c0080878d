"""Arithmetic on the sizes of a decoder, which knows that the past and the new tokens fit its slots."""

from dataclasses import dataclass
from functools import cached_property

from converter import dims
from converter.dims import Atom, Call, Dim, Shape, Size
from converter.errors import UnsupportedOpError

PAST = "<past>"


@dataclass(frozen=True)
class Lengths:
    slots: int
    step: Size
    """The number of new tokens."""

    @cached_property
    def past(self) -> Dim:
        return dims.symbol(PAST, 0, self.slots - dims.bounds(self.step)[0])

    def grows(self, size: Size) -> bool:
        return isinstance(size, Dim) and self.past.atom in dims.symbols(size)

    def growing(self, shape: Shape | None) -> list[int]:
        return [axis for axis, size in enumerate(shape or ()) if self.grows(size)]

    def largest(self, size: Size) -> Size:
        """The size when all slots are full, which is refused unless no shorter past gives a larger one."""
        for monomial, factor in size.terms.items() if isinstance(size, Dim) else ():
            parts = [dims.from_atom(atom) for atom in monomial]
            others = [part for part in parts if part != self.past]
            is_rising = factor > 0 and all(dims.at_most(0, part) and not self.grows(part) for part in others)
            if any(map(self.grows, parts)) and not is_rising:
                raise UnsupportedOpError(
                    f"the size {size} does not grow steadily with the cache. Has the model fewer than {self.slots} "
                    "positions?"
                )
        return dims.substitute(size, {PAST: self.slots - self.step})

    def at_most(self, left: Size, right: Size) -> bool:
        by_free_slots = {PAST: self.slots - self.step - dims.symbol("<free>")}
        return dims.at_most(left, right) or dims.at_most(*(dims.substitute(s, by_free_slots) for s in (left, right)))

    def settled(self, size: Size) -> Size:
        """Without the choices that the slots decide: with 64 slots, min(past + step, 1024) is past + step."""
        if not isinstance(size, Dim) or not self.grows(size):
            return size
        terms = (dims.product(map(self._settled, monomial)) * factor for monomial, factor in size.terms.items())
        return sum(terms, 0)

    def _settled(self, atom: Atom) -> Size:
        if not isinstance(atom, Call):
            return dims.from_atom(atom)
        left, right = self.settled(atom.left), self.settled(atom.right)
        if atom.function not in ("min", "max"):
            return left // right if atom.function == "floordiv" else dims.broadcast(left, right)
        for low, high in ((left, right), (right, left)):
            if self.at_most(low, high):
                return low if atom.function == "min" else high
        return dims.minimum(left, right) if atom.function == "min" else dims.maximum(left, right)
