"""The composites that LiteRT's accelerators have kernels for."""

from typing import Any

import numpy as np

from converter import dims, fused
from converter.graph import Value, constant, op
from converter.mapping.base import CompositeMapping, composite, register_mapping

_SWAP_HEADS_AND_SEQUENCE = [0, 2, 1, 3]
_LAYER_NORM = 1


@composite("odml.scaled_dot_product_attention")
def sdpa(query: Value, key: Value, value: Value, mask: Value, *, scale: float, logit_cap: float | None = None) -> Value:
    """On [batch, sequence, heads, width]. The mask is added to the scores, which are [batch, heads, queries, keys]."""
    batch, rows, heads, width = query.known_shape
    columns, groups = key.known_shape[1:3]
    # The rows of the heads that share a key are stacked, so that it is not repeated.
    stacked = op.Reshape(_swapped(query), [batch, groups, heads // groups * rows, width])
    scores = op.Reshape(stacked @ op.Transpose(key, perm=[0, 2, 3, 1]), [batch, heads, rows, columns]) * float(scale)
    if logit_cap:
        scores = op.Tanh(scores / float(logit_cap)) * float(logit_cap)
    weights = op.Reshape(fused.softmax(scores + mask, axes=(3,)), [batch, groups, heads // groups * rows, columns])
    return _swapped(op.Reshape(weights @ _swapped(value), [batch, heads, rows, width]))


@composite("odml.rms_norm")
def rms_norm(x: Value, gamma: Value, *, epsilon: float) -> Any:
    return fused.rms_norm.function(x, gamma, axes=(len(x.known_shape) - 1,), epsilon=float(epsilon))


@composite("odml.group_norm")
def layer_norm(
    x: Value, gamma: Value, beta: Value, *, num_groups: int, sub_type: int, epsilon: float, channel_axis: int
) -> Any:
    """What the composite computes with one group and the `sub_type` 1."""
    return fused.layer_norm.function(x, gamma, beta, axes=(channel_axis,), epsilon=float(epsilon))


@register_mapping("litert")
class LiteRt(CompositeMapping):
    keep = ("gelu", "hard_swish", "softmax")
    """These become ops of LiteRT's own."""

    def rms_norm(
        self, x: Value, scale: Value | None = None, bias: Value | None = None, *, axes: tuple[int, ...], epsilon: float
    ) -> Value | None:
        if not _fits_norm(x, scale, bias, axes, epsilon):
            return None
        y = rms_norm(x, _channels(scale, 1, x), epsilon=np.float32(epsilon))
        return y if bias is None else y + bias

    def layer_norm(
        self, x: Value, scale: Value | None = None, bias: Value | None = None, *, axes: tuple[int, ...], epsilon: float
    ) -> Value | None:
        if not _fits_norm(x, scale, bias, axes, epsilon):
            return None
        settings = {"num_groups": 1, "sub_type": _LAYER_NORM, "epsilon": np.float32(epsilon), "channel_axis": axes[0]}
        return layer_norm(x, _channels(scale, 1, x), _channels(bias, 0, x), **settings)

    def attention(
        self, query: Value, key: Value, value: Value, bias: Value | None = None, mask: Value | None = None, **attrs: Any
    ) -> Value | None:
        (batch, heads, rows, width), (_, groups, columns, _) = query.known_shape, key.known_shape
        is_regular = key.known_shape == value.known_shape == (batch, groups, columns, width)
        if not _are_float32(query, key, value, bias) or not is_regular or not dims.is_static([heads, groups]):
            return None
        if heads % groups or not dims.is_static([width]) or 0 in (*query.known_shape, columns):
            return None
        if attrs["causal"]:
            return None
        zero = constant(np.zeros((), np.float32))
        added = zero if bias is None or attrs["bias_after_mask"] else bias
        if mask is not None:
            # Adding -inf does not hide a key that is NaN, so it is cleared. That takes all queries to agree on it.
            mask = _with_four_axes(mask)
            if mask.known_shape[1:3] != (1, 1):
                return None
            key = op.Where(op.Transpose(mask, perm=[0, 1, 3, 2]), key, 0)
            added = op.Where(mask, added, attrs["mask_value"])
        if bias is not None and attrs["bias_after_mask"]:
            added = bias if mask is None else added + bias
        added = _with_four_axes(added)
        if any(
            own not in (1, size) for own, size in zip(added.known_shape, (batch, heads, rows, columns), strict=True)
        ):
            return None
        added = op.Expand(added, [*added.known_shape[:3], columns])
        settings = {"scale": np.float32(attrs["scale"]), "logit_cap": np.float32(attrs["softcap"]) or None}
        y = _swapped(sdpa(_swapped(query), _swapped(key), _swapped(value), added, **settings))
        if not attrs["zero_masked_rows"]:
            return y
        if attrs["keep_nan"]:
            is_zeroed = op.ReduceMax(op.Where(op.Equal(added, -np.inf), zero, zero + 1), [-1]) < 1
        else:
            is_zeroed = op.IsNaN(y)
        return op.Where(is_zeroed, _without_weights(value, heads), y)


def _without_weights(value: Value, heads: Any) -> Value:
    """What a row of zero weights gives: 0, or NaN where a value is not finite."""
    batch, groups, _, width = value.known_shape
    sums = op.Expand(op.ReduceSum(value * 0, [2]), [batch, groups, heads // groups, width])
    return op.Reshape(sums, [batch, heads, 1, width])


def _with_four_axes(x: Value) -> Value:
    return op.Reshape(x, [*[1] * (4 - len(x.known_shape)), *x.known_shape])


def _swapped(x: Value) -> Value:
    return op.Transpose(x, perm=_SWAP_HEADS_AND_SEQUENCE)


def _are_float32(*operands: Value | None) -> bool:
    return all(x.dtype == np.float32 for x in operands if x is not None)


def _fits_norm(x: Value, scale: Value | None, bias: Value | None, axes: tuple[int, ...], epsilon: float) -> bool:
    rank = len(x.known_shape)
    is_last = axes == (rank - 1,) and dims.is_static(x.known_shape[-1:])
    return _are_float32(x, scale, bias) and is_last and 2 <= rank <= 4 and float(np.float32(epsilon)) > 0


def _channels(factor: Value | None, default: float, x: Value) -> Value:
    """One number for each element of the last axis."""
    given = constant(np.full(1, default, np.float32)) if factor is None else op.Reshape(factor, [-1])
    return op.Expand(given, list(x.known_shape[-1:]))
