"""Normalisations and softmax that no pass has made into composites."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from converter import fused, hlir
from converter.errors import InvalidProgramError
from converter.graph import Value
from converter.hlir import Op
from converter.lowering.expansion import expands
from converter.lowering.reductions import euclidean_length, mean, total
from converter.lowering.registry import lowers


@lowers("Softmax", widen=True)
def softmax(x: Op, *, axis: int) -> Op:
    exponentials = hlir.exp(x - hlir.reduce_max(x, axis, keepdims=True))
    return exponentials / total(exponentials, [axis])


@expands("LogSoftmax")
def log_softmax(x: Value, *, axis: int) -> Any:
    return fused.log_softmax.function(x, axes=(axis % len(x.known_shape),))


@lowers("Hardmax", widen=True)
def hardmax(x: Op, *, axis: int) -> Op:
    return hlir.equal(hlir.iota(x.shape, axis), hlir.expand_dims(hlir.argmax(x, axis), axis))


@lowers("LayerNormalization", widen=True)
def layer_normalization(
    x: Op, scale: Op, bias: Op | None = None, *, axis: int, epsilon: float, stash_type: int
) -> list[Op]:
    """Statistics are at least float32, and no narrower than `x`, whatever `stash_type` allows."""
    centre, variance = _moments(x, range(axis % x.rank, x.rank))
    inverse = 1 / hlir.sqrt(variance + epsilon)
    y = (x - centre) * inverse * scale
    return [y if bias is None else y + bias, centre, inverse]


@lowers("InstanceNormalization", widen=True)
def instance_normalization(x: Op, scale: Op, bias: Op, *, epsilon: float) -> Op:
    centre, variance = _moments(x, range(2, x.rank))
    return (x - centre) * (_per_channel(scale, x) / hlir.sqrt(variance + epsilon)) + _per_channel(bias, x)


@lowers("BatchNormalization", widen=True)
def batch_normalization(
    x: Op, scale: Op, bias: Op, centre: Op, variance: Op, *, epsilon: float, momentum: float, training_mode: int
) -> list[Op]:
    running = []
    if training_mode:
        current = [moment.reshape(centre.shape) for moment in _moments(x, [0, *range(2, x.rank)])]
        running = [
            old * momentum + new.astype(old.dtype) * (1 - momentum)
            for old, new in zip((centre, variance), current, strict=True)
        ]
        centre, variance = current
    scale, bias, centre, variance = (_per_channel(op, x) for op in (scale, bias, centre, variance))
    return [(x - centre) * (scale / hlir.sqrt(variance + epsilon)) + bias, *running]


@lowers("LpNormalization", widen=True)
def lp_normalization(x: Op, *, axis: int, p: int) -> Op:
    if p not in (1, 2):
        raise InvalidProgramError(f"p must be 1 or 2, not {p}")
    length = total(abs(x), [axis]) if p == 1 else euclidean_length(x, [axis])
    return hlir.select(hlir.equal(length, 0), 0, x / length)


@lowers("LRN", widen=True)
def lrn(x: Op, *, size: int, alpha: float, beta: float, bias: float) -> Op:
    window = np.ones(x.rank, int)
    window[1] = size
    padding = [((span - 1) // 2, span // 2) for span in window.tolist()]
    squares = hlir.reduce_window(x * x, 0, hlir.add, window.tolist(), padding=padding)
    return x / (squares * (alpha / size) + bias) ** beta


def _moments(x: Op, axes: Sequence[int]) -> tuple[Op, Op]:
    centre = mean(x, axes)
    deviation = x - centre
    return centre, mean(deviation * deviation, axes)


def _per_channel(values: Op, x: Op) -> Op:
    return values.astype(x.dtype).reshape([*values.shape, *[1] * (x.rank - 1 - values.rank)])
