"""Recognises a function of one tensor by its curve, however it is spelled.

Sampling is cheap enough to try every start and end of a block, so that only a good claim reaches the probe.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice, product
from typing import Any

import numpy as np

from converter.errors import InvalidParameterError
from converter.graph import Node, Value, is_float, op
from converter.match.casts import outside_casts, slack
from converter.match.curve.exactness import compared
from converter.match.curve.sampling import POINTS, SAMPLED, Curve, Sampler
from converter.match.definitions import Definition, name_of, parameters, traced
from converter.match.drafting import times
from converter.match.walks import downstream, upstream
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph

_MOST_INPUTS = 10
_MOST_OUTPUTS = 16
_MOST_GUESSES = 400
_NEAR_MISS = 0.05
"""A curve that is farther off is some other function, and no refusal is reported. SiLU and GELU differ by over 0.1."""


class Computes(BindingFeature):
    """The nodes around an op of the types `around` have the curve of this elementwise definition.

    It binds the operand and the attributes. One without `choices` is a number that the nodes hold: as it is, inverted,
    halved or doubled. Tensors that multiply the block on the way, as in `x * up * sigmoid(x)`, multiply its result.
    """

    def __init__(self, definition: Definition, *, around: str | Iterable[str], **choices: Any) -> None:
        self.anchors = around
        self._definition = definition
        self._operands, self._variants, self._unknowns = parameters(definition, choices)

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        matches, nearest = [], (_NEAR_MISS, "")
        with np.errstate(all="ignore"):
            for x, output, curve in _curves_around(bound.anchor, graph):
                allowed = slack(*outside_casts(x, output, graph), x)
                errors = [(*self._error(curve, attrs), attrs) for attrs in self._guesses(curve)]
                if not errors:
                    continue
                # Among numbers that all fit, the first is the one that the model holds.
                error, at, attrs = min(errors, key=lambda each: max(each[0], allowed * bool(self._unknowns)))
                if error > allowed:
                    nearest = min(nearest, (error, f"one that is off by {error:.2g} of its size at x = {at:.3g}"))
                    continue
                # A constant with four digits barely moves the curve, and is no other function.
                wanted, _ = _curve_of(self._definition, tuple(attrs.items()))
                deviation, floor = compared(curve.steps, wanted.steps, 10 * allowed)
                if deviation:
                    nearest = min(nearest, (error, deviation))
                    continue
                operand = {self._operands[0]: x if floor is None else op.Max(x, floor)}
                matches.append(_with_factors(bound.at(output).updated(**operand, **attrs), x, curve))
                # With a number to choose, a longer block may fit too: tanh(y) is a cap of 1 inside one of 30.
                if not self._unknowns:
                    break
        if not matches:
            raise Declined(f"the curve of {name_of(self._definition)}", nearest[1] or "another", quiet=not nearest[1])
        yield from sorted(matches, key=lambda match: (len(match.steps), -len(match.nodes(graph) or ())))

    def _guesses(self, curve: Curve) -> Iterator[dict[str, Any]]:
        held = [number for number in dict.fromkeys(map(abs, curve.numbers)) if 0 < number < np.inf]
        numbers = [form * scale for scale in (1, 2, 0.5, -1) for form in (*held, *(1 / number for number in held))]
        guesses = product(dict.fromkeys(numbers), repeat=len(self._unknowns))
        for guess in islice(guesses, _MOST_GUESSES):
            yield from ({**variant, **dict(zip(self._unknowns, guess, strict=True))} for variant in self._variants)

    def _error(self, curve: Curve, attrs: dict[str, Any]) -> tuple[float, float]:
        """The largest relative one, and the point at which it lies."""
        (wanted, *_), sizes = _curve_of(self._definition, tuple(attrs.items()))
        errors = np.nan_to_num(np.abs(curve.samples - wanted) / sizes, nan=np.inf)
        # Where exp overflows, a spelling may give NaN or infinity.
        is_forgiven = ~np.isfinite(curve.samples) & (curve.overflows | ~np.isfinite(wanted))
        errors[is_forgiven | (curve.samples == wanted)] = 0
        return float(errors.max()), float(POINTS[errors.argmax()])


def _curves_around(anchor: Node, graph: ScopeGraph) -> Iterator[tuple[Value, Value, Curve]]:
    """Each start and end of a block with the curve between them, the shortest first."""
    for x in list(upstream(anchor.output, SAMPLED, graph, _MOST_INPUTS))[1:]:
        sample = Sampler(x, graph)
        if is_float(x.dtype) and (at_anchor := sample(anchor.output)) and not at_anchor.factors:
            for output in downstream(anchor.output, SAMPLED, graph, _MOST_OUTPUTS):
                if (curve := sample(output)) and is_float(output.dtype):
                    yield x, output, curve


@lru_cache(maxsize=4096)
def _curve_of(definition: Definition, attrs: tuple[tuple[str, Any], ...]) -> tuple[Curve, np.ndarray]:
    """The curve of a definition, and the sizes that errors are relative to."""
    body = traced(definition, (1,), dict(attrs))
    if (curve := Sampler(body.inputs[0], ScopeGraph(body))(body.outputs[0])) is None or curve.factors:
        others = sorted({node.op_type for node in body.nodes} - SAMPLED.keys())
        raise InvalidParameterError(
            f"Computes cannot sample {', '.join(others) or 'the tensors'} of {name_of(definition)}"
        )
    # A tail that vanishes, such as GELU's left one, is measured against the other side. Near 0, where
    # 2 * sigmoid(x) - 1 cancels to nothing, the size at 0.001 counts.
    sizes = np.fmax(np.abs(curve.samples), np.abs(curve.samples[::-1]))
    return curve, np.fmax(sizes, sizes[POINTS == 1e-3])


def _with_factors(bound: Bound, x: Value, curve: Curve) -> Bound:
    for factor in curve.factors:
        bound = bound.followed_by(times, factor)
    # A constant of shape [1, 1, 1] adds axes to a vector.
    added = len(bound.output.known_shape) - max(len(value.known_shape) for value in (x, *curve.factors))
    return bound.followed_by(lambda result: op.Unsqueeze(result, list(range(added)))) if added else bound
