"""ONNX's own Attention op, in the terms of the composite."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from converter import dims, fused
from converter.dims import Size
from converter.graph import Node, Value, constant, op
from converter.scope import Declined, ScopeGraph
from fusion_patterns._rewrite import Plan, Rewrite
from fusion_patterns._walk import is_needed, shape_of


def standard_attention(node: Node, graph: ScopeGraph) -> Iterator[Rewrite]:
    attrs = node.attrs
    needed = [is_needed(value, graph) for value in node.outputs]
    if any(needed[3:]):
        raise Declined("an Attention whose scores are not read", "one with the output qk_matmul_output")
    query = split_heads(node.operands[0], attrs.get("q_num_heads"))
    key, value = (split_heads(operand, attrs.get("kv_num_heads")) for operand in node.operands[1:3])
    given, past_key, past_value, lengths = map(node.input, range(3, 7))
    if past_key and past_value:
        key, value = _appended(past_key, key), _appended(past_value, value)
    if not isinstance(width := query.shape[3], int) and "scale" not in attrs:
        raise Declined("a scale, or a fixed width of the heads", f"the width {width}")

    keys = key.shape[2]
    bias = _to_length(given, keys) if given and given.dtype != bool else None
    mask = _to_length(given, keys) if given and given.dtype == bool else None
    before, ahead = attrs.get("left_window_size", -1), 0 if attrs["is_causal"] else attrs.get("right_window_size", -1)
    causal = (before, ahead) == (-1, 0) and not past_key and not lengths
    if lengths or (not causal and (before, ahead) != (-1, -1)):
        visible = partial(_visible, query.shape[2], keys, shape_of(past_key)[2] if past_key else 0, before, ahead)
        window = Plan.call(visible, Plan.of(lengths) if lengths else None, shape=())
        mask = Plan.call(op.And, mask, window) if mask else window

    may_mask = bias is not None and not (given and _is_finite(given) and shape_of(given)[-1] == keys)
    composite = partial(
        fused.attention,
        scale=attrs["scale"] if "scale" in attrs else 1 / math.sqrt(dims.bounds(width)[0]),
        causal=causal,
        softcap=attrs["softcap"],
        zero_masked_rows=may_mask or bool(mask),
    )
    bias = bias and bias.cast(node.output.dtype)
    result = Plan.call(composite, query, key, value, bias, mask, shape=(*query.shape[:3], value.shape[3]))
    results = zip(node.outputs, (merged_heads(result, node.output), key, value), needed, strict=False)
    yield Rewrite(
        {output: plan for output, plan, wanted in results if wanted},
        {**({given: "mask"} if given and may_mask else {}), **({lengths: abs} if lengths else {})},
    )


def split_heads(x: Value, heads: int | None) -> Plan:
    """[batch, heads, sequence, width], from that or from [batch, sequence, heads * width]."""
    if x.rank == 4 or not heads:
        return Plan.of(x)
    batch, length, hidden = shape_of(x)
    return Plan.of(x).reshaped([batch, length, heads, hidden // heads]).transposed([0, 2, 1, 3])


def merged_heads(plan: Plan, like: Value) -> Plan:
    return plan if like.rank == 4 else plan.transposed([0, 2, 1, 3]).reshaped(shape_of(like))


def _is_finite(bias: Value) -> bool:
    elements = bias.constant
    return elements is not None and bool(np.isfinite(elements).all())


def _appended(past: Value, new: Plan) -> Plan:
    batch, heads, length, width = new.shape
    shape = (batch, heads, shape_of(past)[2] + length, width)
    return Plan.call(partial(op.Concat, axis=2), Plan.of(past), new, shape=shape)


def _to_length(mask: Value, keys: Size) -> Plan:
    """Keys past the end of a mask are masked."""
    *outer, length = shape_of(mask)
    if length == keys:
        return Plan.of(mask)
    fill = False if mask.dtype == bool else -math.inf
    return Plan.of(mask).then(lambda m: op.Pad(m, [0, keys - length], fill, [-1]), (*outer, keys))


def _visible(queries: Size, keys: Size, past: Size, before: int, ahead: int, lengths: Value | None) -> Value:
    """Which keys lie within the valid length, and no farther from the query than the limits that are not -1."""
    rows, columns = (op.Range(constant(0), constant(size), constant(1)) for size in (queries, keys))
    ends = lengths and op.Unsqueeze(lengths, [1, 2, 3])
    position = op.Unsqueeze(rows, [1]) + (ends - constant(queries) if ends else constant(past))
    tests = [columns < ends] if ends else []
    tests += [columns >= position - before] if before >= 0 else []
    tests += [columns <= position + ahead] if ahead >= 0 else []
    visible = tests[0]
    for test in tests[1:]:
        visible &= test
    return visible
