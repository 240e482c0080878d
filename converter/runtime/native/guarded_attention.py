"""`hlir.attention` in JAX: on a fused kernel for the operands on which that is right, and row by row for all others.

cuDNN adds its mask to the scores, in half precision. That hides no NaN and no huge score, and holds no float32 bias.
So each run first looks at its operands, which costs one pass over them.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

HIDING = -8192
"""A bias or a mask value of this or less counts as hiding its key."""
_HIDDEN = -60_000
"""What the kernel adds to such a score. It fits float16."""
_LARGEST_TOP = 1024
"""Of a row's biases. Added to more, a float32 score loses bits that the result shows."""
_VANISHING = 128
"""A score this far below another gets a weight of exactly 0."""
_MOST_SCORES = 1 << 26
_LIFT = 2.0**15
"""Keeps small weights out of float16's subnormal numbers."""


def attention(query: Any, key: Any, value: Any, bias: Any = None, mask: Any = None, **given: Any) -> Any:
    """`given` holds the op's attributes, and the `implementation` of `jax.nn.dot_product_attention`."""
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    bias, mask = (x if x is None else x.reshape((1,) * (4 - x.ndim) + x.shape) for x in (bias, mask))
    kernel = partial(jax.nn.dot_product_attention, scale=given["scale"], implementation=given["implementation"])
    fused = partial(kernel, query, key, value)
    if bias is None and mask is None:
        forms, form = [partial(fused, is_causal=given["causal"])], jnp.int32(1)
        room = -max(given["mask_value"], _HIDDEN)
    else:
        shape = (query.shape[1], key.shape[1])
        offsets = _masked(jnp.zeros((1, 1, *shape), jnp.float32), jnp.arange(shape[0]), bias, mask, given)
        is_hidden, tops = offsets <= HIDING, offsets.max(-1)
        half = jnp.where(is_hidden, _HIDDEN, offsets).astype(query.dtype)
        is_held = (is_hidden | _fits(offsets, query.dtype)).all() & (abs(tops) <= _LARGEST_TOP).all()
        # Exporters spell a causal mask as a bias. Told so, the kernel skips half of its work.
        is_causal = jnp.where(jnp.tri(*shape, dtype=bool), offsets == 0, is_hidden).all()
        forms = [partial(fused, bias=half), partial(fused, is_causal=True)]
        form = jnp.where(is_held, 1 + is_causal.astype(jnp.int32), 0)
        room = tops.min() - jnp.max(offsets, where=is_hidden, initial=_HIDDEN)
    # No score is larger than this, which is not finite if a query or a key holds a NaN or an infinity.
    bound = _longest(query) * _longest(key) * abs(given["scale"])
    is_tame = (2 * bound + _VANISHING < room) & jnp.isfinite(value).all()
    by_rows = partial(_by_rows, query, key, value, bias, mask, given)
    return jax.lax.switch(jnp.where(is_tame, form, 0), [by_rows, *forms]).swapaxes(1, 2)


def _fits(x: Any, dtype: Any) -> Any:
    """Whether a float32 has no more digits than `dtype`. XLA may skip a cast there and back."""
    return jax.lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, jnp.finfo(dtype).nmant) == x


def _longest(vectors: Any) -> Any:
    squares = jnp.square(vectors.astype(jnp.float32)).sum(-1)
    # Not every processor's maximum keeps a NaN.
    return jnp.sqrt(jnp.where(jnp.isnan(squares), math.inf, squares).max())


def _masked(scores: Any, rows: Any, bias: Any, mask: Any, given: dict[str, Any]) -> Any:
    """The scores of the queries `rows`, after the bias and the masks, which hold only those rows."""
    if bias is not None:
        scores += bias.astype(jnp.float32)
    if mask is not None:
        scores = jnp.where(mask, scores, given["mask_value"])
    if given["causal"]:
        scores = jnp.where(rows[:, None] >= jnp.arange(scores.shape[3]), scores, given["mask_value"])
    return scores


def _by_rows(query: Any, key: Any, value: Any, bias: Any, mask: Any, given: dict[str, Any]) -> Any:
    """The definition, a few queries at a time: XLA sets aside the memory of a branch even if no run takes it."""
    (batch, length, heads, width), (_, keys, groups, _) = query.shape, key.shape
    product = partial(jnp.einsum, preferred_element_type=jnp.float32)
    lift = _LIFT if query.dtype == jnp.float16 else 1

    def attend(rows: Any) -> Any:
        own_bias, own_mask = (x if x is None or x.shape[2] == 1 else x[:, :, rows] for x in (bias, mask))
        masked = partial(_masked, rows=rows, bias=own_bias, mask=own_mask, given=given)
        grouped = query[:, rows].reshape(batch, -1, groups, heads // groups, width)
        scores = product("btgrw,bsgw->bgrts", grouped, key).reshape(batch, heads, -1, keys) * given["scale"]
        weights = jax.nn.softmax(masked(scores))
        if given["zero_masked_rows"]:
            is_empty = (masked(jnp.zeros_like(scores[:1, :1])) == -math.inf).all(-1, keepdims=True)
            weights = jnp.where(is_empty if given.get("keep_nan") else jnp.isnan(weights), 0, weights)
        weights = (weights * lift).astype(query.dtype).reshape(batch, groups, heads // groups, -1, keys)
        return (product("bgrts,bsgw->btgrw", weights, value) / lift).astype(query.dtype)

    steps = math.ceil(batch * heads * length * keys / _MOST_SCORES)
    places = jnp.minimum(jnp.arange(steps * math.ceil(length / steps)), length - 1).reshape(steps, -1)
    return jax.lax.map(attend, places).swapaxes(0, 1).reshape(batch, -1, heads, width)[:, :length]
