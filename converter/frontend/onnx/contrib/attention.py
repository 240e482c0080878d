"""Attention, MultiHeadAttention and RotaryEmbedding, with the masks that onnxruntime applies on the CPU."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from converter import dims
from converter.dims import Size
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.frontend.onnx.contrib.quantized import dequantized_product
from converter.frontend.onnx.contrib.registry import Count, contrib_op, numbered, ranked_shape, refuse_if
from converter.fused.operands import plus
from converter.graph import Value, constant, op

_PACKED_ATTRIBUTES: dict[str, Any] = {
    "num_heads": Count,
    "qkv_hidden_sizes": Sequence[int],
    **dict.fromkeys(("scale", "mask_filter_value"), float),
    **dict.fromkeys(("unidirectional", "do_rotary", "rotary_embedding_dim", "past_present_share_buffer"), int),
}


def width_of(x: Value) -> int:
    if not (width := (x.known_shape or (0,))[-1]):
        raise InvalidProgramError(f"{x.name!r} is {x.type_text}, which has no width")
    if not isinstance(width, int):
        raise UnsupportedOpError(f"the last dimension of {x.name!r} is {width}. Pin it with --input-shape.")
    return width


def split_heads(x: Value, heads: int) -> Value:
    """[batch, sequence, heads * width] -> [batch, heads, sequence, width]"""
    ranked_shape(x, 3)
    return op.Transpose(op.Reshape(x, [0, 0, heads, width_of(x) // heads]), perm=(0, 2, 1, 3))


def merge_heads(x: Value) -> Value:
    return op.Reshape(op.Transpose(x, perm=(0, 2, 1, 3)), [0, 0, x.known_shape[1] * width_of(x)])


def scaled_scores(query: Value, key: Value, scale: float) -> Value:
    """A scale of 0 stands for the usual one."""
    return (query @ op.Transpose(key, perm=(0, 1, 3, 2))) * (scale or 1 / math.sqrt(width_of(query)))


def lowest(like: Value) -> Value:
    return constant(float(ml_dtypes.finfo(like.dtype).min), like.dtype)


def _kept_keys(mask: Value, batch: Size, keys: Size) -> Value:
    """Any form of padding mask, as booleans that broadcast against the scores."""
    shape = ranked_shape(mask, 1, 2, 3)
    if len(shape) > 1:
        return op.Unsqueeze(mask > 0, [1, 2] if len(shape) == 2 else [1])
    position, limits = op.Range(0, keys, 1), op.Unsqueeze(op.Cast(mask, to=np.int64), [1, 2, 3])
    # The vector has the end of each entry of the batch, and may then have the starts.
    if dims.is_static((shape[0], batch)) and shape[0] not in (batch, 2 * batch):
        raise UnsupportedOpError(f"its mask has {shape[0]} elements for a batch of {batch}, not one or two for each")
    if shape[0] == batch:
        return position < limits
    limits = op.Pad(limits, [0, dims.maximum(2 * batch - shape[0], 0)], None, [0])
    end, start = (op.Gather(op.Reshape(limits, [2, batch, 1, 1, 1], allowzero=1), side) for side in (0, 1))
    return (position < end) & (position >= start)


def padding_bias(mask: Value, query: Value, keys: Size, fill: float) -> Value:
    """What a padding mask adds to the scores."""
    kept = _kept_keys(mask, query.known_shape[0], keys)
    return op.Where(kept, constant(0, query.dtype), constant(fill, query.dtype))


def _attend(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    bias: Value | None,
    past: Size | None,
    scale: float,
    fill: float,
) -> tuple[Value, Value]:
    """The result, and the scores before the softmax. With `past` given, query i sees the keys up to `past + i`."""
    queries, keys = query.known_shape[2], key.known_shape[2]
    scores = scaled_scores(query, key, scale)
    scores = plus(scores, plus(padding_bias(mask, query, keys, fill), bias) if mask else bias)
    if past is not None:
        seen = op.Range(0, keys, 1) <= op.Unsqueeze(op.Range(past, past + queries, 1), [1])
        scores = op.Where(seen, scores, lowest(scores))
    return merge_heads(op.Softmax(scores, axis=-1) @ value), scores


@contrib_op("Attention", widen=True, **_PACKED_ATTRIBUTES)
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    **attrs: object,
) -> list[Value]:
    return _packed_attention(plus(x @ weights, bias), mask, past, attention_bias, attrs)


@contrib_op("QAttention", widen=True, **_PACKED_ATTRIBUTES)
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **attrs: object,
) -> list[Value]:
    projected = dequantized_product(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _packed_attention(projected, mask, past, None, attrs)


def _packed_attention(
    projected: Value, mask: Value | None, past: Value | None, bias: Value | None, attrs: dict
) -> list[Value]:
    heads, widths = attrs.pop("num_heads", 1), attrs.pop("qkv_hidden_sizes", None) or [width_of(projected) // 3] * 3
    causal, scale = attrs.pop("unidirectional", 0), attrs.pop("scale", 0.0)
    fill = attrs.pop("mask_filter_value", -10000.0)
    refuse_if(**attrs)
    ranked_shape(projected, 3)
    query, key, value = (split_heads(x, heads) for x in op.Split(projected, list(widths), axis=-1, outputs=3))
    if past is not None:
        key, value = (op.Concat(op.Gather(past, i), new, axis=2) for i, new in enumerate((key, value)))
    offset = 0 if past is None else ranked_shape(past, 5)[3]
    results = [_attend(query, key, value, mask, bias, offset if causal else None, scale, fill)[0]]
    if widths[1] == widths[2]:
        results.append(op.Concat(op.Unsqueeze(key, [0]), op.Unsqueeze(value, [0]), axis=0))
    return results


@contrib_op("MultiHeadAttention", widen=True)
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: Count,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> list[Value]:
    if key is None or value is None:
        packed = key or query
        count = 2 if key else 3
        width = ranked_shape(packed, 5)[4] * num_heads
        parts = [op.Reshape(op.Gather(packed, i, axis=3), [0, 0, width]) for i in range(count)]
        query, key, value = [query, *parts][-3:]
    # Keys and values that come with their heads split, as in cross-attention, have their bias already.
    has_heads = len(ranked_shape(key, 3, 4)) == 4
    if bias is not None:
        width = width_of(query)
        biases = op.Split(bias, [width, width, width_of(bias) - 2 * width], outputs=3)
        query = query + biases[0]
        key, value = (key, value) if has_heads else (key + biases[1], value + biases[2])
    query = split_heads(query, num_heads)
    key, value = (key, value) if has_heads else (split_heads(key, num_heads), split_heads(value, num_heads))
    if past_key is not None:
        key, value = op.Concat(past_key, key, axis=2), op.Concat(past_value, value, axis=2)
    offset = 0 if past_key is None else ranked_shape(past_key, 4)[2]
    if unidirectional and key.known_shape[2] != (keys := offset + query.known_shape[2]):
        # Nothing defines how the mask is aligned then, and onnxruntime's implementations differ.
        if dims.labelled(key.known_shape[2]) != dims.labelled(keys):
            raise UnsupportedOpError("it is unidirectional, but its queries and keys may differ in number")
        # The model calls the two lengths by one name. This fails at run time where they differ all the same.
        key = op.Reshape(key, [0, 0, keys, width_of(key)])
    y, scores = _attend(
        query, key, value, mask, attention_bias, offset if unidirectional else None, scale, mask_filter_value
    )
    return [y, key, value, scores]


@contrib_op("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    refuse_if(scale=scale != 1)
    shape = ranked_shape(x, 3, 4)
    if len(ranked_shape(positions, 0, 1, 2)) < 2:
        positions = op.Expand(positions + op.Range(0, shape[-2], 1), [shape[0], shape[-2]])
    heads = None
    if len(shape) == 3:
        heads = num_heads if rotary_embedding_dim else width_of(x) // (2 * width_of(cos))
    if rotary_embedding_dim:
        cos, sin = (op.Slice(table, [0], [rotary_embedding_dim // 2], [1]) for table in (cos, sin))
    return op.RotaryEmbedding(
        x, cos, sin, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )


@contrib_op("MRotaryEmbedding")
def multimodal_rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    """Each token has three positions, in time, height and width, and each frequency follows one of them."""
    refuse_if(mrope_layout=mrope_layout not in (0, 1))
    half = rotary_embedding_dim // 2 or width_of(cos)
    if len(mrope_section) != 3 or min(mrope_section) < 0 or sum(mrope_section) != half:
        raise InvalidProgramError(f"its mrope_section {list(mrope_section)} does not divide {half} frequencies")
    column = numbered(half)
    followed = np.repeat([0, 1, 2], mrope_section)
    if mrope_layout:
        followed = np.where(column // 3 < np.array(mrope_section)[column % 3], column % 3, 0)
    ranked_shape(positions, 3)
    places = op.Transpose(op.Gather(positions, followed), perm=(1, 2, 0)) * width_of(cos) + column
    cos, sin = (op.Gather(op.Reshape(table, [-1]), places) * scale for table in (cos, sin))
    heads = (num_heads or width_of(x) // (2 * half)) if len(ranked_shape(x, 3, 4)) == 3 else None
    return op.RotaryEmbedding(
        x, cos, sin, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )
