"""Layers of two products around an activation. Each weight is [inputs, outputs], and each bias [outputs]."""

from collections.abc import Callable
from functools import partial

import numpy as np

from converter.errors import InvalidParameterError
from converter.fused.activations import gelu, hard_swish, mish, silu
from converter.fused.operands import plus, require_choice, reshaped
from converter.graph import Value, fused_op, op

_PLAIN: dict[str, Callable[[Value], Value]] = {
    "relu": op.Relu,
    "relu6": lambda x: op.Clip(x, 0, 6),
    "squared_relu": lambda x: (positive := op.Relu(x)) * positive,
    "gelu": gelu,
    "gelu_tanh": partial(gelu, approximate="tanh"),
    "gelu_sigmoid": partial(gelu, approximate="sigmoid"),
    "silu": silu,
    "mish": mish,
    "hard_swish": hard_swish,
    "sigmoid": op.Sigmoid,
    "tanh": op.Tanh,
}
_WITH_ALPHA = {"leaky_relu": op.LeakyRelu, "elu": op.Elu, "hard_sigmoid": op.HardSigmoid}


def activated(x: Value, activation: str, alpha: float) -> Value:
    require_choice("activation", activation, (*_PLAIN, *_WITH_ALPHA))
    return _PLAIN[activation](x) if activation in _PLAIN else _WITH_ALPHA[activation](x, alpha=float(alpha))


def dense(x: Value, weight: Value, bias: Value | None, channel_axis: int | None = None) -> Value:
    """A product along the last axis, or along axis 1, where it is a convolution of single pixels."""
    rank = len(x.known_shape)
    if weight.rank != 2:
        raise InvalidParameterError(f"a weight must be [inputs, outputs], not {weight.type_text}")
    if channel_axis in (None, rank - 1):
        return plus(x @ weight, bias)
    if channel_axis != 1:
        raise InvalidParameterError(f"channel_axis must be 1 or the last axis of {x.type_text}, not {channel_axis}")
    if not _has_window_ops(x):
        last = plus(op.Transpose(x, perm=[0, *range(2, rank), 1]) @ weight, bias)
        return op.Transpose(last, perm=[0, rank - 1, *range(1, rank - 1)])
    return op.Conv(x, reshaped(op.Transpose(weight), [*weight.known_shape[::-1], *[1] * (rank - 2)]), bias)


def _has_window_ops(x: Value) -> bool:
    """onnxruntime has neither Conv nor pools for float64, and a source that runs there spells them otherwise."""
    return x.dtype != np.float64


@fused_op
def mlp(
    x: Value,
    up_weight: Value,
    down_weight: Value,
    up_bias: Value | None = None,
    down_bias: Value | None = None,
    *,
    activation: str,
    alpha: float = 0.0,
    channel_axis: int,
) -> Value:
    """down(activation(up(x)))"""
    hidden = activated(dense(x, up_weight, up_bias, channel_axis), activation, alpha)
    return dense(hidden, down_weight, down_bias, channel_axis)


@fused_op
def gated_mlp(
    x: Value,
    gate_weight: Value,
    up_weight: Value,
    down_weight: Value,
    gate_bias: Value | None = None,
    up_bias: Value | None = None,
    down_bias: Value | None = None,
    *,
    activation: str,
    alpha: float = 0.0,
    channel_axis: int,
) -> Value:
    """down(activation(gate(x)) * up(x))"""
    gate = activated(dense(x, gate_weight, gate_bias, channel_axis), activation, alpha)
    return dense(gate * dense(x, up_weight, up_bias, channel_axis), down_weight, down_bias, channel_axis)


@fused_op
def squeeze_excite(
    x: Value,
    reduce_weight: Value,
    expand_weight: Value,
    reduce_bias: Value | None = None,
    expand_bias: Value | None = None,
    *,
    activation: str,
    alpha: float = 0.0,
    gate: str,
    gate_alpha: float = 0.0,
    channel_axis: int,
) -> Value:
    """x * gate(expand(activation(reduce(mean(x))))), with the mean over all axes but the first and the channels."""
    if len(x.known_shape) < 3:
        raise InvalidParameterError(f"expected a batch, channels and one or more further axes, found {x.type_text}")
    pooled = [axis for axis in range(1, len(x.known_shape)) if axis != channel_axis]
    mean = op.GlobalAveragePool(x) if channel_axis == 1 and _has_window_ops(x) else op.ReduceMean(x, pooled)
    hidden = activated(dense(mean, reduce_weight, reduce_bias, channel_axis), activation, alpha)
    return x * activated(dense(hidden, expand_weight, expand_bias, channel_axis), gate, gate_alpha)
