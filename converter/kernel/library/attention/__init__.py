"""Attention with an online softmax: the scores exist only for one block of keys at a time."""

import math
from typing import Any

from converter import kernel as k
from converter.kernel import Memref
from converter.kernel.library.attention import panels, rows
from converter.kernel.library.attention.head import Head, Scoring

# The widths of a key and a value together, for which the blocks fit on the stack.
_MOST_WIDTH = 512
_FEWEST_KEYS = 16


@k.register_kernel("attention", types=(k.f32, k.f16, k.bf16, k.boolean), strided=True, padded=True)
def attention(
    result: Memref,
    query: Memref,
    key: Memref,
    value: Memref,
    bias: Memref | None = None,
    mask: Memref | None = None,
    past_key: Memref | None = None,
    past_value: Memref | None = None,
    *,
    scale: float,
    causal: bool = False,
    softcap: float = 0.0,
    mask_value: float = -math.inf,
    zero_masked_rows: bool = False,
    bias_after_mask: bool = False,
    keep_nan: bool = False,
) -> Any:
    if (past_key is None) != (past_value is None):
        return NotImplemented
    parts = [(key, value)] if past_key is None or past_value is None else [(past_key, past_value), (key, value)]
    if not _takes(result, query, parts, [each for each in (bias, mask) if each is not None]):
        return NotImplemented
    (batches, heads, queries, _), keys = query.shape, sum(part.shape[2] for part, _ in parts)
    is_few = isinstance(queries, int) and queries < 2 * k.vector_unit().lanes
    # With static sizes, XLA's own code is as fast for these.
    if isinstance(keys, int) and isinstance(queries, int) and (is_few or keys < _FEWEST_KEYS):
        return NotImplemented
    bias, mask = (None if x is None else k.broadcast(x, [batches, heads, queries, keys]) for x in (bias, mask))

    def head_at(batch: k.Number, head: k.Number) -> Head:
        def shared(x: Memref) -> Memref:
            return x[0 if x.type.shape[0] == 1 else batch, head // (heads // x.shape[1])]

        own_bias, own_mask = (None if x is None else x[batch, head] for x in (bias, mask))
        scoring = Scoring(own_bias, own_mask, scale, causal, softcap, mask_value, bias_after_mask)
        own_parts = [(shared(key), shared(value)) for key, value in parts]
        return Head(result[batch, head], query[batch, head], own_parts, keys, scoring, zero_masked_rows, keep_nan)

    if is_few:
        rows.attend(head_at, batches, heads, queries)
    else:
        panels.attend(head_at, batches, heads, queries, query.shape[3] + value.shape[3])
    return None


def _takes(result: Memref, query: Memref, parts: list[tuple[Memref, Memref]], extras: list[Memref]) -> bool:
    """A dynamic size is None here. Two of them are equal, or the op would not have been padded so."""
    shapes = [x.type.shape for x in (result, query, *(x for part in parts for x in part))]
    if any(len(shape) != 4 or 0 in shape or None in shape[1::2] for shape in shapes) or any(x.rank > 4 for x in extras):
        return False
    (batches, heads, queries, width), value_width = shapes[1], shapes[3][3]
    keys = None if len(parts) > 1 else shapes[2][2]
    return (
        shapes[0] == (batches, heads, queries, value_width)
        and all(key.type.shape[2:] == (value.type.shape[2], width) for key, value in parts)
        and all(value.shape[3] == value_width for _, value in parts)
        and all(shape[0] in (1, batches) and heads % shape[1] == 0 for shape in shapes[2:])
        and all(x.type.shape[-1:] in ((), (1,), (keys,)) for x in extras)
        and width + value_width <= _MOST_WIDTH
    )
