"""A mixture of experts for onnxruntime, which takes sizes that depend on the data at no cost."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from converter import dims
from converter.export.onnx.forms.form import CONTRIB_DOMAIN, Attributes, Form, Operands, Setting, contrib_op
from converter.fused.experts import Expert, mixture, route
from converter.fused.operands import reshaped
from converter.graph import Value, constant, op

_MOST_TOKENS = 4
"""MoE has less to do for each expert than the standard form, but its products are slower."""
_PLAIN = {"relu": "relu", "gelu_tanh": "gelu", "silu": "silu"}
_SLOPES = {"silu": 1.0, "gelu_sigmoid": 1.702}
"""Of the sigmoid in each activation that MoE can gate with."""


def moe_forms(operands: Operands, attrs: Attributes, setting: Setting) -> Iterator[Form]:
    yield Form(None, partial(mixture, _one_by_one))


def _one_by_one(expert: Expert, tokens: Value, weights: Value, choices: Value, sizes: tuple[int, int]) -> Value:
    """Each expert on exactly its tokens. Its weights are then constants, which the definition's loop has to copy."""
    (count, top_k), (experts, columns) = choices.known_shape, sizes
    flat, shares = reshaped(choices, [count * top_k]), reshaped(weights, [count * top_k, 1])
    places = [op.Squeeze(op.NonZero(op.Equal(flat, index)), [0]) for index in range(experts)]
    results = [
        expert(constant(index), op.Gather(tokens, own / top_k), op.Gather(shares, own))
        for index, own in enumerate(places)
    ]
    everywhere = op.Range(constant(0), constant(count * top_k), constant(1))
    order = op.ScatterElements(everywhere, reshaped(op.Concat(*places, axis=0), [count * top_k]), everywhere)
    chosen = reshaped(op.Gather(op.Concat(*results, axis=0), order), [count, top_k, columns])
    return op.ReduceSum(chosen, [1], keepdims=0)


def contrib_moe_forms(operands: Operands, attrs: Attributes, setting: Setting) -> Iterator[Form]:
    experts, width, _ = operands["up_weight"].known_shape
    if dims.bounds(dims.product(operands["x"].known_shape[:-1]))[0] > _MOST_TOKENS:
        return
    is_known = attrs["activation"] in (_SLOPES if "gate_weight" in operands else _PLAIN) and not attrs["weighs_inputs"]
    if is_known and operands["x"].dtype == np.float32 and operands["down_weight"].known_shape[2] == width:
        # The probe cannot shrink what an op of another domain reads.
        shapes: dict[str, dims.Shape] = {"x": (dims.symbol("tokens"), 6), "router_weight": (6, experts)}
        for layer, sides in (("gate", (6, 10)), ("up", (6, 10)), ("down", (10, 6))):
            shapes |= {f"{layer}_weight": (experts, *sides), f"{layer}_bias": (experts, sides[1])}
        yield Form(f"{CONTRIB_DOMAIN}.MoE", _moe, probed_shapes=shapes)


def _moe(x: Value, *, top_k: int, activation: str, limit: float, up_offset: float, **given: Any) -> Value:
    """MoE routes by a softmax. Given the logarithms of the chosen weights, it follows any router, ties included."""
    *lead, width = x.known_shape
    tokens = reshaped(x, [dims.product(lead), width])
    weights, choices = route(tokens, top_k=top_k, **given)
    unchosen = op.Expand(constant(-np.inf), [dims.product(lead), given["up_weight"].known_shape[0]])
    logits = op.ScatterElements(unchosen, choices, op.Log(weights + np.finfo(np.float32).tiny), axis=1)

    first, first_bias = op.Transpose(given["up_weight"], perm=[0, 2, 1]), given.get("up_bias")
    settings: dict[str, Any] = {"activation_type": _PLAIN.get(activation)}
    if gate := given.get("gate_weight"):
        first = _interleaved(op.Transpose(gate, perm=[0, 2, 1]), first)
        gate_bias = given.get("gate_bias")
        if bias := gate_bias or first_bias:
            zeros = op.Expand(0.0, list(bias.known_shape))
            first_bias = _interleaved(gate_bias or zeros, first_bias or zeros)
        settings = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": float(limit) or None}
        settings |= {"activation_alpha": _SLOPES[activation], "activation_beta": float(up_offset)}
    inputs = [tokens, logits, first, first_bias, op.Transpose(given["down_weight"], perm=[0, 2, 1])]
    (y,) = contrib_op("MoE", [*inputs, given.get("down_bias")], [tokens], k=top_k, **settings)
    return reshaped(y * op.ReduceSum(weights, [1]), x.known_shape)


def _interleaved(gate: Value, up: Value) -> Value:
    experts, hidden, *rest = gate.known_shape
    return reshaped(op.Concat(op.Unsqueeze(gate, [2]), op.Unsqueeze(up, [2]), axis=2), [experts, 2 * hidden, *rest])
