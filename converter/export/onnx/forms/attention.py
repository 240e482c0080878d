"""Attention as ONNX's Attention, which gives zeros for a row that is fully masked.

onnxruntime takes a row for masked where its bias is nowhere above the lowest number. It keeps float16 scores in
float16, where they overflow, so the op always gets float32.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from converter import fused
from converter.dims import broadcast, broadcast_shapes
from converter.export.onnx.forms.form import Attributes, Form, Operands, Setting, require
from converter.export.onnx.forms.heads import merges_freely, split_like
from converter.frontend.onnx.contrib.attention import merge_heads
from converter.fused.operands import cast_like, widened
from converter.graph import Value, constant, op
from converter.graph.control_flow import if_

HEADS = ("query", "key", "value")

ABSORBING = -1e30
"""Adding a score to a number below this leaves it as it is, so a bias can stand for such a `mask_value`."""

_LARGEST_SCORE = 1e20
"""ABSORBING still absorbs this."""
_LOWEST = float(np.finfo(np.float32).min)


def attention_forms(operands: Operands, attrs: Attributes, setting: Setting) -> Iterator[Form]:
    if attrs["mask_value"] > ABSORBING and (attrs["causal"] or "mask" in operands):
        return
    needs_guard = not _needs_no_guard(setting.origins, attrs)
    if "Attention" not in setting.was and (attrs["causal"] or "mask" in operands or attrs["zero_masked_rows"]):
        inside = partial(_attention, merged=False, guarded=needs_guard)
        yield Form(None, partial(where_scores_are_finite, inside), masks=("bias",) if needs_guard else ())
        return
    write = partial(_attention, merged=all(merges_freely(operands[name]) for name in HEADS))
    as_it_is = Form("Attention", partial(write, guarded=False))
    if not needs_guard:
        yield as_it_is
    elif "Attention" in setting.was and "mask" not in operands:
        # The source's op zeroes the same rows.
        yield as_it_is._replace(definition=_without_zeroing)
    if masking := [name for name in ("bias", "mask") if name in operands]:
        # Guarding a bias that is as large as the scores costs one layer more than it gains.
        per_head = tuple(name for name in masking if _varies_with_heads(setting.origins[name]))
        yield Form("Attention", partial(write, guarded=True), masks=("bias",), shared=per_head)


def where_scores_are_finite(fast: Callable[..., Value], **arguments: Any) -> Value:
    """`fast` if every score and value is sure to be of moderate size, and else the definition.

    The ops add their mask to the scores, which hides no NaN or infinity, and they zero no weights that are NaN.
    No product of a query and a key exceeds the sum of all squares.
    """
    parts = [op.ReduceSumSquare(widened(arguments[name]), keepdims=0) for name in HEADS]
    if "bias" in arguments:
        parts.append(op.ReduceSum(op.Relu(widened(arguments["bias"])), keepdims=0))
    is_moderate = op.Sum(*parts) < _LARGEST_SCORE / max(1, abs(arguments["scale"]))
    defined: Callable[..., Any] = fused.attention.function
    return if_(is_moderate, lambda: [fast(**arguments)], lambda: [defined(**arguments)])[0]


def _without_zeroing(**arguments: Any) -> Value:
    """For a probe that draws no masked row, and so could not account for the zeroing."""
    return fused.attention(**arguments | {"zero_masked_rows": False})


def _varies_with_heads(bias: Value) -> bool:
    return not bias.is_constant and bias.known_shape[-3:-2] not in ((), (1,))


def _attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    scale: float,
    causal: bool,
    softcap: float,
    mask_value: float,
    zero_masked_rows: bool,
    bias_after_mask: bool,
    merged: bool,
    guarded: bool,
    keep_nan: bool | None = None,
) -> Value:
    heads, groups = query.known_shape[1], key.known_shape[1]
    scores = (broadcast(query.known_shape[0], key.known_shape[0]), heads, query.known_shape[2], key.known_shape[2])
    full = broadcast_shapes(scores, (value.known_shape[0], 1, 1, 1), *(x.known_shape for x in (bias, mask) if x))
    require(scale > 0 and len(full) == 4 and full[1] == heads and value.known_shape[1] == groups)
    batch, _, queries, keys = full
    bias = bias and widened(bias)
    given = bias or mask
    if guarded:
        if causal:
            rows, columns = (op.Range(constant(0), constant(size), constant(1)) for size in (queries, keys))
            earlier = op.Unsqueeze(rows, [1]) >= columns
            mask, causal = earlier if mask is None else mask & earlier, False
        given = _as_bias(bias, mask, mask_value, bias_after_mask)
        if bias or mask_value <= _LOWEST:
            given = _guarded(given, zero_masked_rows)
    # Attention would pad the keys of a mask, not broadcast them, and onnxruntime wants a row for each query.
    given = given and op.Expand(given, [queries, keys])

    attend = partial(op.Attention, scale=scale, is_causal=int(causal), softcap=softcap)
    # Attention does not broadcast its operands. Expand goes wherever their sizes are known to be the same.
    lengths = zip((query, key, value), (queries, keys, keys), strict=True)
    if not merged:
        return cast_like(attend(*(op.Expand(widened(x), [batch, 1, n, 1]) for x, n in lengths), given), query)
    operands = [op.Expand(widened(merge_heads(x)), [batch, n, 1]) for x, n in lengths]
    return split_like(cast_like(attend(*operands, given, q_num_heads=heads, kv_num_heads=groups), query), query)


def _as_bias(bias: Value | None, mask: Value | None, mask_value: float, bias_after_mask: bool) -> Value:
    if bias and not (mask and bias_after_mask):
        return op.Where(mask, bias, mask_value) if mask else bias
    masked = op.Where(mask, np.float32(0), np.float32(mask_value))
    return masked + bias if bias else masked


def _guarded(bias: Value, zero_masked_rows: bool) -> Value:
    """The bias, with each row that Attention would wrongly zero changed to one that gives the composite's result.

    Half the lowest number still absorbs every score. A row of -inf becomes NaN, unless it is to be zeroed.
    """
    require(bias.known_shape)
    top = op.ReduceMax(bias, [-1])
    return bias * op.Where(top > _LOWEST, np.float32(1), np.float32(0.5) if zero_masked_rows else top - top + 0.5)


def _needs_no_guard(operands: Operands, attrs: Attributes) -> bool:
    """Whether no row is ever fully masked, or the composite zeroes the same rows as Attention."""
    if "mask" in operands:
        return "bias" not in operands and attrs["zero_masked_rows"] and attrs["mask_value"] == -math.inf
    if "bias" not in operands or (elements := operands["bias"].constant) is None:
        return "bias" not in operands
    elements = np.atleast_1d(elements).astype(np.float32, copy=False)
    return bool(np.all(elements > ABSORBING if attrs["causal"] else (elements > _LOWEST).any(axis=-1)))
