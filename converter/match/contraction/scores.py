"""What happens to the scores of an attention between its two products, as attributes and operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from converter.dims import Size
from converter.fused.operands import widened
from converter.graph import Value, constant, op
from converter.match.contraction.products import Step
from converter.match.drafting import cast, expanded, plus, reshaped, times, transposed
from converter.match.numbers import number_factor, uniform
from converter.match.walks import RESHAPES, made_by, upstream
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph, sources

_ABSORBING = -1e30
"""No score changes a sum with a number below this."""

_ROUNDING_AWAY = 1e4
"""From here on, a bias that a mask cancels has rounded the scores by more than a probe would allow."""

_MAKING_A_SHIFT = RESHAPES | set(
    "ReduceMax ReduceMin ReduceMean ReduceSum Add Sub Mul Div Neg Max Min Clip Where Cast Expand Transpose".split()
)
_PASSING_ON_THE_FIRST = RESHAPES | set("Slice Expand Transpose Tile Cast Min Clip Relu Floor Ceil Round".split())
_LARGEST_READ_MASK = 1 << 20
_MOST_STEPS_BACK = 16
_MOST_VALUES_READ = 64
_BOUND = "scale softcap bias mask mask_value bias_after_mask causal zero_masked_rows".split()


class ScoreSteps(BindingFeature):
    """What `BetweenProducts` found on the scores and the weights is what `hlir.attention` can do.

    It binds that op's `bias`, `mask` and attributes. A constant triangle is read as `causal` first.
    """

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        tests_nan = any(made_by(step.node.operands[0], ("IsNaN",), graph) for step in bound["weight_steps"])
        scores = _Scores(bound["query"].dtype, bound["scale"], tests_nan=tests_nan)
        for step in bound["score_steps"]:
            known = len(scores.addends)
            scores = replace(scores, dtype=step.source.dtype).after(step, graph)
            for addend, _ in scores.addends[known:]:
                _require_independent(addend, step, bound["score_steps"], graph)
        is_regrouped = len(scores.addends) + (scores.mask is not None) > 1
        if is_regrouped and max(_highest(*each, graph) for each in scores.addends) >= _ROUNDING_AWAY:
            raise Declined("biases and masks that can be regrouped", "a huge positive bias, which another may cancel")
        for step in bound["weight_steps"]:
            scores = scores.after_softmax(step, graph)
        query, key = _with_factors(bound["query"], bound["key"], scores.factors)
        # The gains go first, while the result still is [batch, heads, queries, width].
        gains = reduce(lambda before, gain: before.followed_by(times, gain), scores.row_gains, Bound(bound.anchor))
        gains = gains.followed_by(lambda result: times(result, scores.gain))
        bound = replace(bound, steps=(*gains.steps, *bound.steps))
        bound = bound.updated(query=query, key=key).probed_with(scores.probe_with)
        for reading in filter(None, (scores.as_causal(query.known_shape[2], key.known_shape[2]), scores)):
            yield bound.updated(**{name: getattr(reading, name) for name in _BOUND})


def _require_independent(addend: Value, step: Step, steps: list[Step], graph: ScopeGraph) -> None:
    """Scores that the op computes anew round otherwise, so they would not cancel a bias made of the old ones.

    A shift of whole rows is harmless, since the softmax takes it out again.
    """
    origins = set(upstream(addend, _MAKING_A_SHIFT, graph, _MOST_STEPS_BACK))
    if any(each.source in origins for each in steps) and step.arrange(addend).known_shape[3] != 1:
        raise Declined("a bias that does not come from the scores", "one that does")


def _with_factors(query: Value, key: Value, factors: tuple[Value, ...]) -> tuple[Value, Value]:
    """A factor of the scores that is the same for all keys goes to the query, and any other to the key."""
    for factor in factors:
        (batch, groups, *matrix), (_, heads, _, keys) = key.known_shape, factor.known_shape
        # In half precision, a query times the factor may overflow where the scores times the factor do not.
        query = widened(query)
        if keys == 1:
            query = cast(times(query, factor), query.dtype)
            continue
        if 1 not in (groups, heads) and groups != heads:
            repeated = expanded(op.Unsqueeze(key, [2]), [batch, groups, heads // groups, *matrix])
            key = reshaped(repeated, [batch, heads, *matrix])
        key = times(widened(key), transposed(factor, [0, 1, 3, 2]))
    return query, key


@dataclass(frozen=True)
class _Scores:
    """The steps so far, in the terms of `hlir.attention`. Each method returns the scores after one more."""

    dtype: Any
    scale: float = 1.0
    softcap: float = 0.0
    bias: Value | None = None
    mask: Value | None = None
    mask_value: float = -math.inf
    bias_after_mask: bool = False
    causal: bool = False
    zero_masked_rows: bool = False
    tests_nan: bool = False
    """Whether NaN weights become numbers. Adding -inf then differs from masking, since it hides no NaN or infinity."""
    gain: float = 1.0
    """A number that multiplies the weights, and goes to the result."""
    row_gains: tuple[Value, ...] = ()
    """Tensors that multiply whole rows of the weights, such as a mask of heads or queries, and go to the result."""
    factors: tuple[Value, ...] = ()
    """Tensors that multiply the product, and go to the query or the key."""
    addends: tuple[tuple[Value, float], ...] = ()
    """The source's tensors that make up the bias, each with its factor."""
    probe_with: Mapping[Value, Any] = field(default_factory=dict)

    def after(self, step: Step, graph: ScopeGraph) -> _Scores:
        node, scores, arrange = step
        others = [value for value in node.operands if value is not scores]
        if scaled := number_factor(node):
            return self._times(scaled[1])
        other = others[-1] if others else scores
        is_bare = not (self.bias or self.mask or self.softcap)
        match node.op_type, len(others):
            case "Tanh", 0 if is_bare:
                return replace(self, softcap=1.0)
            case "Where", 2:
                kept = _kept(others[0], node.operands[1] is scores, graph)
                return self._masked(arrange(kept), arrange(other), uniform(other, graph))
            case "Add" | "Sum", count if count == len(node.operands) - 1:
                return reduce(lambda result, addend: result._plus(addend, arrange, graph), others, self)
            case "Sub", 1 if node.operands[0] is scores:
                return self._biased(times(arrange(other), -1.0), (other, -1.0))
            case "Sub", 1:
                return self._times(-1.0)._biased(arrange(other), (other, 1.0))
            case "Max" | "Clip", 1 if self.bias and not self.mask and (other.scalar or 0) <= _ABSORBING:
                return replace(self, bias=op.Max(self.bias, other.scalar))
            case "Mul", 1 if ones := _indicator(other, graph):
                masked = self._masked(arrange(ones), constant(0, self.dtype), 0.0)
                return replace(masked, probe_with={**self.probe_with, other: _zero_or_one})
            case "Mul" | "Div", 1 if is_bare and 1 in (factor := arrange(other)).known_shape[2:]:
                factor = op.Reciprocal(factor) if node.op_type == "Div" else factor
                return replace(self, factors=(*self.factors, factor))
        raise Declined("scores that are scaled, capped, biased and masked, in this order", f"a further {node.op_type}")

    def after_softmax(self, step: Step, graph: ScopeGraph) -> _Scores:
        node, weights, arrange = step
        if scaled := number_factor(node):
            return replace(self, gain=self.gain * scaled[1])
        others = [value for value in node.operands if value is not weights]
        if node.op_type == "Mul" and others and (gain := arrange(others[0])).known_shape[3] == 1:
            return replace(self, row_gains=(*self.row_gains, gain))
        if self.row_gains or node.op_type != "Where" or [uniform(v, graph) for v in others[1:]] != [0]:
            raise Declined("weights that go to the values as they are, or with NaN set to 0", f"a {node.op_type}")
        # If the weights are masked once more, even a finite mask value leaves a fully masked row at zero.
        test = made_by(node.operands[0], ("IsNaN",), graph)
        if test and test.operands[0] is not weights:
            raise Declined("weights that are set to 0 where they are NaN themselves", "a test of another tensor")
        is_masked_again = self.mask_value <= _ABSORBING and not test
        return replace(self, zero_masked_rows=True, mask_value=-math.inf if is_masked_again else self.mask_value)

    def as_causal(self, queries: Size, keys: Size) -> _Scores | None:
        """The same, with `causal` for a constant triangle, if the mask or the bias is one."""
        given = self.mask or self.bias
        if not (given and isinstance(queries, int) and isinstance(keys, int) and given.shape == (1, 1, queries, keys)):
            return None
        data = tables[0].data if len(tables := sources(given)) == 1 else None
        if data is None or not 1 < data.size == queries * keys <= _LARGEST_READ_MASK:
            return None
        elements, earlier = data.array().reshape(queries, keys), np.tri(queries, keys) == 1
        # Whether the mask is negated or transposed on its way is for the probe to say.
        if self.mask and (np.array_equal(elements != 0, earlier) or np.array_equal(elements == 0, earlier)):
            return replace(self, mask=None, causal=True)
        if not self.mask and not self.tests_nan and np.array_equal(elements, np.where(earlier, 0, -np.inf)):
            return replace(self, bias=None, causal=True)
        return None

    def _times(self, number: float) -> _Scores:
        if self.bias_after_mask and abs(number) < 1 and self._is_huge(self.mask_value):
            # lowest + lowest is -inf, and stays so. lowest / 2 + lowest / 2 would tie with a key masked once.
            raise Declined("masks that are added after the scale", "a sum of masks that may overflow before it")
        # cap * tanh(s / cap) is odd in s, so a negative number can go to the scale.
        return replace(
            self,
            scale=self.scale * number,
            softcap=self.softcap * abs(number),
            bias=self.bias and times(self.bias, number),
            addends=tuple((addend, factor * number) for addend, factor in self.addends),
            mask_value=self._rounded(self.mask_value * number) if self.mask else self.mask_value,
        )

    def _rounded(self, number: float) -> float:
        return math.copysign(math.inf, number) if abs(number) > float(ml_dtypes.finfo(self.dtype).max) else number

    def _is_huge(self, number: float) -> bool:
        """Whether it is finite, and makes the lowest number overflow."""
        limits = ml_dtypes.finfo(self.dtype)
        return float(limits.max) * float(limits.eps) / 4 <= abs(number) < math.inf

    def _plus(self, addend: Value, arrange: Callable[[Value], Value], graph: ScopeGraph) -> _Scores:
        if self.mask is None and not self.tests_nan and (choice := made_by(addend, ("Where",), graph)):
            condition, if_true, if_false = choice.operands
            if {if_true.scalar, if_false.scalar} == {0, -math.inf}:
                return replace(self, mask=arrange(_kept(condition, if_true.scalar == 0, graph)))
        return replace(self._biased(arrange(addend), (addend, 1.0)), probe_with={**self.probe_with, addend: "mask"})

    def _biased(self, addend: Value, origin: tuple[Value, float]) -> _Scores:
        scores = replace(self, addends=(*self.addends, origin))
        if self.mask is None or self.mask_value == -math.inf or self.bias_after_mask:
            return replace(scores, bias=plus(self.bias, addend) if self.bias else addend)
        # A finite mask value gets this addend too, but not the biases that came before the mask.
        earlier = self.bias and op.Where(self.mask, self.bias, 0)
        return replace(scores, bias=plus(earlier, addend) if earlier else addend, bias_after_mask=True)

    def _masked(self, kept: Value, fill: Value, number: float | None) -> _Scores:
        mask = self.mask & kept if self.mask else kept
        if number is not None and (self.mask is None or (number == self.mask_value and not self.bias_after_mask)):
            return replace(self, mask=mask, mask_value=float(number))

        # Several fill values do not fit one attribute: the scores are set to 0, and the bias brings the values.
        zero = constant(0, fill.dtype)
        offsets = cast(self.bias, fill.dtype) if self.bias else zero
        if self.mask and self.bias_after_mask:
            offsets = op.Where(self.mask, zero, self.mask_value) + offsets
        elif self.mask:
            offsets = op.Where(self.mask, offsets, self.mask_value)
        bias = op.Where(kept, offsets, fill)
        return replace(self, mask=mask, mask_value=0.0, bias=bias, bias_after_mask=True)


