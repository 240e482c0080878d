"""Batch normalisation, softmax and cross entropy."""

import numpy as np

from converter import dims
from converter.frontend.tensorflow.moves import unsqueeze
from converter.frontend.tensorflow.operands import cast, like, rank_of
from converter.frontend.tensorflow.registry import imports
from converter.frontend.tensorflow.spatial import channels_first, restore_format
from converter.graph import Value, op

_STATISTICS = "y batch_mean batch_variance reserve_space_1 reserve_space_2"


@imports("FusedBatchNorm", "FusedBatchNormV2", outputs=_STATISTICS)
@imports("FusedBatchNormV3", outputs=f"{_STATISTICS} reserve_space_3")
def batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    wide = cast(x, scale.dtype)
    if not is_training:
        y = op.BatchNormalization(channels_first(wide, data_format), scale, offset, mean, variance, epsilon=epsilon)
        return [cast(restore_format(y, data_format), x.dtype), mean, variance]

    rank = rank_of(x)
    channel = rank - 1 if data_format.endswith("C") else 1
    axes = [axis for axis in range(rank) if axis != channel]
    batch_mean = op.ReduceMean(wide, axes)
    centred = wide - batch_mean
    batch_variance = op.ReduceMean(centred * centred, axes)
    y = centred / op.Sqrt(batch_variance + epsilon)
    # Keras normalises layers with this op, on a scale of ones and an offset of zeros.
    if not _is_filled_with(scale, 1):
        y *= unsqueeze(scale, *range(1, rank - channel))
    if not _is_filled_with(offset, 0):
        y += unsqueeze(offset, *range(1, rank - channel))

    count = dims.product(x.known_shape[axis] for axis in axes)
    unbiased = op.Squeeze(batch_variance, axes) * (like(wide, count) / like(wide, dims.maximum(count - 1, 1)))
    statistics = [op.Squeeze(batch_mean, axes), unbiased]
    if (share := exponential_avg_factor) != 1:
        statistics = [old * (1 - share) + new * share for old, new in zip((mean, variance), statistics, strict=True)]
    return [cast(y, x.dtype), *statistics]


def _is_filled_with(x: Value, number: float) -> bool:
    if x.producer is not None and x.producer.op_type == "Expand":
        x = x.producer.operands[0]
    return x.is_constant and bool(np.all(x.constant == number))


@imports("BatchNormWithGlobalNormalization")
def global_batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    y = (x - mean) / op.Sqrt(variance + variance_epsilon)
    return (y * scale if scale_after_normalization else y) + offset


imports("Softmax")(op.Softmax)
imports("LogSoftmax")(op.LogSoftmax)


@imports("SoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def cross_entropy(logits: Value, labels: Value) -> list[Value]:
    return [op.ReduceSum(labels * -op.LogSoftmax(logits), [1], keepdims=0), op.Softmax(logits) - labels]


@imports("SparseSoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def sparse_cross_entropy(logits: Value, labels: Value) -> list[Value]:
    labels = unsqueeze(cast(labels, np.int64), 1)
    is_label = op.Equal(labels, op.Range(0, logits.known_shape[1], 1))
    loss = -op.Squeeze(op.GatherElements(op.LogSoftmax(logits), labels, axis=1), [1])
    return [loss, op.Softmax(logits) - cast(is_label, logits.dtype)]
