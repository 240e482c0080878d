"""Attention with everything around it, from the projections of its input to that of its result."""

import math
from typing import Literal

from converter.errors import InvalidParameterError
from converter.fused.feed_forward import dense
from converter.fused.norms import layer_norm, rms_norm
from converter.fused.operands import cast_like, require_choice, reshaped
from converter.fused.transformer import attention, rotary_embedding
from converter.graph import Value, fused_op, op

_NORMS = {"layer_norm": layer_norm, "rms_norm": rms_norm}


@fused_op
def multi_head_attention(
    x: Value,
    query_weight: Value,
    output_weight: Value,
    key_weight: Value | None = None,
    value_weight: Value | None = None,
    query_bias: Value | None = None,
    key_bias: Value | None = None,
    value_bias: Value | None = None,
    output_bias: Value | None = None,
    key_input: Value | None = None,
    value_input: Value | None = None,
    query_norm_scale: Value | None = None,
    query_norm_bias: Value | None = None,
    key_norm_scale: Value | None = None,
    key_norm_bias: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    key_cos: Value | None = None,
    key_sin: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    heads: int,
    key_heads: int,
    scale: float,
    causal: bool = False,
    softcap: float = 0.0,
    mask_value: float = -math.inf,
    zero_masked_rows: bool = False,
    bias_after_mask: bool = False,
    norm: Literal["none", "layer_norm", "rms_norm"] = "none",
    norm_epsilon: float = 0.0,
    norm_across_heads: bool = False,
    rotary_width: int = 0,
    interleaved: bool = False,
    returns_cache: bool = False,
    keep_nan: bool | None = None,
) -> Value | list[Value]:
    """[batch, sequence, width] in and out. With `returns_cache`, also the keys and the values that it attended to.

    Queries come from `x`, keys from `key_input` or else `x`, and values from `value_input` or else the keys' input.
    Queries and keys are normalised and then rotated, and new keys and values go behind the past ones. Without weights
    for them, the past ones are all there are.
    """
    require_choice("norm", norm, ("none", *_NORMS))

    def normalised(y: Value, gain: Value | None, shift: Value | None) -> Value:
        if norm == "none":
            return y
        if norm_across_heads or not gain or gain.rank == 1:
            return _NORMS[norm](y, gain, shift, axes=(len(y.known_shape) - 1,), epsilon=norm_epsilon)
        # Each head has a scale of its own, for which the norm has no place.
        y = _NORMS[norm](y, axes=(3,), epsilon=norm_epsilon) * cast_like(gain, y)
        return y + cast_like(shift, y) if shift else y

    def prepared(y: Value, count: int, gain: Value | None, shift: Value | None, *tables: Value | None) -> Value:
        y = normalised(y if norm_across_heads else _apart(y, count), gain, shift)
        y = _apart(y, count) if norm_across_heads else y
        if not rotary_width:
            return _swapped(y)
        return rotary_embedding(_swapped(y), *tables, interleaved=interleaved, width=rotary_width)

    query = prepared(dense(x, query_weight, query_bias), heads, query_norm_scale, query_norm_bias, cos, sin)
    key, value = past_key, past_value
    if key_weight and value_weight:
        key = dense(key_input or x, key_weight, key_bias)
        key = prepared(key, key_heads, key_norm_scale, key_norm_bias, key_cos or cos, key_sin or sin)
        value = _swapped(_apart(dense(value_input or key_input or x, value_weight, value_bias), key_heads))
        if past_key or past_value:
            key, value = op.Concat(past_key, key, axis=2), op.Concat(past_value, value, axis=2)
    if not (key and value):
        raise InvalidParameterError("it needs the weights of the keys and the values, or past ones, or both")

    mixed = attention(
        *(query, key, value, bias, mask),
        scale=scale,
        causal=causal,
        softcap=softcap,
        mask_value=mask_value,
        zero_masked_rows=zero_masked_rows,
        bias_after_mask=bias_after_mask,
        keep_nan=keep_nan,
    )
    batch, _, length, width = mixed.known_shape
    result = dense(reshaped(_swapped(mixed), [batch, length, heads * width]), output_weight, output_bias)
    return [result, key, value] if returns_cache else result


def _apart(y: Value, heads: int) -> Value:
    """[batch, sequence, heads * width] as [batch, sequence, heads, width]."""
    if y.rank != 3 or heads < 1 or y.known_shape[2] % heads != 0:
        raise InvalidParameterError(f"expected [batch, sequence, {heads} heads * width], found {y.type_text}")
    return reshaped(y, [*y.known_shape[:2], heads, y.known_shape[2] // heads])


def _swapped(y: Value) -> Value:
    return op.Transpose(y, perm=[0, 2, 1, 3])
