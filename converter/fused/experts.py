"""A mixture of experts, which computes for each token only the experts that its router chooses."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from converter import dims
from converter.errors import InvalidParameterError
from converter.fused.activations import softmax
from converter.fused.feed_forward import activated, dense
from converter.fused.operands import cast_like, plus, require_choice, reshaped, widened
from converter.graph import Value, constant, fused_op, op
from converter.graph.control_flow import loop

_LEAST_ROWS = 16
"""Fetching an expert's weights costs as much as computing about so many rows."""

Expert: TypeAlias = Callable[[Value, Value, Value], Value]
"""Takes an expert's index, some tokens, and their routing weights as a column. Gives the weighted results."""


@fused_op
def moe(
    x: Value,
    router_weight: Value,
    up_weight: Value,
    down_weight: Value,
    gate_weight: Value | None = None,
    router_bias: Value | None = None,
    up_bias: Value | None = None,
    down_bias: Value | None = None,
    gate_bias: Value | None = None,
    choice_bias: Value | None = None,
    *,
    top_k: int,
    scoring: Literal["softmax", "sigmoid"] = "softmax",
    scores_chosen: bool = False,
    groups: int = 0,
    top_groups: int = 0,
    normalise: bool = False,
    epsilon: float = 0.0,
    scale: float = 1.0,
    weighs_inputs: bool = False,
    activation: str,
    alpha: float = 0.0,
    limit: float = 0.0,
    up_offset: float = 0.0,
) -> Value:
    """For each token, the sum of its `top_k` experts' results, weighted as `route` says.

    The experts' weights are [experts, inputs, outputs], and their biases [experts, outputs].
    """
    return mixture(_in_blocks, **locals())


def mixture(summed: Callable[[Expert, Value, Value, Value, tuple[int, int]], Value], x: Value, **given: Any) -> Value:
    """`moe`, with `summed(expert, tokens, weights, choices, (experts, width of a result))` to run the experts."""
    stacks: list[Any] = [
        given.get(f"{layer}_{part}") for layer in ("gate", "up", "down") for part in ("weight", "bias")
    ]
    if any(weight and weight.rank != 3 for weight in stacks[::2]):
        raise InvalidParameterError("the experts' weights must be [experts, inputs, outputs]")
    limit, offset = given["limit"], given["up_offset"]

    def expert(index: Value, tokens: Value, weights: Value) -> Value:
        gate_weight, gate_bias, up_weight, up_bias, down_weight, down_bias = (s and op.Gather(s, index) for s in stacks)
        if given["weighs_inputs"]:
            tokens = tokens * weights
        up = dense(tokens, up_weight, up_bias)
        if gate_weight:
            gate = dense(tokens, gate_weight, gate_bias)
            gate, up = (op.Clip(gate, None, limit), op.Clip(up, -limit, limit)) if limit else (gate, up)
            hidden = activated(gate, given["activation"], given["alpha"]) * (up + offset if offset else up)
        else:
            hidden = activated(up, given["activation"], given["alpha"])
        result = dense(hidden, down_weight, down_bias)
        if given["weighs_inputs"]:
            return widened(result)
        if tokens.dtype == np.float16:
            # Among scores that round to 0, the source may choose another expert. This one's overflow must not show.
            return op.Where(op.Equal(widened(weights), 0), 0, widened(result * weights))
        return widened(result * weights)

    *lead, width = x.known_shape
    count, _, columns = given["down_weight"].known_shape
    tokens = reshaped(x, [dims.product(lead), width])
    weights, choices = route(tokens, **given)
    return reshaped(cast_like(summed(expert, tokens, weights, choices, (count, columns)), x), [*lead, columns])


