"""Symbolic sizes: integer polynomials over named dimensions, in a canonical form.

Two sizes that compare equal are equal for every input. Two that compare unequal may still coincide at run time.
Arithmetic that leaves no symbol gives a plain `int`. This is not sympy, because importing that takes longer than
converting a small model.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from numbers import Integral
from typing import Literal, NamedTuple, TypeAlias

__all__ = ["Dim", "Shape", "Size", "bounds", "maximum", "minimum", "substitute", "symbol"]
__members__ = {"Dim": "name"}

_LONGEST_FORMULA = 160
# Every layer of a model repeats the same few sums.
_remembered = lru_cache(maxsize=4096, typed=True)


class Symbol(NamedTuple):
    name: str
    lower: float
    upper: float
    label: str = ""
    """What the model calls it, where that is also the name of another size."""

    def __str__(self) -> str:
        return self.name


class Call(NamedTuple):
    """What a polynomial cannot express. `broadcast` is `right` where `left` is 1, else `left`."""

    function: Literal["floordiv", "min", "max", "broadcast"]
    left: Size
    right: Size

    def __str__(self) -> str:
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Atom, ...]


class Dim:
    """A size that is known only at run time. It has `+ - * // %`; use `bounds` to order sizes."""

    __slots__ = ("_hash", "_length", "_text", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self._text = ""
        self._length: int = len(terms) + sum(_atom_length(atom) for monomial in terms for atom in monomial)

    @property
    def atom(self) -> Atom | None:
        """The symbol or call that this size consists of, if it is no more than that."""
        (monomial, factor), *others = self.terms.items()
        return monomial[0] if not others and factor == 1 and len(monomial) == 1 else None

    @property
    def name(self) -> str | None:
        """The name, if this is a bare symbol."""
        return atom.name if isinstance(atom := self.atom, Symbol) else None

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Dim], tuple[dict[Monomial, int]]]:
        # Hashes of strings differ between processes.
        return Dim, (self.terms,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self._hash == other._hash and self.terms == other.terms

    def __repr__(self) -> str:
        def term(monomial: Monomial, factor: int) -> str:
            return "*".join(map(str, monomial if factor == 1 and monomial else (factor, *monomial)))

        # Atoms are sorted by their text, so a nested size would be spelled twice for each level around it.
        if not self._text:
            ordered = sorted(self.terms, key=_rank, reverse=True)
            self._text = " + ".join(term(monomial, self.terms[monomial]) for monomial in ordered).replace("+ -", "- ")
        return self._text

    def __add__(self, other: Size) -> Size:
        return _sum(self, other) if _is_size(other) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return _product(self, other) if _is_size(other) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self


Size: TypeAlias = int | Dim
Shape: TypeAlias = tuple[Size, ...]


def symbol(name: str, lower: float = 0, upper: float = math.inf) -> Dim:
    """A named size within inclusive bounds. Tensors may be empty, so the default lower bound is 0."""
    return from_atom(Symbol(name, lower, upper))


@_remembered
def from_atom(atom: Atom) -> Dim:
    return Dim({(atom,): 1})


@_remembered
def bounds(size: Size) -> tuple[float, float]:
    """Inclusive limits that the size never leaves. They need not be tight."""
    low: float = 0
    high: float = 0
    for monomial, factor in _terms(size).items():
        least, most = reduce(_interval_product, [(factor, factor), *map(_atom_bounds, monomial)])
        low, high = low + least, high + most
    return low, high


@_remembered
def at_most(left: Size, right: Size) -> bool:
    """Whether `left <= right` can be shown for every input."""
    if bounds(right - left)[0] >= 0:
        return True
    if (call := _call(left, "min")) and (at_most(call.left, right) or at_most(call.right, right)):
        return True
    if (call := _call(right, "max")) and (at_most(left, call.left) or at_most(left, call.right)):
        return True
    call = _call(left, "floordiv")
    return bool(call and bounds(call.left)[0] >= 0 and bounds(call.right)[0] >= 1 and at_most(call.left, right))


def minimum(left: Size, right: Size) -> Size:
    """The smaller of two sizes."""
    return left if at_most(left, right) else right if at_most(right, left) else _symmetric("min", left, right)


def maximum(left: Size, right: Size) -> Size:
    """The larger of two sizes."""
    return right if at_most(left, right) else left if at_most(right, left) else _symmetric("max", left, right)


@_remembered
def broadcast(left: Size, right: Size) -> Size:
    """The size that two broadcast to. Raises ValueError if they never can."""
    if left == right or right == 1:
        return left
    if left == 1:
        return right
    if not isinstance(left, Dim) and not isinstance(right, Dim):
        raise ValueError(f"sizes {left} and {right} do not broadcast")
    if not isinstance(right, Dim):
        return right
    for one, other in ((left, right), (right, left)):
        if _is_never_one(one) or _absorbs(one, other):
            return one
    return _symmetric("broadcast", left, right)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule on symbolic shapes. Raises ValueError if they never can broadcast."""
    if len(distinct := set(map(tuple, shapes)) - {()}) == 1:
        return distinct.pop()
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(reduce(broadcast, sizes) for sizes in zip(*padded, strict=True))


def product(sizes: Iterable[Size]) -> Size:
    return reduce(operator.mul, sizes, 1)


def ceildiv(left: Size, right: Size) -> Size:
    """Division by a positive size, rounded up."""
    return (left + right - 1) // right


def is_static(shape: Iterable[Size] | None) -> bool:
    return shape is not None and not any(isinstance(size, Dim) for size in shape)