def _kept(condition: Value, polarity: bool, graph: ScopeGraph) -> Value:
    """Where `condition` has this truth value."""
    while negation := made_by(condition, ("Not",), graph):
        condition, polarity = negation.operands[0], not polarity
    return condition if polarity else ~condition


def _highest(x: Value, factor: float, graph: ScopeGraph) -> float:
    """The largest element of `x * factor` that constants show."""
    pending, highest = [(x, factor)], 0.0
    for _ in range(_MOST_VALUES_READ):
        if not pending:
            break
        x, factor = pending.pop(0)
        if x.data is not None and x.data.size <= _LARGEST_READ_MASK:
            highest = max(highest, float((x.data.array().astype(np.float64) * factor).max(initial=0)))
        elif node := made_by(x, ("Where",), graph):
            pending += [(choice, factor) for choice in node.operands[1:]]
        elif (node := made_by(x, ("Mul", "Div", "Neg", "Sub"), graph)) and (scaled := number_factor(node)):
            pending.append((scaled[0], factor * scaled[1]))
        elif (node := made_by(x, ("Cast",), graph)) and node.operands[0].dtype == bool:
            highest = max(highest, factor)
        elif node := made_by(x, _PASSING_ON_THE_FIRST, graph):
            pending.append((node.operands[0], factor))
        elif node := made_by(x, ("Add", "Sum", "Max", "Concat"), graph):
            pending += [(operand, factor) for operand in node.operands]
        elif node := made_by(x, ("Sub",), graph):
            pending += zip(node.operands, (factor, -factor), strict=True)
        elif node := made_by(x, ("Abs", "Mul"), graph):
            pending += [(operand, sign * factor) for operand in node.operands for sign in (1, -1)]
    return highest


def _zero_or_one(sample: np.ndarray) -> np.ndarray:
    return sample > 0


def _indicator(factor: Value, graph: ScopeGraph) -> Value | None:
    """Where a factor is 1, if it is 0 everywhere else."""
    if (cast := made_by(factor, ("Cast",), graph)) and cast.operands[0].dtype == bool:
        return cast.operands[0]
    table = factor
    while node := made_by(table, RESHAPES | {"Slice"}, graph):
        table = node.operands[0]
    is_small = table.data is not None and table.data.size <= _LARGEST_READ_MASK
    elements = table.constant if is_small else None
    if elements is None or not np.isin(elements, (0, 1)).all():
        return None
    return op.Cast(factor, to=bool)