def route(
    tokens: Value,
    router_weight: Value,
    router_bias: Value | None = None,
    choice_bias: Value | None = None,
    *,
    top_k: int,
    scoring: str,
    scores_chosen: bool,
    groups: int,
    top_groups: int,
    normalise: bool,
    epsilon: float,
    scale: float,
    **_: Any,
) -> tuple[Value, Value]:
    """The weights and the indices of the chosen experts, each [tokens, top_k]. Of equal scores, the first wins."""
    require_choice("scoring", scoring, ("softmax", "sigmoid"))

    def scored(logits: Value) -> Value:
        return softmax(widened(logits), axes=(1,)) if scoring == "softmax" else op.Sigmoid(widened(logits))

    logits = dense(tokens, router_weight, router_bias)
    scores = widened(logits) if scores_chosen else scored(logits)
    ranked = plus(scores, choice_bias and cast_like(choice_bias, scores))
    weights, choices = op.TopK(_in_best_groups(ranked, groups, top_groups) if groups else ranked, [top_k], outputs=2)
    if choice_bias or groups:
        weights = op.GatherElements(scores, choices, axis=1)
    if scores_chosen:
        weights = scored(weights)
    if normalise:
        total = op.ReduceSum(weights, [1])
        weights = weights / (total + epsilon if epsilon else total)
    return cast_like(weights * scale, tokens), choices


def _in_best_groups(scores: Value, groups: int, top_groups: int) -> Value:
    """0 outside the groups of adjacent experts whose two best scores add up to most."""
    tokens, experts = scores.known_shape
    grouped = reshaped(scores, [tokens, groups, experts // groups])
    merits = op.ReduceSum(op.TopK(grouped, [2], outputs=2)[0], [2], keepdims=0)
    best = op.Unsqueeze(op.TopK(merits, [top_groups], outputs=2)[1], [1])
    is_best = op.Cast(op.ReduceSum(op.Cast(op.Equal(best, np.arange(groups)[:, None]), to=np.int64), [2]), to=bool)
    return reshaped(op.Where(is_best, grouped, 0), [tokens, experts])


def _in_blocks(expert: Expert, tokens: Value, weights: Value, choices: Value, sizes: tuple[int, int]) -> Value:
    """Deals the choices into blocks of equal size, each for one expert, so that no shape depends on the data.

    An expert's last block is filled up with a spare token, whose result is dropped. Only blocks in use are run.
    """
    (count, top_k), (experts, columns) = choices.known_shape, sizes
    total = count * top_k
    rows = dims.maximum(dims.minimum(count, dims.maximum(dims.ceildiv(total, 2 * experts), _LEAST_ROWS)), 1)
    most_blocks = total // rows + experts

    flat = reshaped(choices, [total, 1])
    is_chosen = op.Cast(op.Equal(flat, np.arange(experts)), to=np.int64)
    blocks = (op.ReduceSum(is_chosen, [0], keepdims=0) + constant(rows - 1)) / constant(rows)
    ends = op.CumSum(blocks, 0)
    places = op.CumSum(is_chosen, 0, exclusive=1) + (ends - blocks) * constant(rows)
    slots = reshaped(op.GatherElements(places, flat, axis=1), [total])

    def dealt(entries: Value, spare: Value) -> Value:
        filled = op.ScatterElements(op.Expand(spare, [most_blocks * rows]), slots, entries)
        return reshaped(filled, [most_blocks, rows])

    owners = dealt(op.Range(constant(0), constant(total), constant(1)) / top_k, constant(count))
    shares = dealt(reshaped(weights, [total]), constant(0, weights.dtype))
    padded = op.Pad(tokens, [0, 0, 1, 0])

    def add_block(block: Value, going: Value, sums: Value) -> list[Value]:
        index = op.ReduceSum(op.Cast(ends <= block, to=np.int64), keepdims=0)
        own = op.Gather(owners, block)
        results = expert(index, op.Gather(padded, own), op.Unsqueeze(op.Gather(shares, block), [1]))
        return [going, op.ScatterND(sums, op.Unsqueeze(own, [1]), results, reduction="add")]

    zeros = op.Expand(widened(constant(0, tokens.dtype)), [count + 1, columns])
    (sums,) = loop(op.ReduceSum(blocks, keepdims=0), None, [zeros], add_block)
    return op.Slice(sums, [0], [-1], [0])
