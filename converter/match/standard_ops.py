"""ONNX's own ops for whole blocks, read as the operands and attributes of the fused ops."""

import math
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from converter import dims
from converter.dims import Size
from converter.errors import InvalidParameterError
from converter.graph import Node, Value, constant, op
from converter.match.drafting import cast, reshaped, transposed
from converter.match.numbers import uniform
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph


class StandardOp(BindingFeature):
    """One node of these op types. It binds the operands and attributes of the fused op that stands for it."""

    def __init__(self, *op_types: str) -> None:
        if unknown := set(op_types) - _READERS.keys():
            raise InvalidParameterError(f"StandardOp reads {', '.join(_READERS)}, but not {min(unknown)}")
        self.anchors = op_types

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        node = bound.anchor
        yield _READERS[node.op_type](bound.at(node.output), node, graph)


def _norm_from_axis(bound: Bound, node: Node, _: ScopeGraph) -> Bound:
    x, rank = node.operands[0], len(node.operands[0].known_shape)
    axes = tuple(range(node.attrs["axis"] % rank, rank))
    return bound.updated(x=x, scale=node.input(1), bias=node.input(2), axes=axes, epsilon=node.attrs["epsilon"])


def _norm_per_channel(bound: Bound, node: Node, graph: ScopeGraph) -> Bound:
    """As a layer norm over the spatial axes, for `Reshaped` to read."""
    if node.op_type == "BatchNormalization" and not node.attrs["training_mode"]:
        raise Declined("a BatchNormalization in training mode", "one with fixed statistics", quiet=True)
    x, rank = node.operands[0], len(node.operands[0].known_shape)
    scale, bias = (
        None if uniform(weight, graph) == neutral else reshaped(weight, [*weight.known_shape, *[1] * (rank - 2)])
        for weight, neutral in zip(node.operands[1:3], (1, 0), strict=True)
    )
    axes = (*([0] if node.op_type == "BatchNormalization" else []), *range(2, rank))
    return bound.updated(x=x, scale=scale, bias=bias, axes=axes, epsilon=node.attrs["epsilon"])


def _group_norm(bound: Bound, node: Node, _: ScopeGraph) -> Bound:
    (x, scale, bias), attrs = node.operands, node.attrs
    return bound.updated(
        x=x, scale=scale, bias=bias, groups=attrs["num_groups"], channel_axis=1, epsilon=attrs["epsilon"]
    )


def _l2_norm(bound: Bound, node: Node, _: ScopeGraph) -> Bound:
    if node.attrs["p"] != 2:
        raise Declined("p = 2", node.attrs["p"], quiet=True)
    x = node.operands[0]
    return bound.updated(x=x, axes=(node.attrs["axis"] % len(x.known_shape),), epsilon=0.0, guard="zero")


def _rotary_embedding(bound: Bound, node: Node, _: ScopeGraph) -> Bound:
    x, positions = _split_heads(node.operands[0], node.attrs.get("num_heads")), node.input(3)
    width = node.attrs["rotary_embedding_dim"] or x.known_shape[3]
    if not isinstance(width, int):
        raise Declined("a fixed width of the heads", width)
    cos, sin = (op.Unsqueeze(op.Gather(t, positions, axis=0) if positions else t, [1]) for t in node.operands[1:3])
    bound = bound.updated(x=x, cos=cos, sin=sin, interleaved=bool(node.attrs["interleaved"]), width=width)
    # Any table has a row 0, however far the probe shrinks it.
    bound = bound.probed_with({positions: np.zeros_like} if positions else {})
    return bound.followed_by(lambda result: _merged_heads(result, node.output))


