"""Layer norms with a residual sum or an embedding lookup in front."""

from collections.abc import Callable

import numpy as np

from converter.errors import InvalidProgramError
from converter.frontend.onnx.contrib.registry import Count, contrib_op, ranked_shape, refuse_if
from converter.fused.operands import in_float32, plus, widened
from converter.graph import Value, op


@contrib_op("SimplifiedLayerNormalization", domain="")
def simplified(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value | None]:
    y = op.RMSNormalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return [y, _inverse_root(x, axis, epsilon) if x.rank else None]


def _inverse_root(x: Value, axis: int, epsilon: float) -> Value:
    """Of the mean square over the axes from `axis` on."""
    x, axes = widened(x), range(axis, 0) if axis < 0 else range(axis, len(x.known_shape))
    return op.Reciprocal(op.Sqrt(op.ReduceMean(x * x, list(axes)) + epsilon))


@contrib_op("GatedRMSNorm", widen=True)
def gated_norm(x: Value, scale: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5) -> Value:
    """The last axis may hold several heads, each as wide as `scale`."""
    refuse_if(activation=activation not in ("silu", "swish", "sigmoid"))
    *rows, width = x.known_shape
    heads = op.Reshape(x, [*rows, width // (own := ranked_shape(scale, 1)[0]), own], allowzero=1)
    y = op.Reshape(op.RMSNormalization(heads, scale, epsilon=epsilon), x.known_shape, allowzero=1)
    return y * (op.Sigmoid(gate) if activation == "sigmoid" else gate * op.Sigmoid(gate))


@contrib_op("SkipLayerNormalization")
def skip_norm(
    x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    y, total = in_float32(_normed_sum, x, skip, bias, gamma, beta, norm=op.LayerNormalization, epsilon=epsilon)
    mean = op.ReduceMean(widened(total), [-1])
    return [y, mean, _inverse_root(widened(total) - mean, -1, epsilon), total]


@contrib_op("SkipSimplifiedLayerNormalization")
def skip_simplified(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    y, total = in_float32(_normed_sum, x, skip, bias, gamma, norm=op.RMSNormalization, epsilon=epsilon)
    return [y, None, _inverse_root(total, -1, epsilon), total]


def _normed_sum(
    x: Value, skip: Value, bias: Value | None, *weights: Value | None, norm: Callable[..., Value], epsilon: float
) -> list[Value]:
    total = plus(x + skip, bias)
    return [norm(total, *weights, epsilon=epsilon), total]


@contrib_op("EmbedLayerNormalization", widen=True)
def embed(
    ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    positions: Value | None = None,
    segments: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value | None]:
    refuse_if(mask_index_type=mask_index_type not in (0, 1))
    length = ranked_shape(ids, 2)[1]
    total = op.Gather(words, ids) + op.Gather(positions, position_ids or op.Range(0, length, 1))
    if segment_ids is not None:
        total = total + op.Gather(segments, segment_ids)
    return [op.LayerNormalization(total, gamma, beta, epsilon=epsilon), _lengths(ids, mask), total]


@contrib_op("QEmbedLayerNormalization")
def quantized_embed(ids: Value, segment_ids: Value | None, *rest: Value | None, epsilon: float = 1e-12) -> list[Value]:
    """`rest` is five tables (words, positions, segments, gamma, beta), the mask, their scales and their zero points."""
    if len(rest) != 16:
        raise InvalidProgramError("it must have 18 inputs")

    def real(port: int, rows: Value | None = None) -> Value:
        return op.DequantizeLinear(rest[port] if rows is None else op.Gather(rest[port], rows), *rest[port + 6 :: 5])

    total = real(0, ids) + real(1, op.Range(0, ranked_shape(ids, 2)[1], 1))
    total = plus(total, segment_ids and real(2, segment_ids))
    return [op.LayerNormalization(total, real(3), real(4), epsilon=epsilon), _lengths(ids, rest[5])]


def _lengths(ids: Value, mask: Value | None) -> Value:
    if mask is None:
        return op.Expand(np.int32(0), ids.known_shape[:1])
    return op.ReduceSum(op.Cast(op.Equal(mask, 1), to=np.int32), [1], keepdims=0)


@contrib_op("GroupNorm")
def group_norm(
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    groups: Count,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> Value:
    refuse_if(activation=activation not in (0, 1))
    ranked_shape(x, 4)
    x = op.Transpose(x, perm=(0, 3, 1, 2)) if channels_last else x
    y = op.GroupNormalization(x, op.CastLike(gamma, x), op.CastLike(beta, x), num_groups=groups, epsilon=epsilon)
    y = y * op.Sigmoid(y) if activation else y
    return op.Transpose(y, perm=(0, 2, 3, 1)) if channels_last else y
