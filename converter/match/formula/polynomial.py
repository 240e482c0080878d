"""Sums of products of powers, in a canonical form: two spellings of one formula give equal polynomials."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from functools import reduce
from itertools import starmap
from operator import mul
from typing import Any, NamedTuple, TypeAlias

Monomial: TypeAlias = frozenset[tuple[Any, float]]
"""Atoms with their exponents. An atom is a tensor, a symbolic size, an `Unknown` or a `Call`."""

_CANCELS = 1e-12
_MOST_TERMS = 64
_HIGHEST_POWER = 4


class Call(NamedTuple):
    """What a polynomial cannot express.

    "Group" is a sum in brackets, under a power. "Floor" is the maximum of the argument and the parameter. "Sum" and
    "Peak" are the sum and the maximum along the axes in the parameter. "Exp", "Log" and "Abs" are what they say.
    """

    function: str
    argument: Polynomial
    parameter: Any = None


class Unknown(NamedTuple):
    """A number of a definition, such as an epsilon, that is not negative."""

    name: str


class Polynomial:
    """Operations raise ArithmeticError where the result is not finite, or too large to be a known block."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, float]) -> None:
        if len(terms) > _MOST_TERMS or not all(map(math.isfinite, terms.values())):
            raise ArithmeticError
        self.terms = terms
        self._hash: int | None = None

    @classmethod
    def of(cls, atom: Hashable, exponent: float = 1) -> Polynomial:
        return cls({frozenset({(atom, exponent)}): 1})

    @classmethod
    def constant(cls, number: float) -> Polynomial:
        return cls({frozenset(): number} if number else {})

    @classmethod
    def total(cls, terms: Iterable[tuple[Monomial, float]], tolerance: float = _CANCELS) -> Polynomial:
        """The sum of terms. Two that cancel to within the relative tolerance leave nothing."""
        found: dict[Monomial, float] = {}
        for monomial, factor in terms:
            found[monomial] = found.get(monomial, 0) + factor
            if abs(found[monomial]) <= tolerance * abs(factor):
                del found[monomial]
        return cls(found)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    @property
    def number(self) -> float | None:
        """Its value, if it has no atom."""
        return None if any(self.terms) else self.terms.get(frozenset(), 0.0)

    @property
    def single(self) -> tuple[Monomial, float] | None:
        """Its term, if it has just one."""
        return next(iter(self.terms.items())) if len(self.terms) == 1 else None

    def atoms(self) -> Iterator[Any]:
        """Those of its terms, not those inside calls. They may repeat."""
        return (atom for monomial in self.terms for atom, _ in monomial)

    def leaves(self) -> Iterator[Any]:
        """The tensors and sizes that it depends on. They may repeat."""
        for atom in self.atoms():
            yield from atom.argument.leaves() if isinstance(atom, Call) else (atom,)

    def coefficient(self, part: Polynomial) -> Polynomial:
        """What multiplies `part`, a single term."""
        ((monomial, factor),) = part.terms.items()
        return Polynomial({m - monomial: f / factor for m, f in self.terms.items() if monomial <= m})

    def opened(self) -> Polynomial:
        """Without the brackets that a product of roots has left under a whole power: √(a + b) · √(a + b) is a + b."""
        if (term := self.single) is None:
            return self
        return reduce(mul, starmap(_atom_power, term[0]), Polynomial.constant(term[1]))

    def minus(self, other: Polynomial, tolerance: float) -> Polynomial:
        return Polynomial.total([*self.terms.items(), *((m, -f) for m, f in other.terms.items())], tolerance)

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.total([*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self.minus(other, _CANCELS)

    def __mul__(self, other: Polynomial | float) -> Polynomial:
        if not isinstance(other, Polynomial):
            return Polynomial.total((monomial, factor * other) for monomial, factor in self.terms.items())
        return Polynomial.total((_times(a, b), f * g) for a, f in self.terms.items() for b, g in other.terms.items())

    def __truediv__(self, other: Polynomial) -> Polynomial:
        return self * other**-1

    def __pow__(self, exponent: float) -> Polynomial:
        whole = float(exponent).is_integer()
        if (number := self.number) is not None and (whole or number >= 0):
            return Polynomial.constant(float(number) ** exponent)
        if term := self.single:
            monomial, factor = term
            if whole or (factor > 0 and all(_is_positive(atom) for atom, _ in monomial)):
                powers = frozenset((atom, power * exponent) for atom, power in monomial)
                return Polynomial({powers: factor**exponent}).opened()
        if whole and 0 < exponent <= _HIGHEST_POWER:
            return self if exponent == 1 else self * self ** (exponent - 1)
        return Polynomial.of(Call("Group", self), exponent)


def calls(formula: Polynomial, *functions: str) -> list[Call]:
    """The calls of these functions among the atoms of a formula."""
    return list(dict.fromkeys(a for a in formula.atoms() if isinstance(a, Call) and a.function in functions))


def lone_call(formula: Polynomial, function: str) -> Call | None:
    """The call that a formula consists of, if it is no more than that."""
    return next((call for call in calls(formula, function) if formula == Polynomial.of(call)), None)


def sums_in(formula: Polynomial) -> Iterator[Call]:
    """Its sums over axes, those inside other calls included. They may repeat."""
    for atom in formula.atoms():
        if isinstance(atom, Call):
            yield from [atom] if atom.function == "Sum" else sums_in(atom.argument)


def _times(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers.get(atom, 0) + power
    return frozenset(item for item in powers.items() if item[1])


def _is_positive(atom: Any) -> bool:
    """Whether a root may be taken of the atom apart from its neighbours."""
    return isinstance(atom, Call) and atom.function in ("Group", "Exp")


def _atom_power(atom: Any, power: float) -> Polynomial:
    function = atom.function if isinstance(atom, Call) and power > 0 else None
    if (function == "Group" and power % 1 == 0) or (function == "Abs" and power % 2 == 0):
        return atom.argument**power
    return Polynomial.of(atom, power) if power else Polynomial.constant(1)
