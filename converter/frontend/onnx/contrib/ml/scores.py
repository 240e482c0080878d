"""What the classifiers and regressors share: rows of features, labels, and the last transform of their scores."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter.errors import InvalidProgramError
from converter.frontend.onnx.contrib.registry import contrib_op, ranked_shape, refuse_if
from converter.graph import Value, op
from converter.graph.ir import ML_DOMAIN

ml_op: Callable[..., Any] = partial(contrib_op, domain=ML_DOMAIN, whole=True)

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""In the order in which TreeEnsemble numbers them."""

_WINITZKI = 0.147
_NEGLIGIBLE = 1e-7


def rows_of(x: Value, dtype: Any = np.float32) -> Value:
    """[rows, features]. A vector is one row."""
    return op.Cast(op.Unsqueeze(x, [0]) if len(ranked_shape(x, 1, 2)) == 1 else x, to=dtype)


def matrix(numbers: Sequence[float], rows: int, name: str) -> np.ndarray:
    if rows < 1 or not numbers or len(numbers) % rows:
        raise InvalidProgramError(f"its {len(numbers)} {name} do not fill {rows} rows")
    return np.array(numbers, np.float32).reshape(rows, -1)


def label_table(integers: Sequence[int], strings: Sequence[str]) -> np.ndarray:
    if not strings and not integers:
        raise InvalidProgramError("it has no class labels")
    return np.array(strings, object) if strings else np.array(integers, np.int64)


def pick(table: np.ndarray, index: Value) -> Value:
    return op.Gather(Value.of(table), op.Cast(index, to=np.int64))


def transformed(scores: Value, transform: str) -> Value:
    """Of [rows, columns]. A lone column takes only the probit."""
    if transform not in TRANSFORMS:
        raise InvalidProgramError(f"its post_transform {transform!r} is none of {', '.join(TRANSFORMS)}")
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.known_shape[1] == 1:
        return scores
    if transform != "SOFTMAX_ZERO":
        return op.Sigmoid(scores) if transform == "LOGISTIC" else op.Softmax(scores, axis=1)
    counts, greatest = op.Abs(scores) > _NEGLIGIBLE, op.ReduceMax(scores, [1])
    powers = op.Exp(scores - greatest)
    return op.Where(counts, powers, scores * op.Exp(-greatest)) / op.ReduceSum(op.Where(counts, powers, 0), [1])


def both_classes(score: Value, transform: str, *, is_probability: bool) -> Value:
    """Two columns, from the one of the second class."""
    refuse_if(post_transform=transform not in TRANSFORMS[:4])
    if is_probability and transform != "LOGISTIC":
        return op.Concat(1 - score, score, axis=1)
    return transformed(op.Concat(-score, score, axis=1), transform if transform == "LOGISTIC" else "NONE")


def _probit(p: Value) -> Value:
    """With Winitzki's approximation of the inverse error function, as in ONNX's reference and onnxruntime."""
    x = 2 * p - 1
    log = op.Log((1 - x) * (1 + x))
    middle = 2 / (math.pi * _WINITZKI) + log / 2
    magnitude = op.Sqrt(op.Sqrt(middle * middle - log / _WINITZKI) - middle) * math.sqrt(2)
    return op.Where(x < 0, -magnitude, magnitude)
