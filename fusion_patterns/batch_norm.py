"""Folds a batch norm, whole or spelled as a product and a sum, into the weights of the layer before it."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import ml_dtypes
import numpy as np

from converter.graph import Node, Value, is_float, op
from converter.match import only_reader, varying_axes
from converter.scope import (
    BindingFeature,
    Bound,
    Declined,
    FusionScopesResult,
    ScopeBasePass,
    ScopeGraph,
    ScopePattern,
    ScopesResult,
    register_scope_fusion_pass,
)


@register_scope_fusion_pass()
class BatchNorm(ScopeBasePass):
    """(layer(x, weight) + bias) * gain + shift  ->  layer(x, weight * gain) + (bias * gain + shift)"""

    def define_patterns(self) -> ScopePattern:
        return ScopePattern("batch_norm", PerChannelSteps())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        layer, *steps = nodes = group.find()
        _require_range(layer, steps)
        read = [group.bound["x"], *(value for node in nodes for value in node.operands if value.is_constant)]

        def folded(*stand_ins: Value) -> Value:
            return _folded(layer, steps, dict(zip(read, stand_ins, strict=True)))

        # Variances and divisors are positive.
        divisors = [step.operands[-1] for step in steps if step.op_type in ("BatchNormalization", "Div")]
        return FusionScopesResult(folded, read, [steps[-1].output], probe_with=dict.fromkeys(divisors, "positive"))


class PerChannelSteps(BindingFeature):
    """A layer with constant weights, and the steps with one constant for each channel that follow it."""

    anchors = ("Conv", "ConvTranspose", "Gemm", "MatMul")

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        layer, last, kinds = bound.anchor, bound.anchor.output, []
        if not all(value.is_constant for value in layer.operands[1:]):
            return
        if not is_float(last.dtype) or _weight_axis(layer) is None:
            return
        channel_axis = len(last.known_shape) - 1 if layer.op_type == "MatMul" else 1
        while step := only_reader(last, ("BatchNormalization", "Mul", "Div", "Add", "Sub"), graph):
            if not _is_per_channel(step, last, channel_axis):
                break
            kinds.append(step.op_type)
            last = step.output
        # A bias alone, or a gain after it, is no batch norm.
        if "BatchNormalization" in kinds or any(
            a in ("Mul", "Div") and b in ("Add", "Sub") for a, b in pairwise(kinds)
        ):
            yield bound.at(last).updated(x=layer.operands[0])


def _weight_axis(layer: Node) -> int | None:
    """The axis of the weight that runs over the output's channels, if one does."""
    shape = layer.operands[1].known_shape
    if layer.op_type == "ConvTranspose":
        return 1 if layer.attrs["group"] == 1 else 0 if shape[0] == layer.attrs["group"] and shape[1] == 1 else None
    if layer.op_type == "Conv" or layer.attrs.get("transB"):
        return 0
    return 1 if len(shape) == 2 else None


def _is_per_channel(step: Node, x: Value, channel_axis: int) -> bool:
    others = [value for value in step.operands if value is not x]
    if step.output.shape != x.shape or not others or not all(value.is_constant for value in others):
        return False
    if step.op_type == "BatchNormalization":
        return channel_axis == 1 and not step.attrs["training_mode"]
    in_order = step.op_type in ("Mul", "Add") or step.operands[0] is x
    return in_order and varying_axes(others[0].known_shape, len(x.known_shape)) == {channel_axis}


def _folded(layer: Node, steps: list[Node], stand_ins: dict[Value, Value]) -> Value:
    """The layer alone, with the steps in its weight and bias. They are combined in at least single precision."""
    (x, weight, *bias), attrs = (stand_ins[value] for value in layer.operands), dict(layer.attrs)
    precision = np.float64 if x.dtype == np.float64 else np.float32
    gain: Any = None
    shift = op.Cast(bias[0], to=precision) * attrs.get("beta", 1) if bias else None
    for step in steps:
        constants = (op.Cast(op.Reshape(stand_ins[v], [-1]), to=precision) for v in step.operands if v.is_constant)
        for is_gain, vector in _elementary(step, *constants):
            if is_gain:
                gain, shift = gain * vector if gain else vector, shift and shift * vector
            else:
                shift = shift + vector if shift else vector
    along = [-1 if axis == _weight_axis(layer) else 1 for axis in range(len(weight.known_shape))]
    weight, shift = weight * op.Reshape(op.Cast(gain, to=x.dtype), along), op.Cast(shift, to=x.dtype)
    attrs.pop("beta", None)
    return x @ weight + shift if layer.op_type == "MatMul" else getattr(op, layer.op_type)(x, weight, shift, **attrs)


def _elementary(step: Node, first: Any, *others: Any) -> list[tuple[bool, Any]]:
    """A step as vectors, values or arrays, that are multiplied (True) or added (False)."""
    if step.op_type == "BatchNormalization":
        bias, mean, variance = others
        root = op.Sqrt if isinstance(variance, Value) else np.sqrt
        return [(False, -mean), (True, first / root(variance + step.attrs["epsilon"])), (False, bias)]
    if step.op_type in ("Mul", "Add"):
        return [(step.op_type == "Mul", first)]
    return [(True, 1 / first)] if step.op_type == "Div" else [(False, -first)]


@np.errstate(all="ignore")
def _require_range(layer: Node, steps: list[Node]) -> None:
    """The probe draws its own constants, so it cannot tell that the real ones leave the range of the weight's type."""
    limits, weight, bias = ml_dtypes.finfo(layer.output.dtype), layer.operands[1], layer.input(2)
    gain, shift = np.ones(1), np.asarray(bias.constant if bias else 0, np.float64) * layer.attrs.get("beta", 1)
    for step in steps:
        vectors = (np.asarray(value.constant, np.float64).ravel() for value in step.operands if value.is_constant)
        for is_gain, vector in _elementary(step, *vectors):
            gain, shift = (gain * vector, shift * vector) if is_gain else (gain, shift + vector)
    # MatMul rounds before its bias is added, and a bias of a whole last step may be what brings a sum back into range.
    if layer.op_type == "MatMul" and np.abs(shift).max() >= (step_at_top := float(limits.max * limits.eps) / 2):
        expected = f"a folded bias below {step_at_top:.3g}, which keeps the product within the range of {limits.dtype}"
        raise Declined(expected, f"one that reaches {np.abs(shift).max():g}")
    sizes = {"gain": np.abs(gain).max(), "bias": np.abs(shift).max()}
    # Reading every weight would double the time. In single precision, only an absurd gain can make one overflow.
    if limits.max < 1e30 or not 1e-12 < sizes["gain"] < 1e12:
        by_channel = np.moveaxis(np.abs(np.asarray(weight.constant, np.float64)), _weight_axis(layer) or 0, -1)
        sizes["weight"] = np.abs(by_channel * gain).max(initial=0)
    for name, size in sizes.items():
        if not size <= limits.max or (name != "bias" and 0 < size < limits.tiny):
            raise Declined(f"a folded {name} within the range of {layer.output.dtype}", f"one that reaches {size:g}")
