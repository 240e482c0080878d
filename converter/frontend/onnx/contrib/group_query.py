"""GroupQueryAttention, whose cache holds another number of tokens for each entry of the batch."""

import numpy as np

from converter import dims
from converter.frontend.onnx.contrib.attention import lowest, merge_heads, scaled_scores, split_heads, width_of
from converter.frontend.onnx.contrib.registry import Count, contrib_op, ranked_shape, refuse_if
from converter.fused.operands import cast_like, plus, widened
from converter.graph import Value, op


# These attributes go with inputs that are refused, so they have no effect.
@contrib_op(
    "GroupQueryAttention", kv_cache_bit_width=int, qk_norm_epsilon=float, q_norm_epsilon=float, k_norm_epsilon=float
)
def group_query_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    last_positions: Value | None = None,
    total_length: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    *,
    num_heads: Count,
    kv_num_heads: Count,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    causal: int = 1,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    **unused: object,
) -> list[Value]:
    refuse_if(sliding_window_cache=sliding_window_cache, qk_output=qk_output not in (0, 1, 2))
    refuse_if(causal=causal not in (0, 1), k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    length = ranked_shape(query, 3)[1]
    if key is None or value is None:
        width = width_of(query) // (num_heads + 2 * kv_num_heads)
        widths = [width * heads for heads in (num_heads, kv_num_heads, kv_num_heads)]
        query, key, value = op.Split(query, widths, axis=-1, outputs=3)
    query, key, value = split_heads(query, num_heads), split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)

    total = op.Cast(op.Reshape(total_length, np.zeros(0, np.int64)), to=np.int64)
    is_prompt = op.Equal(total, length)
    filled = op.Cast(op.Reshape(last_positions, [-1, 1]), to=np.int64) + 1
    cached = op.Where(is_prompt, 0, filled - length)
    positions = cached + op.Range(0, length, 1)
    # There are as many new keys as queries, or none: then the past holds those of the queries too.
    new = key.known_shape[2]
    cached += length - new
    if do_rotary:
        angles = positions
        if position_ids is not None:
            first = op.Gather(op.Reshape(position_ids, [-1]), 0)
            angles = op.Where(is_prompt, positions + first, position_ids)
        rotation = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * width_of(cos or query)}
        query = op.RotaryEmbedding(query, cos, sin, angles, **rotation)
        if new != 0:
            key = op.RotaryEmbedding(key, cos, sin, op.Slice(angles, [0], [new], [1]), **rotation)

    room = 0 if past_key is None else ranked_shape(past_key, 4)[2]
    slots = op.Range(0, dims.maximum(total.elements[0], room) if total.elements else op.Max(total, room), 1)
    key, value = _appended(past_key, key, cached, slots), _appended(past_value, value, cached, slots)

    scores = scaled_scores(widened(query), _repeated(widened(key), num_heads // kv_num_heads), scale)
    if softcap:
        scores = op.Tanh(scores / softcap) * softcap
    if bias is not None:
        bias = op.Pad(widened(bias), [0, slots.known_shape[0] - ranked_shape(bias, 4)[3]], None, [3])
    own = op.Unsqueeze(positions, [1, 3])
    seen = slots < op.Unsqueeze(filled, [2, 3])
    seen = (slots <= own) & seen if causal else seen
    if local_window_size >= 0:
        seen = seen & (slots > own - local_window_size)
    biased = plus(scores, bias)
    scores = op.Where(seen, biased, lowest(scores))
    if sinks is not None or smooth_softmax == 1:
        # A sink is one more score for each head, whose share of the softmax goes to no value.
        sink = op.Reshape(widened(sinks), [num_heads, 1, 1]) if sinks else op.CastLike(0, scores)
        scores = op.Concat(op.Expand(sink, [*scores.known_shape[:3], 1]), scores, axis=3)
        weights = op.Slice(op.Softmax(scores, axis=-1), [1], [scores.known_shape[3]], [3])
    else:
        weights = op.Softmax(scores, axis=-1)
    y = cast_like(merge_heads(weights @ _repeated(widened(value), num_heads // kv_num_heads)), query)
    if not qk_output:
        return [y, key, value]
    shown = op.Where(seen, biased, 0) if qk_output == 1 else weights
    return [y, key, value, cast_like(op.Slice(shown, [0], op.Unsqueeze(total, [0]), [3]), query)]


def _appended(past: Value | None, new: Value, cached: Value, slots: Value) -> Value:
    """For each entry of the batch: its first `cached` past tokens, then the new ones, then zeros."""
    room, length = 0 if past is None else ranked_shape(past, 4)[2], new.known_shape[2]
    pool = op.Pad(new if past is None else op.Concat(past, new, axis=2), [0, 1], None, [2])
    source = op.Where(slots < cached, slots, op.Min(slots - cached, length) + room)
    rows = op.GatherND(op.Transpose(pool, perm=(0, 2, 1, 3)), op.Unsqueeze(source, [2]), batch_dims=1)
    return op.Transpose(rows, perm=(0, 2, 1, 3))


def _repeated(x: Value, times: int) -> Value:
    if times == 1:
        return x
    batch, heads, length, width = x.known_shape
    copies = op.Expand(op.Unsqueeze(x, [2]), [batch, heads, times, length, width])
    return op.Reshape(copies, [batch, heads * times, length, width], allowzero=1)
