"""Reads the graph as formulas in one tensor, so that passes compare mathematics, not spellings.

Means and norms become sums, and sums are linear. The centred, moments and mean-of-squares forms of a variance thus give
one polynomial, and the shift inside a softmax cancels. Whatever has no formula is an atom of its own. Axes of size 1
are ignored: whether the broadcasts line up is for the probe to say.
"""

import math
from collections import Counter
from collections.abc import Iterable
from functools import reduce
from operator import add, mul
from typing import Any

from converter import dims
from converter.dims import Dim
from converter.graph import Node, Value, is_float
from converter.match.axes import reduced_axes, running_products, varying_axes
from converter.match.formula.polynomial import Call, Polynomial, Unknown, lone_call, sums_in
from converter.match.walks import RESHAPES, data_operands, made_by
from converter.scope import ScopeGraph

X = "x"
"""The atom of the tensor that formulas are in. It is the same for a definition and for every region."""

_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sqrt", "Reciprocal", "Cast", "Sum", "Mean", "Abs"}
POINTWISE = RESHAPES | _ARITHMETIC | {"Expand", "Tile", "Max", "Clip", "Relu"}
SUMS = frozenset({"ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL2", "GlobalAveragePool", "Einsum"})
EXPONENTIAL = frozenset({"Exp", "Log", "ReduceLogSumExp", "ReduceLogSum", "ReduceMax"})
REDUCTIONS = SUMS | EXPONENTIAL - {"Exp", "Log"}

_READABLE = POINTWISE | SUMS | EXPONENTIAL | {"Softmax", "LogSoftmax"}
_DEEPEST = 20
_LARGEST_FLOAT32 = 3.4e38
_ZERO = Polynomial.constant(0)


