"""Random ops. ONNX does not define their generator, so the back end's is used, and `seed` has no effect."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from converter.dims import Size
from converter.fused.operands import widened
from converter.graph import Value, op
from converter.lowering import primitives
from converter.lowering.expansion import expands


def _draw(distribution: Literal["UNIFORM", "NORMAL"], shape: Sequence[Size], result: Value) -> Value:
    dtype = np.float64 if result.dtype == np.float64 else np.float32
    return primitives.rng(distribution, tuple(shape), np.dtype(dtype))


@expands("RandomNormal", "RandomNormalLike")
def normal(like: Value | None = None, *, mean: float, scale: float, results: list[Value], **_: object) -> Value:
    return op.CastLike(_draw("NORMAL", (like or results[0]).known_shape, results[0]) * scale + mean, results[0])


@expands("RandomUniform", "RandomUniformLike")
def uniform(like: Value | None = None, *, low: float, high: float, results: list[Value], **_: object) -> Value:
    return op.CastLike(_draw("UNIFORM", (like or results[0]).known_shape, results[0]) * (high - low) + low, results[0])


@expands("Bernoulli")
def bernoulli(chance: Value, *, results: list[Value], **_: object) -> Value:
    return op.CastLike(_draw("UNIFORM", chance.known_shape, chance) < widened(chance), results[0])


@expands("Multinomial")
def multinomial(logits: Value, *, sample_size: int, dtype: int, seed: float | None = None) -> Value:
    """The class at which the cumulative weight first exceeds a uniform draw."""
    logits = widened(logits)
    cumulative = op.Unsqueeze(op.CumSum(op.Exp(logits - op.ReduceMax(logits, [1])), 1), [1])
    draws = _draw("UNIFORM", (logits.known_shape[0], sample_size, 1), logits) * op.ReduceMax(cumulative, [2])
    return op.Cast(op.ReduceSum(op.Cast(cumulative <= draws, to=np.int64), [2], keepdims=0), to=dtype)
