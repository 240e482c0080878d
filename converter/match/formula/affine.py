"""The scale and the bias that follow a norm."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from converter.fused.operands import widened
from converter.graph import Value, constant
from converter.match.axes import alike, varying_axes
from converter.match.drafting import cast, plus, times
from converter.match.formula.algebra import Algebra, X
from converter.match.formula.polynomial import Polynomial
from converter.match.walks import RESHAPES, downstream, made_by
from converter.scope import BindingFeature, Bound, ScopeGraph, sources

_AFFINE = frozenset({"Add", "Sub", "Mul", "Div", "Neg", "Cast", "Sum"})
_LONGEST_AFFINE = 8


class ScaleAndBias(BindingFeature):
    """Takes in the multiplication and addition that follow, as `scale` and `bias`. It always matches.

    They may vary only along the bound `axes`. The block without them is the next reading.
    """

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        return map(with_fitting_weights, dict.fromkeys([with_affine(bound, graph), bound]))


class Affine(NamedTuple):
    """A scale and a bias as formulas in other tensors than x. Factors within `slack` of 1 count as 1."""

    scale: Polynomial | None = None
    bias: Polynomial | None = None
    slack: float = 0

    @property
    def has_factor(self) -> bool:
        return self.scale is not None and any(abs(factor - 1) > self.slack for factor in self.scale.terms.values())

    def drafted(self, like: Value) -> dict[str, Value]:
        parts = {"scale": self.scale, "bias": self.bias}
        return {name: self._draft(formula, like) for name, formula in parts.items() if formula}

    def _draft(self, formula: Polynomial, like: Value) -> Value:
        terms = []
        # Sorted, because the order of a set of tensors differs from run to run.
        for monomial, factor in sorted(formula.terms.items(), key=lambda term: not term[0]):
            powers = sorted(monomial, key=lambda item: (item[1] < 0, item[0].name))
            number = 1 if abs(factor - 1) <= self.slack else factor
            terms.append(_product(powers, number) if powers else constant(factor, _at_least_single(like.dtype)))
        return reduce(plus, terms)


def _product(powers: list[tuple[Value, float]], number: float) -> Value:
    """In at least float32: the model multiplied x by one weight at a time, and their product may not fit float16."""
    (first, power), *others = powers
    if (power, number, others) == (1, 1, []):
        return first
    result = widened(first) if power == 1 else widened(first) ** power
    for tensor, power in others:
        result = (
            result / cast(tensor, result.dtype)
            if power == -1
            else times(result, tensor if power == 1 else widened(tensor) ** power)
        )
    return times(result, number)


def _at_least_single(dtype: np.dtype | None) -> type:
    return np.float64 if dtype == np.float64 else np.float32


def affine_parts(algebra: Algebra, formula: Polynomial, unit: Polynomial, slack: float) -> Affine | None:
    """The scale and bias with which `formula` = `unit` * scale + bias, if there are any."""
    # In (x - mean) / root, the term x / root shows the scale.
    lead = max(unit.terms.items(), key=lambda term: (X, 1) in term[0])
    scale = formula.coefficient(Polynomial(dict([lead])))
    bias = formula.minus(unit * scale, max(slack, 1e-12))
    if not scale.terms or not all(isinstance(atom, Value) for atom in (*scale.atoms(), *bias.atoms())):
        return None
    if not algebra.is_free_of_x(scale) or not algebra.is_free_of_x(bias):
        return None
    is_one = scale.number is not None and abs(scale.number - 1) <= slack
    return Affine(None if is_one else scale, bias if bias.terms else None, slack)


def weight_count(norm: Bound) -> int:
    """How many of the scale and the bias are tensors, not mere numbers."""
    return sum(bool(weight and sources(weight)) for weight in (norm.get("scale"), norm.get("bias")))


def fits(norm: Bound, *weights: Value | None) -> bool:
    """Whether these vary only along the norm's axes."""
    rank, shapes = len(norm.output.known_shape), [weight.known_shape for weight in weights if weight]
    return all(len(s) <= rank and varying_axes(s, rank) <= set(norm.get("axes") or range(rank)) for s in shapes)


def with_fitting_weights(norm: Bound) -> Bound:
    return norm if fits(norm, norm.get("scale"), norm.get("bias")) else applied_outside(norm)


def applied_outside(norm: Bound) -> Bound:
    """With the scale and the bias as steps after the op, not as its operands."""
    for name, step in (("scale", times), ("bias", plus)):
        if weight := norm.get(name):
            norm = norm.followed_by(step, weight)
    return norm.updated(scale=None, bias=None)


def with_affine(norm: Bound, graph: ScopeGraph) -> Bound:
    """Takes in the multiplication and addition that follow, as far as they bring a scale or a bias that is lacking."""
    best, most = norm, weight_count(norm)
    for longer in _extensions(norm, graph) if most < 2 else ():
        if (count := weight_count(longer)) > most:
            best, most = longer, count
        if most == 2:
            break
    return best


def _extensions(norm: Bound, graph: ScopeGraph) -> Iterator[Bound]:
    algebra = Algebra(norm.output, graph)
    old_scale, old_bias = norm.get("scale"), norm.get("bias")
    for output in downstream(norm.output, _AFFINE, graph, _LONGEST_AFFINE):
        nodes = graph.between([norm.output, *algebra.foreign(algebra[output])], [output])
        parts = affine_parts(algebra, algebra[output], algebra.variable, 0)
        if not nodes or parts is None or not alike(output.shape, norm.output.shape):
            continue
        inner = [norm.output, *(node.output for node in nodes[:-1])]
        if any(graph.is_output(value) or not set(graph.readers(value)) <= set(nodes) for value in inner):
            continue
        new = parts.drafted(output)
        if not fits(norm, *new.values()) or not all(_is_weight(v, norm, graph) for v in sources(*new.values())):
            continue
        scale, bias = new.get("scale"), new.get("bias")
        # A second scale would have to be folded into the first one, and into the bias.
        if scale and (old_bias or (old_scale and sources(old_scale))):
            continue
        scale = times(widened(scale), old_scale) if scale and old_scale else scale or old_scale
        yield norm.at(output).updated(scale=scale, bias=plus(bias, old_bias) if bias and old_bias else bias or old_bias)


def _is_weight(value: Value, norm: Bound, graph: ScopeGraph) -> bool:
    """With one token in a batch of one, a residual has the shape of a bias, but it is none."""
    while node := made_by(value, RESHAPES | {"Cast", "DequantizeLinear"}, graph):
        value = node.operands[0]
    return value.is_constant or value.shape != norm.output.shape