def is_unwieldy(size: Size) -> bool:
    """Whether a formula is too long to build on. A chain of ops can double its length at each step."""
    return isinstance(size, Dim) and size._length > _LONGEST_FORMULA


@_remembered
def symbols(size: Size) -> tuple[Symbol, ...]:
    """The symbols that a size depends on."""
    atoms = (atom for monomial in _terms(size) for atom in monomial)
    found = ([atom] if isinstance(atom, Symbol) else symbols(atom.left) + symbols(atom.right) for atom in atoms)
    return tuple(dict.fromkeys(itertools.chain.from_iterable(found)))


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """The size with symbols replaced by name. Symbols that `values` lacks stay."""
    if not isinstance(size, Dim):
        return size
    return composed(size, {from_atom(symbol): values[symbol.name] for symbol in symbols(size) if symbol.name in values})


def composed(size: Size, known: Mapping[Dim, Size]) -> Size:
    """The size with the largest parts replaced that are `known`."""
    return _composed(size, frozenset((part, n if isinstance(n, Dim) else int(n)) for part, n in known.items()))


@_remembered
def _composed(size: Size, known: frozenset[tuple[Dim, Size]]) -> Size:
    if not isinstance(size, Dim):
        return size
    if size in (replacements := dict(known)) or isinstance(size.atom, Symbol):
        return replacements.get(size, size)
    if isinstance(call := size.atom, Call):
        return _FUNCTIONS[call.function](_composed(call.left, known), _composed(call.right, known))
    terms = (product(_composed(from_atom(atom), known) for atom in each) * n for each, n in size.terms.items())
    return reduce(operator.add, terms)


@_remembered
def labelled(size: Size) -> Size:
    """The size as it is where all dimensions that the model calls by one name are equal."""
    return substitute(size, {s.name: symbol(s.label, s.lower, s.upper) for s in symbols(size) if s.label})


def _atom_length(atom: Atom) -> int:
    return 1 + sum(part._length for part in atom if isinstance(part, Dim))


def _is_size(other: object) -> bool:
    return isinstance(other, Dim | int | Integral)


@_remembered
def _sum(left: Dim, right: Size) -> Size:
    return _polynomial([*left.terms.items(), *_terms(right).items()])


@_remembered
def _product(left: Dim, right: Size) -> Size:
    pairs = itertools.product(left.terms.items(), _terms(right).items())
    return _polynomial((tuple(sorted(a + b, key=str)), m * n) for (a, m), (b, n) in pairs)


def _terms(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Dim) else {(): operator.index(size)}


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    total = {monomial: factor for monomial, factor in total.items() if factor}
    return Dim(total) if any(total) else total.get((), 0)


def _rank(monomial: Monomial) -> tuple[int, list[str]]:
    return len(monomial), list(map(str, monomial))


def _call(size: Size, function: str) -> Call | None:
    atom = size.atom if isinstance(size, Dim) else None
    return atom if isinstance(atom, Call) and atom.function == function else None


def _symmetric(function: Literal["min", "max", "broadcast"], left: Size, right: Size) -> Dim:
    return from_atom(Call(function, *sorted((left, right), key=str)))


def _is_never_one(size: Size) -> bool:
    return math.gcd(*_terms(size).values()) != 1 or bounds(size)[0] > 1


def _absorbs(size: Size, other: Size) -> bool:
    """Whether `size` can be 1 only where `other` is 1 too, or cannot broadcast with it."""
    if call := _call(other, "min"):
        # A table sliced to the sequence length.
        return any(a == size and bounds(b)[0] >= 1 for a, b in ((call.left, call.right), (call.right, call.left)))
    call = _call(size, "broadcast")
    return bool(call and any(part == other or _absorbs(part, other) for part in (call.left, call.right)))


def _exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """Long division of polynomials; None if it leaves a remainder."""
    lead = max(_terms(divisor), key=_rank)
    quotient: Size = 0
    while dividend != 0:
        top = max(_terms(dividend), key=_rank)
        factor, remainder = divmod(_terms(dividend)[top], _terms(divisor)[lead])
        rest = list(top)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if remainder:
            return None
        step = _polynomial([(tuple(rest), factor)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


@_remembered
def _floordiv(dividend: Size, divisor: Size) -> Size:
    if (exact := _exact_quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, Dim) or divisor < 0:
        return from_atom(Call("floordiv", dividend, divisor))
    divisor = operator.index(divisor)
    whole = _polynomial((m, n // divisor) for m, n in _terms(dividend).items() if n % divisor == 0)
    rest = dividend - whole * divisor
    return whole + (from_atom(Call("floordiv", rest, divisor)) if isinstance(rest, Dim) else rest // divisor)


def _interval_product(left: tuple[float, float], right: tuple[float, float]) -> tuple[float, float]:
    corners = [a * b if a and b else 0 for a in left for b in right]
    return min(corners), max(corners)


def _atom_bounds(atom: Atom) -> tuple[float, float]:
    if isinstance(atom, Symbol):
        return atom.lower, atom.upper
    (a, b), (c, d) = bounds(atom.left), bounds(atom.right)
    match atom.function:
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "broadcast":
            return min(a, c), max(b, d)
    if c == d and c > 0:
        return (a // c if math.isfinite(a) else a), (b // c if math.isfinite(b) else b)
    return (0, b) if a >= 0 and c >= 0 else (-math.inf, math.inf)


_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "floordiv": operator.floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}
