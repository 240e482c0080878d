"""Activations and softmax."""

import math
from typing import Literal

from converter.fused.operands import cast_like, checked_axes, require_choice, widened
from converter.graph import Value, fused_op, op


@fused_op
def gelu(x: Value, *, approximate: Literal["none", "tanh", "sigmoid"] = "none") -> Value:
    """x times the normal distribution function of x, exact ("none") or by its "tanh" or "sigmoid" approximation."""
    require_choice("approximate", approximate, ("none", "tanh", "sigmoid"))
    wide = widened(x)
    if approximate == "sigmoid":
        gate = op.Sigmoid(wide * 1.702)
    elif approximate == "tanh":
        # (1 + tanh(u)) / 2, without the cancellation where u is negative.
        gate = op.Sigmoid((wide + wide * wide * wide * 0.044715) * (2 * math.sqrt(2 / math.pi)))
    else:
        gate = (op.Erf(wide * math.sqrt(0.5)) + 1) * 0.5
    return cast_like(wide * gate, x)


@fused_op
def silu(x: Value) -> Value:
    wide = widened(x)
    return cast_like(wide * op.Sigmoid(wide), x)


@fused_op
def mish(x: Value) -> Value:
    wide = widened(x)
    return cast_like(wide * op.Tanh(op.Softplus(wide)), x)


@fused_op
def hard_swish(x: Value) -> Value:
    wide = widened(x)
    return cast_like(wide * op.Clip(wide * (1 / 6) + 0.5, 0, 1), x)


@fused_op
def softmax(x: Value, *, axes: tuple[int, ...]) -> Value:
    exponentials = op.Exp(_shifted(x, axes))
    return cast_like(exponentials / op.ReduceSum(exponentials, list(axes)), x)


@fused_op
def log_softmax(x: Value, *, axes: tuple[int, ...]) -> Value:
    shifted = _shifted(x, axes)
    # The largest term of the sum is 1, which would round the others away where one element dominates.
    is_largest = op.Equal(shifted, 0)
    ties = op.ReduceSum(cast_like(is_largest, shifted), list(axes)) - 1
    rest = op.ReduceSum(op.Where(is_largest, 0, op.Exp(shifted)), list(axes)) + ties
    # This is log(1 + rest): sinh(log(u)) = (u - 1 / u) / 2.
    return cast_like(shifted - op.Asinh((rest + rest / (rest + 1)) * 0.5), x)


def _shifted(x: Value, axes: tuple[int, ...]) -> Value:
    wide = widened(x)
    return wide - op.ReduceMax(wide, checked_axes(x, axes))
