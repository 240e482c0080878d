"""Attention and rotary embedding."""

import math

import numpy as np

from converter import dims
from converter.errors import InvalidParameterError
from converter.fused.operands import cast_like, reshaped, widened
from converter.graph import Value, constant, fused_op, op

# The weights of a long sequence would be too small for float16.
_LIFT = 2.0**15


@fused_op
def attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    scale: float,
    causal: bool = False,
    softcap: float = 0.0,
    mask_value: float = -math.inf,
    zero_masked_rows: bool = False,
    bias_after_mask: bool = False,
    keep_nan: bool | None = None,
) -> Value:
    """softmax(scores) @ value, on operands of the shape [batch, heads, sequence, width].

    The scores are scale * query @ keyᵀ, then softcap * tanh(scores / softcap) unless `softcap` is 0, then plus `bias`,
    then `mask_value` wherever `mask` is false or, if `causal`, the key's index exceeds the query's. `bias_after_mask`
    swaps the last two steps. A row of scores that is all -inf has NaN weights, which `zero_masked_rows` sets to 0.
    With `keep_nan`, it does so only in the rows that the bias and the mask alone make -inf, as ONNX's Attention does.
    With fewer key and value heads than query heads, each serves a run of adjacent query heads.
    In half precision, the scores, the softmax and all sums are float32, and only the factors are half.
    """
    if not query.rank == key.rank == value.rank == 4:
        found = ", ".join(operand.type_text for operand in (query, key, value))
        raise InvalidParameterError(f"query, key and value must be [batch, heads, sequence, width], not {found}")
    scores = _grouped_product(query, op.Transpose(key, perm=[0, 1, 3, 2]), query)
    scores = op.Tanh(scores * (scale / softcap)) * softcap if softcap else scores * scale

    if causal:
        rows, columns = (op.Range(constant(0), constant(size), constant(1)) for size in scores.known_shape[2:])
        earlier = op.Unsqueeze(rows, [1]) >= columns
        mask = earlier if mask is None else mask & earlier

    def masked(scores: Value) -> Value:
        if bias is not None and not bias_after_mask:
            scores = scores + cast_like(bias, scores)
        if mask is not None:
            scores = op.Where(mask, scores, mask_value)
        return scores + cast_like(bias, scores) if bias is not None and bias_after_mask else scores

    weights = op.Softmax(masked(scores), axis=3)
    if zero_masked_rows and not keep_nan:
        weights = op.Where(op.IsNaN(weights), 0, weights)
    elif zero_masked_rows and (bias or mask):
        weights = op.Where(_hides_rows(masked(constant([0], scores.dtype))), 0, weights)
    if query.dtype != np.float16:
        return cast_like(_grouped_product(weights, value, query), query)
    return cast_like(_grouped_product(weights * _LIFT, value, query) * (1 / _LIFT), query)


def _hides_rows(offsets: Value) -> Value:
    """Where all of the last axis is -inf. ONNX leaves open what the largest of a row with a NaN is."""
    return op.ReduceMax(op.Where(op.Equal(offsets, -math.inf), np.float32(0), np.float32(1)), [-1]) < 1


def _grouped_product(left: Value, right: Value, like: Value) -> Value:
    """Stacks the rows of the heads that share a matrix, so that keys and values are never repeated in memory.

    `left` is rounded to the type of `like` first.
    """

    def product(left: Value) -> Value:
        wide = widened(cast_like(left, like))
        return wide @ cast_like(right, wide)

    (batch, heads, rows, inner), (_, groups, _, columns) = left.known_shape, right.known_shape
    if heads == groups or 1 in (heads, groups) or not dims.is_static([heads, groups]):
        return product(left)
    if heads % groups:
        raise InvalidParameterError(f"{heads} query heads do not make {groups} equal groups")
    stacked = product(reshaped(left, [batch, groups, heads // groups * rows, inner]))
    return reshaped(stacked, [stacked.known_shape[0], heads, rows, columns])


@fused_op
def rotary_embedding(x: Value, cos: Value, sin: Value, *, interleaved: bool, width: int) -> Value:
    """Turns each pair (a, b) among the first `width` elements of the last axis into (a cos - b sin, b cos + a sin).

    Pairs are neighbours if `interleaved`, else `width / 2` apart. The tables broadcast against `x`, and their last axis
    has one entry for each pair, or one for each rotated element.
    """
    *outer, full = x.known_shape
    if width < 2 or width % 2 or (dims.is_static([full]) and width > dims.bounds(full)[1]):
        raise InvalidParameterError(f"width must be even and at most that of {x.type_text}, not {width}")

    def pairs(tensor: Value) -> tuple[Value, Value]:
        spans = ((0, width, 2), (1, width, 2)) if interleaved else ((0, width // 2, 1), (width // 2, width, 1))
        first, second = (op.Slice(tensor, [start], [end], [-1], [step]) for start, end, step in spans)
        return first, second

    wide = widened(x)
    tables = (cast_like(table, wide) for table in (cos, sin))
    (cos_a, cos_b), (sin_a, sin_b) = (pairs(t) if t.known_shape[-1] == width else (t, t) for t in tables)
    a, b = pairs(wide)
    parts = [a * cos_a - b * sin_a, b * cos_b + a * sin_b]
    if interleaved:
        woven = op.Concat(*(op.Unsqueeze(part, [len(outer) + 1]) for part in parts), axis=-1)
        parts = [reshaped(woven, [*woven.known_shape[:-2], width])]
    if width != full:
        parts.append(op.Slice(wide, [width], [full], [-1]))
    return cast_like(op.Concat(*parts, axis=-1) if len(parts) > 1 else parts[0], x)