def _attention(bound: Bound, node: Node, graph: ScopeGraph) -> Bound:
    attrs = node.attrs
    outputs = {port: value for port, value in enumerate(node.outputs) if graph.is_output(value) or value.consumers}
    if 3 in outputs:
        raise Declined("an Attention whose scores are not read", "one with the output qk_matmul_output")
    query = _split_heads(node.operands[0], attrs.get("q_num_heads"))
    key, value = (_split_heads(operand, attrs.get("kv_num_heads")) for operand in node.operands[1:3])
    given, past_key, past_value, lengths = map(node.input, range(3, 7))
    if past_key and past_value:
        key, value = op.Concat(past_key, key, axis=2), op.Concat(past_value, value, axis=2)
    (*_, queries, width), keys = query.known_shape, key.known_shape[2]
    if not isinstance(width, int) and "scale" not in attrs:
        raise Declined("a scale, or a fixed width of the heads", f"the width {width}")

    bias = cast(_to_length(given, keys), node.output.dtype) if given and given.dtype != bool else None
    mask = _to_length(given, keys) if given and given.dtype == bool else None
    before, ahead = attrs.get("left_window_size", -1), 0 if attrs["is_causal"] else attrs.get("right_window_size", -1)
    causal = (before, ahead) == (-1, 0) and not past_key and not lengths
    if lengths or (not causal and (before, ahead) != (-1, -1)):
        window = _visible(queries, keys, past_key.known_shape[2] if past_key else 0, before, ahead, lengths)
        mask = mask & window if mask else window

    may_mask = bias is not None and not (given and _is_finite(given) and given.known_shape[-1] == keys)
    scale = attrs["scale"] if "scale" in attrs else 1 / math.sqrt(dims.bounds(width)[0])
    bound = bound.at(*outputs.values()).updated(query=query, key=key, value=value, bias=bias, mask=mask, scale=scale)
    bound = bound.updated(causal=causal, softcap=attrs["softcap"], zero_masked_rows=may_mask or bool(mask))
    bound = bound.updated(keep_nan=True) if may_mask or mask else bound
    bound = bound.probed_with({given: "mask"} if given and may_mask else {}).probed_with(
        {lengths: abs} if lengths else {}
    )
    first = node.output
    return bound.followed_by(lambda result: [(_merged_heads(result, first), key, value)[port] for port in outputs])


def _split_heads(x: Value, heads: int | None) -> Value:
    """[batch, heads, sequence, width], from that or from [batch, sequence, heads * width]."""
    if x.rank == 4 or not heads:
        return x
    batch, length, hidden = x.known_shape
    return transposed(reshaped(x, [batch, length, heads, hidden // heads]), [0, 2, 1, 3])


def _merged_heads(x: Value, like: Value) -> Value:
    return x if like.rank == 4 else reshaped(transposed(x, [0, 2, 1, 3]), like.known_shape)


def _is_finite(bias: Value) -> bool:
    elements = bias.constant
    return elements is not None and bool(np.isfinite(elements).all())


def _to_length(mask: Value, keys: Size) -> Value:
    """Keys past the end of a mask are masked."""
    length = mask.known_shape[-1]
    return (
        mask if length == keys else op.Pad(mask, [0, keys - length], False if mask.dtype == bool else -math.inf, [-1])
    )


def _visible(queries: Size, keys: Size, past: Size, before: int, ahead: int, lengths: Value | None) -> Value:
    """Which keys lie within the valid length, and no farther from the query than the limits that are not -1."""
    rows, columns = (op.Range(constant(0), constant(size), constant(1)) for size in (queries, keys))
    ends = lengths and op.Unsqueeze(lengths, [1, 2, 3])
    position = op.Unsqueeze(rows, [1]) + (ends - constant(queries) if ends else constant(past))
    tests = [columns < ends] if ends else []
    tests += [columns >= position - before] if before >= 0 else []
    tests += [columns <= position + ahead] if ahead >= 0 else []
    return reduce(op.And, tests)


_READERS: dict[str, Callable[[Bound, Node, ScopeGraph], Bound]] = {
    "LayerNormalization": _norm_from_axis,
    "RMSNormalization": _norm_from_axis,
    "InstanceNormalization": _norm_per_channel,
    "BatchNormalization": _norm_per_channel,
    "GroupNormalization": _group_norm,
    "LpNormalization": _l2_norm,
    "RotaryEmbedding": _rotary_embedding,
    "Attention": _attention,
}
