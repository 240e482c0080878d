"""The forms of `--contrib-ops`. Only those that beat the standard form on onnxruntime's CPU provider are here."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from converter import dims, fused
from converter.export.onnx.forms.attention import ABSORBING, HEADS, where_scores_are_finite
from converter.export.onnx.forms.experts import contrib_moe_forms
from converter.export.onnx.forms.form import CONTRIB_DOMAIN, Attributes, Form, Forms, Operands, Setting, contrib_op
from converter.export.onnx.forms.heads import has_fixed_heads, split_like
from converter.export.onnx.forms.norms import mish_by_exponential
from converter.frontend.onnx.contrib.attention import merge_heads
from converter.fused.operands import cast_like, widened
from converter.graph import FusedOp, Value, constant, op

_LEAST_TILED_KEYS = 1024
"""From here on it pays that MultiHeadAttention never holds all the scores."""
_LEAST_CAUSAL_KEYS = 384
"""From here on it pays that GroupQueryAttention skips the scores above the diagonal."""


def _attention_forms(operands: Operands, attrs: Attributes, setting: Setting) -> Iterator[Form]:
    """Both ops lose to Attention with a mask or a bias, and with few queries, as in a decoder's cross-attention."""
    if len(operands) > len(HEADS) or not all(map(has_fixed_heads, operands.values())) or attrs["scale"] <= 0:
        return
    query, key, value = (operands[name].known_shape for name in HEADS)
    if key[:3] != value[:3] or key[::2] != query[::2]:
        return
    most_keys = dims.bounds(key[2])[1]
    batch, length = dims.symbol("batch"), dims.symbol("length")
    shapes = {name: (batch, x.known_shape[1], length, x.known_shape[3]) for name, x in operands.items()}
    if attrs["causal"]:
        if most_keys >= _LEAST_CAUSAL_KEYS and attrs["mask_value"] <= ABSORBING:
            # It also turns a row of NaN into zeros.
            yield Form(None, partial(where_scores_are_finite, _group_query_attention), probed_shapes=shapes)
    elif query[1] == key[1] and most_keys >= _LEAST_TILED_KEYS and not (attrs["softcap"] or attrs["zero_masked_rows"]):
        yield Form(f"{CONTRIB_DOMAIN}.MultiHeadAttention", _multi_head_attention, probed_shapes=shapes)


def _multi_head_attention(query: Value, key: Value, value: Value, *, scale: float, **_: Any) -> Value:
    batch, heads, queries, _width = query.known_shape
    inputs = [widened(merge_heads(x)) for x in (query, key, value)]
    like = Value(dtype=inputs[0].dtype, shape=(batch, queries, inputs[2].known_shape[2]))
    (y,) = contrib_op("MultiHeadAttention", inputs, [like], num_heads=heads, scale=float(scale))
    return split_like(cast_like(y, query), query)


def _group_query_attention(query: Value, key: Value, value: Value, *, scale: float, softcap: float, **_: Any) -> Value:
    """As for a first prompt: there is no cache, and each entry of the batch has the full length."""
    batch, heads, length, _width = query.known_shape
    inputs = [widened(merge_heads(x)) for x in (query, key, value)]
    last_positions = op.Expand(constant([length - 1], np.int32), [batch])
    cache = Value(dtype=inputs[0].dtype, shape=key.shape)
    y, *_caches = contrib_op(
        "GroupQueryAttention",
        [*inputs, None, None, last_positions, constant(length, np.int32)],
        [inputs[0], cache, cache],
        num_heads=heads,
        kv_num_heads=key.known_shape[1],
        scale=float(scale),
        softcap=float(softcap),
    )
    return split_like(cast_like(y, query), query)


def _gelu_forms(operands: Operands, attrs: Attributes, setting: Setting) -> Iterator[Form]:
    """onnxruntime makes these itself in float32. In float16 it spells Gelu out."""
    x, name = operands["x"], {"none": "BiasGelu", "tanh": "FastGelu"}.get(attrs["approximate"])
    if x.dtype != np.float16 or not name or not x.shape:
        return
    write = partial(_biased_gelu, name)
    if node := x.made_by("Add"):
        for plain, bias in (node.operands, node.operands[::-1]):
            if bias.is_constant and bias.shape == x.shape[-1:] and plain.shape == x.shape:
                yield Form(f"{CONTRIB_DOMAIN}.{name}", write, {"x": plain, "bias": bias}, _gelu_of_sum)
    name = "Gelu" if name == "BiasGelu" else name
    yield Form(f"{CONTRIB_DOMAIN}.{name}", partial(_biased_gelu, name))


def _biased_gelu(name: str, x: Value, bias: Value | None = None, **_: str) -> Value:
    return contrib_op(name, [x, bias], [x])[0]


def _gelu_of_sum(x: Value, bias: Value, *, approximate: str) -> Value:
    return fused.gelu(x + bias, approximate=approximate)


CONTRIB_FORMS: dict[FusedOp, Forms] = {
    fused.attention: _attention_forms,
    fused.gelu: _gelu_forms,
    fused.moe: contrib_moe_forms,
    fused.mish: lambda *_: iter([Form(None, mish_by_exponential)]),
}
