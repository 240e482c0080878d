"""Layer norms with a residual sum or an embedding lookup in front."""

import numpy as np

from converter.frontend.onnx.contrib.registry import Count, contrib_op, ranked_shape, refuse_if
from converter.fused.operands import plus
from converter.graph import Value, op


@contrib_op("SimplifiedLayerNormalization", domain="")
def simplified(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    return op.RMSNormalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)


@contrib_op("SkipLayerNormalization", widen=True)
def skip_norm(
    x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    total = plus(x + skip, bias)
    return [op.LayerNormalization(total, gamma, beta, epsilon=epsilon), None, None, total]


@contrib_op("SkipSimplifiedLayerNormalization", widen=True)
def skip_simplified(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    total = plus(x + skip, bias)
    return [op.RMSNormalization(total, gamma, epsilon=epsilon), None, None, total]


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
    batch, length = ranked_shape(ids, 2)
    total = op.Gather(words, ids) + op.Gather(positions, position_ids or op.Range(0, length, 1))
    if segment_ids is not None:
        total = total + op.Gather(segments, segment_ids)
    if mask is None:
        lengths = op.Expand(np.int32(0), [batch])
    else:
        lengths = op.ReduceSum(op.Cast(op.Equal(mask, 1), to=np.int32), [1], keepdims=0)
    return [op.LayerNormalization(total, gamma, beta, epsilon=epsilon), lengths, total]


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
