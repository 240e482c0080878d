"""DecoderMaskedMultiHeadAttention: one new token, against a cache of fixed size that beams may share."""

import numpy as np

from converter.errors import InvalidProgramError
from converter.frontend.onnx.contrib.attention import (
    lowest,
    merge_heads,
    padding_bias,
    scaled_scores,
    split_heads,
    width_of,
)
from converter.frontend.onnx.contrib.registry import Count, contrib_op, ranked_shape, refuse_if
from converter.fused.operands import plus
from converter.graph import Value, op


@contrib_op("DecoderMaskedMultiHeadAttention", widen=True, whole=True)
def decoder_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    beam_width: Value | None = None,
    beams: Value | None = None,
    bias: Value | None = None,
    *,
    num_heads: Count,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    output_qk: int = 0,
) -> list[Value | None]:
    refuse_if(packed_query=key is None or value is None)
    assert key is not None and value is not None
    biases = op.Split(bias, [width_of(query)] * 3, outputs=3) if bias else [None] * 3
    query = split_heads(plus(query, biases[0]), num_heads)
    if past_key is None:
        ranked_shape(key, 4)
        scores = scaled_scores(query, key, scale)
        scores = plus(scores, mask and padding_bias(mask, query, key.known_shape[2], mask_filter_value))
        return [merge_heads(op.Softmax(scores, axis=-1) @ value), None, None, scores]
    if past_value is None or past_length is None or not past_present_share_buffer:
        raise InvalidProgramError("its cache needs past_value, past_sequence_length and past_present_share_buffer")

    room, newest = ranked_shape(past_key, 4)[2], op.Cast(op.Reshape(past_length, []), to=np.int64)
    slots = op.Range(0, room, 1)
    is_new = op.Unsqueeze(op.Equal(slots, newest), [1])
    key, value = (split_heads(plus(x, own), num_heads) for x, own in zip((key, value), biases[1:], strict=True))
    caches = seen = [op.Where(is_new, key, past_key), op.Where(is_new, value, past_value)]
    if beams is not None:
        # Each earlier token lies in the cache of the beam that it came from.
        row, width = op.Unsqueeze(op.Range(0, query.known_shape[0], 1), [1]), ranked_shape(beams, 3)[1]
        source = row / width * width + op.Cast(op.Reshape(beams, [-1, room]), to=np.int64)
        source = op.Expand(op.Unsqueeze(op.Where(slots < newest, source, row), [1, 3]), op.Shape(past_key))
        seen = [op.GatherElements(cache, source, axis=0) for cache in caches]

    def filled_up(x: Value) -> Value:
        return op.Pad(x, [0, room - x.known_shape[-1]], None, [-1])

    scores = plus(scaled_scores(query, seen[0], scale), attention_bias and filled_up(attention_bias))
    scores = plus(scores, mask and padding_bias(filled_up(mask), query, room, mask_filter_value))
    weights = op.Softmax(op.Where(slots <= newest, scores, lowest(scores)), axis=-1)
    # What lies past the newest token may be anything, even NaN.
    y = weights @ op.Where(op.Unsqueeze(slots <= newest, [1]), seen[1], 0)
    return [merge_heads(y), *caches, op.Slice(scores, [0], op.Unsqueeze(newest + 1, [0]), [3])]
