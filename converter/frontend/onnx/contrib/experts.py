"""Mixtures of experts, with plain or quantised weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.frontend.onnx.contrib.attention import width_of
from converter.frontend.onnx.contrib.quantized import leading, unpacked
from converter.frontend.onnx.contrib.registry import Count, contrib_op, numbered, ranked_shape, refuse_if
from converter.fused.operands import plus
from converter.graph import Value, control_flow, op

_Layer = Callable[[Value, Value], Value]
"""Applies the weights of one expert, given by its number, to all tokens."""

_SHARED: dict[str, Any] = {
    **dict.fromkeys(("activation_alpha", "activation_beta", "swiglu_limit"), float),
    **dict.fromkeys(("swiglu_fusion", "swiglu_limit_after_activation", "use_sparse_mixer"), int),
    "activation_type": str,
}
_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "relu": lambda x: op.Relu(x),
    "gelu": lambda x: op.Gelu(x, approximate="tanh"),
    "silu": lambda x: x * op.Sigmoid(x),
    "identity": lambda x: x,
}
_LEAST_SHARE = 1e-8


@contrib_op("MoE", widen=True, whole=True, **_SHARED)
def mixture(
    x: Value,
    logits: Value,
    first: Value,
    first_bias: Value | None,
    second: Value,
    second_bias: Value | None = None,
    *,
    k: Count = Count(1),  # noqa: B008
    normalize_routing_weights: int = 0,
    **attrs: Any,
) -> Value:
    def layer(weights: Value, bias: Value | None, expert: Value, x: Value) -> Value:
        # Older files declare the last two axes the other way round, and hold the same bytes.
        return _applied(x, op.Reshape(op.Gather(weights, expert), [-1, width_of(x)]), bias, expert)

    shares = op.Where(_chosen(logits, k, first), op.Softmax(logits, axis=1), 0)
    shares = shares / op.ReduceSum(shares, [1]) if normalize_routing_weights else shares
    return _mixed(x, shares, partial(layer, first, first_bias), partial(layer, second, second_bias), **attrs)


@contrib_op("QMoE", widen=True, whole=True, **_SHARED, accuracy_level=int)
def quantized_mixture(
    x: Value,
    logits: Value,
    first: Value,
    first_scales: Value,
    first_bias: Value | None,
    second: Value,
    second_scales: Value,
    second_bias: Value | None = None,
    third: Value | None = None,
    third_scales: Value | None = None,
    third_bias: Value | None = None,
    first_zeros: Value | None = None,
    second_zeros: Value | None = None,
    third_zeros: Value | None = None,
    router_weights: Value | None = None,
    *,
    k: Count = Count(1),  # noqa: B008
    normalize_routing_weights: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    block_size: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **attrs: Any,
) -> Value:
    """Without `router_weights`, onnxruntime always normalises. `accuracy_level` only permits lower precision."""
    refuse_if(fc3=third or third_scales or third_bias or third_zeros, quant_type=quant_type != "int")
    refuse_if(weights_prepacked=weights_prepacked == 1)
    attrs.pop("accuracy_level", None)

    def layer(packed: Value, scales: Value, zeros: Value | None, bias: Value | None, bits: int) -> _Layer:
        def apply(expert: Value, x: Value) -> Value:
            rows, blocks = [*ranked_shape(scales, 2, 3), 1][1:3]
            levels = op.CastLike(unpacked(op.Reshape(op.Gather(packed, expert), [rows, -1]), bits), x)
            zero: Value | int = 2 ** (bits - 1)
            if zeros is not None:
                own = op.Reshape(op.Gather(zeros, expert), [rows if zeros.rank == 3 else 1, -1])
                own = leading(unpacked(own, bits), blocks if zeros.rank == 3 else rows, 1)
                zero = op.Reshape(op.CastLike(own, x), [rows, blocks, 1])
            scale = op.Reshape(op.Gather(scales, expert), [rows, blocks, 1])
            weights = (op.Reshape(levels, [rows, blocks, -1]) - zero) * scale
            return _applied(x, op.Reshape(weights, [rows, width_of(x)]), bias, expert)

        return apply

    chosen = _chosen(logits, k, first)
    if router_weights is None:
        shares = op.Softmax(op.Where(chosen, logits, -np.inf), axis=1)
    else:
        shares = op.Where(chosen, router_weights, 0)
        total = op.ReduceSum(shares, [1])
        shares = op.Where(op.Equal(total, 0), 0, shares / total) if normalize_routing_weights else shares
    layers = (
        layer(first, first_scales, first_zeros, first_bias, fc1_expert_weight_bits or expert_weight_bits),
        layer(second, second_scales, second_zeros, second_bias, fc2_expert_weight_bits or expert_weight_bits),
    )
    return _mixed(x, op.Where(shares > _LEAST_SHARE, shares, 0), *layers, **attrs)


def _applied(x: Value, weights: Value, bias: Value | None, expert: Value) -> Value:
    return plus(x @ op.Transpose(weights, perm=(1, 0)), bias and op.Gather(bias, expert))


def _chosen(logits: Value, k: int, weights: Value) -> Value:
    """bool[tokens, experts]. Of equal experts the later is taken, as in onnxruntime."""
    ranked_shape(logits, 2)
    if k > (count := width_of(logits)):
        raise InvalidProgramError(f"it cannot choose {k} of {count} experts")
    if (held := ranked_shape(weights, 3)[0]) != count and isinstance(held, int):
        raise InvalidProgramError(f"it has scores for {count} experts, and weights for {held}")
    backwards = numbered(count)[::-1]
    _, places = op.TopK(op.Gather(logits, backwards, axis=1), [k], axis=1, outputs=2)
    return op.ReduceSum(op.Cast(op.Equal(op.Unsqueeze(places, [2]), backwards), to=np.int32), [1], keepdims=0) > 0


def _mixed(x: Value, shares: Value, first: _Layer, second: _Layer, *, use_sparse_mixer: int = 0, **attrs: Any) -> Value:
    """Each expert that any token chose is run on all tokens, so no shape depends on the choice."""
    refuse_if(use_sparse_mixer=use_sparse_mixer)
    shape = ranked_shape(x, 2, 3)
    tokens = op.Reshape(x, [dims.product(shape[:-1]), width_of(x)], allowzero=1)
    is_used = op.Min(op.ReduceSum(op.Cast(~op.Equal(shares, 0), to=np.int64), [0], keepdims=0), 1)
    _, order = op.TopK(is_used, [width_of(shares)], axis=0, outputs=2)

    def add_expert(index: Value, going: Value, total: Value) -> list[Value]:
        expert = op.Gather(order, index)
        share = op.Unsqueeze(op.Gather(shares, expert, axis=1), [1])
        y = second(expert, _activated(first(expert, tokens), **attrs))
        return [going, op.Reshape(total + op.Where(op.Equal(share, 0), 0, y * share), tokens.known_shape, allowzero=1)]

    zeros = op.Expand(op.CastLike(0, x), tokens.known_shape)
    return op.Reshape(
        control_flow.loop(op.ReduceSum(is_used, keepdims=0), None, [zeros], add_expert)[0], shape, allowzero=1
    )


def _activated(
    x: Value,
    *,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = np.inf,
    swiglu_limit_after_activation: int = 0,
) -> Value:
    if activation_type in _ACTIVATIONS:
        return _ACTIVATIONS[activation_type](x)
    if activation_type != "swiglu":
        raise UnsupportedOpError(f"its activation {activation_type!r} is not supported")
    refuse_if(swiglu_fusion=swiglu_fusion != 1, swiglu_limit_after_activation=swiglu_limit_after_activation)
    gate, linear = (op.Slice(x, [start], [width_of(x)], [1], [2]) for start in (0, 1))
    if swiglu_limit < np.inf:
        gate, linear = op.Min(gate, swiglu_limit), op.Clip(linear, -swiglu_limit, swiglu_limit)
    return gate * op.Sigmoid(gate * activation_alpha) * (linear + activation_beta)