class Algebra:
    """`algebra[value]` is the value as a polynomial in `x`. With `regroups`, reshapes may merge and split axes."""

    def __init__(self, x: Value, graph: ScopeGraph, *, regroups: bool = False, unknowns: Iterable[Value] = ()) -> None:
        self.x = x
        self._regroups = regroups
        self.variable = Polynomial.of(X)
        self._graph = graph
        self._known = {x: self.variable} | {value: Polynomial.of(Unknown(value.name)) for value in unknowns}
        self._from_x = {x}

    def __getitem__(self, value: Value) -> Polynomial:
        return self._read(value, _DEEPEST)

    def is_free_of_x(self, formula: Polynomial) -> bool:
        return not any(leaf == X or leaf in self._from_x for leaf in formula.leaves())

    def foreign(self, formula: Polynomial) -> list[Value]:
        """The tensors other than x that a formula holds."""
        return list(dict.fromkeys(v for v in formula.leaves() if isinstance(v, Value)))

    def count(self, axes: tuple[int, ...]) -> Polynomial:
        return _size(dims.product(self.x.known_shape[axis] for axis in axes))

    def sum(self, formula: Polynomial, axes: tuple[int, ...]) -> Polynomial:
        """What is constant along the axes moves out: the sum of x * mean(x) is mean(x) times the sum of x."""
        result = Polynomial({})
        for monomial, factor in formula.terms.items():
            outside = frozenset(item for item in monomial if self._is_constant_along(item[0], axes))
            inside = Polynomial({monomial - outside: 1})
            result += Polynomial({outside: factor}) * self._sum_of(inside, axes)
        return result

    def mean(self, formula: Polynomial, axes: tuple[int, ...]) -> Polynomial:
        return self.sum(formula, axes) / self.count(axes)

    def exp(self, formula: Polynomial) -> Polynomial:
        result = Polynomial.constant(1)
        for monomial, factor in formula.terms.items():
            term = Polynomial({monomial: 1})
            if not monomial:
                result *= math.exp(factor)
            elif logarithm := lone_call(term, "Log"):
                result *= logarithm.argument**factor
            else:
                result *= Polynomial.of(Call("Exp", term), factor)
        return result

    def log(self, formula: Polynomial) -> Polynomial:
        term = formula.single
        # The logarithm of a single weight is not expanded: it is -inf where the weight underflows.
        if term is None or term[1] < 0 or (Call("Exp", self.variable) in formula.atoms()):
            return Polynomial.of(Call("Log", formula))
        result = Polynomial.constant(math.log(term[1]))
        for atom, power in term[0]:
            is_exp = isinstance(atom, Call) and atom.function == "Exp"
            result += (atom.argument if is_exp else Polynomial.of(Call("Log", Polynomial.of(atom)))) * power
        return result

    def _read(self, value: Value, depth: int) -> Polynomial:
        if value not in self._known:
            try:
                self._known[value] = self._expand(value, depth) or Polynomial.of(value)
            except ArithmeticError:
                self._known[value] = Polynomial.of(value)
        return self._known[value]

    def _expand(self, value: Value, depth: int) -> Polynomial | None:
        if (number := value.scalar) is not None:
            return Polynomial.constant(float(number))
        if value.sizes is not None and value.sizes.size == 1:
            return _size(value.sizes.item())
        if not depth or not is_float(value.dtype) or (node := made_by(value, _READABLE, self._graph)) is None:
            return None
        operands = node.operands[:1] if node.op_type == "Clip" else data_operands(node)
        formulas = [self._read(operand, depth - 1) for operand in operands]
        if not self._from_x.isdisjoint(operands):
            self._from_x.add(value)
        elif node.op_type not in POINTWISE or any(map(self.foreign, formulas)):
            return None
        if node.op_type in RESHAPES:
            before, after = ([size for size in v.known_shape if size != 1] for v in (operands[0], value))
            return formulas[0] if before == after or self._regroups else None
        if node.op_type in POINTWISE:
            return self._pointwise(node, *formulas)
        return self._statistic(node, reduce(mul, formulas))

    def _pointwise(self, node: Node, first: Polynomial, *others: Polynomial) -> Polynomial | None:
        second = others[0] if others else first
        match node.op_type:
            case "Add" | "Sum":
                return reduce(add, others, first)
            case "Mean":
                return reduce(add, others, first) * (1 / (1 + len(others)))
            case "Sub":
                return first - second
            case "Mul":
                return (first * second).opened()
            case "Div":
                return first / second
            case "Pow":
                return None if second.number is None else first**second.number
            case "Max":
                low, high = (second, first) if _is_number(second) else (first, second)
                return self._at_least(high, low) if len(others) == 1 else None
            case "Clip":
                floor, ceiling = node.input(1), node.input(2)
                is_open = ceiling is None or (ceiling.scalar or 0) >= _LARGEST_FLOAT32
                return self._at_least(first, self[floor]) if floor and is_open else None
            case "Relu":
                return self._at_least(first, _ZERO)
            case "Neg":
                return first * -1
            case "Sqrt":
                return first**0.5
            case "Reciprocal":
                return first**-1
            case "Abs":
                return self._at_least(first, _ZERO) or Polynomial.of(Call("Abs", first))
        return first

    def _statistic(self, node: Node, formula: Polynomial) -> Polynomial | None:
        if node.op_type in ("Exp", "Log"):
            return self.exp(formula) if node.op_type == "Exp" else self.log(formula)
        if not (axes := self._in_x(reduced_axes(node) or (), node.operands[0].known_shape)):
            return None
        match node.op_type:
            case "ReduceSum" | "Einsum":
                return self.sum(formula, axes)
            case "ReduceSumSquare":
                return self.sum(formula**2, axes)
            case "ReduceL2":
                return self.sum(formula**2, axes) ** 0.5
            case "ReduceLogSum":
                return self.log(self.sum(formula, axes))
            case "ReduceLogSumExp":
                return self.log(self.sum(self.exp(formula), axes))
            case "Softmax":
                return self.exp(formula) / self.sum(self.exp(formula), axes)
            case "LogSoftmax":
                return formula - self.log(self.sum(self.exp(formula), axes))
            case "ReduceMax":
                return Polynomial.of(Call("Peak", formula, axes))
        return self.mean(formula, axes)

    def _in_x(self, axes: tuple[int, ...], shape: dims.Shape) -> tuple[int, ...]:
        """The axes of x that these axes of a tensor run over. There are none if they cut through one.

        For x of [2, 3, 4] seen as [2, 12], axis 1 runs over the axes 1 and 2. Seen as [4, 6], it cuts through axis 1.
        """
        own = self.x.known_shape
        if len(shape) == len(own) and all(shape[axis] == own[axis] for axis in axes):
            return axes
        starts, ends = running_products(own), running_products(shape)
        if not self._regroups or any(ends[axis + side] not in starts for axis in axes for side in (0, 1)):
            return ()
        spans = (range(starts.index(ends[axis]), starts.index(ends[axis + 1])) for axis in axes)
        return tuple(axis for span in spans for axis in span if own[axis] != 1)

    def _sum_of(self, term: Polynomial, axes: tuple[int, ...]) -> Polynomial:
        if term.number is not None:
            return self.count(axes)
        if (inner := lone_call(term, "Sum")) and set(inner.parameter).isdisjoint(axes):
            term, axes = inner.argument, tuple(sorted((*axes, *inner.parameter)))
        return Polynomial.of(Call("Sum", term, axes))

    def _at_least(self, formula: Polynomial, floor: Polynomial) -> Polynomial | None:
        if not _is_number(floor) or (floor.number or 0) < 0:
            return None
        term = formula.single
        is_root = term and term[1] > 0 and term[0] and all(power == 0.5 for _, power in term[0])
        if floor.number == 0:
            return formula if is_root or self._is_variance(formula) else None
        # max(√s, e) is written as √max(s, e²), which is how TensorFlow spells it.
        if is_root:
            return Polynomial.of(Call("Floor", formula**2, floor**2)) ** 0.5
        return Polynomial.of(Call("Floor", formula, floor))

    def _is_variance(self, formula: Polynomial) -> bool:
        """Whether it is a positive multiple of one, and so is negative only by rounding."""
        for axes in {call.parameter for call in sums_in(formula)}:
            squares = self.variable**2
            share = formula.coefficient(self.sum(squares, axes)) * self.count(axes)
            variance = self.mean(squares, axes) - self.mean(self.variable, axes) ** 2
            if (share.number or 0) > 0 and not formula.minus(variance * share, 1e-6).terms:
                return True
        return False

    def _is_constant_along(self, atom: Any, axes: tuple[int, ...]) -> bool:
        if isinstance(atom, Value):
            return varying_axes(atom.known_shape, self.x.rank or 0).isdisjoint(axes)
        if not isinstance(atom, Call):
            return atom != X
        rest = tuple(set(axes) - set(atom.parameter)) if atom.function in ("Sum", "Peak") else axes
        return not rest or all(self._is_constant_along(inner, rest) for inner in atom.argument.atoms())


def _is_number(formula: Polynomial) -> bool:
    return all(isinstance(atom, Unknown) for atom in formula.atoms())


def _size(size: dims.Size) -> Polynomial:
    if not isinstance(size, Dim):
        return Polynomial.constant(size)
    terms = ((Counter(map(dims.from_atom, atoms)), factor) for atoms, factor in size.terms.items())
    return Polynomial.total((frozenset(powers.items()), factor) for powers, factor in terms)
