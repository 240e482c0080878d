"""Support vector machines."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from converter.errors import InvalidProgramError
from converter.frontend.onnx.contrib.ml.scores import (
    both_classes,
    label_table,
    matrix,
    ml_op,
    pick,
    rows_of,
    transformed,
)
from converter.frontend.onnx.contrib.registry import refuse_if
from converter.graph import Value, constant, control_flow, op

_MOST_SWEEPS = 100
_LEAST_PROBABILITY = 1e-7
_MOST_CLASSES = 128


def _kernel(x: Value, vectors: np.ndarray, kind: str, parameters: Sequence[float]) -> Value:
    """[rows, vectors]"""
    gamma, offset, degree = [*parameters, 0, 0, 0][:3]
    match kind:
        case "LINEAR":
            return x @ vectors.T
        case "POLY":
            return ((x @ vectors.T) * gamma + offset) ** degree
        case "SIGMOID":
            return op.Tanh((x @ vectors.T) * gamma + offset)
        case "RBF":
            return op.Exp(op.ReduceSumSquare(op.Unsqueeze(x, [1]) - vectors, [2], keepdims=0) * -gamma)
    raise InvalidProgramError(f"its kernel_type {kind!r} is none of LINEAR, POLY, SIGMOID, RBF")


@ml_op("SVMRegressor")
def regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Value:
    refuse_if(post_transform=post_transform != "NONE")
    x = rows_of(x)
    if n_supports:
        x = _kernel(x, matrix(support_vectors, n_supports, "support_vectors"), kernel_type, kernel_params)
    y = x @ matrix(coefficients, 1, "coefficients").T + matrix(rho, 1, "rho")[0, 0]
    return op.Where(y > 0, constant(1.0), -1) if one_class else y


@ml_op("SVMClassifier")
def classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> list[Value]:
    """One against one: each pair of classes has a score, which votes for the first of them where it is positive."""
    labels = label_table(classlabels_ints, classlabels_strings)
    refuse_if(no_support_vectors=not vectors_per_class, many_classes=len(labels) > _MOST_CLASSES)
    pairs = list(combinations(range(len(labels)), 2))
    weights = matrix(coefficients, len(labels) - 1, "coefficients")
    fits = len(vectors_per_class) == len(labels) and min(vectors_per_class) >= 0 and len(rho) == len(pairs)
    if not fits or weights.shape[1] != sum(vectors_per_class) or {len(prob_a), len(prob_b)} not in ({0}, {len(pairs)}):
        raise InvalidProgramError(f"its attributes do not fit {len(labels)} classes")
    owner = np.repeat(np.arange(len(labels)), vectors_per_class)
    by_pair = np.stack([weights[b - 1] * (owner == a) + weights[a] * (owner == b) for a, b in pairs], axis=1)
    kernels = _kernel(rows_of(x), matrix(support_vectors, len(owner), "support_vectors"), kernel_type, kernel_params)
    # The terms cancel, so they are summed in double precision.
    scores = op.Cast(
        op.Cast(kernels, to=np.float64) @ by_pair.astype(np.float64) + np.array(rho, np.float64), to=np.float32
    )
    first, second = (np.eye(len(labels), dtype=np.float32)[list(side)] for side in zip(*pairs, strict=True))
    votes = op.Cast(scores > 0, to=np.float32) @ (first - second) + second.sum(0)
    label = pick(labels, op.ArgMax(votes, axis=1, keepdims=0))
    if prob_a:
        wins = op.Sigmoid(-(scores * np.array(prob_a, np.float32) + np.array(prob_b, np.float32)))
        wins = op.Clip(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return [label, transformed(_coupled(wins, first, second), post_transform)]
    if len(labels) == 2:
        return [label, both_classes(scores, post_transform, is_probability=post_transform != "NONE")]
    return [label, transformed(scores, post_transform)]


def _coupled(wins: Value, first: np.ndarray, second: np.ndarray) -> Value:
    """The probability of each class from those of the pairs, by the second method of Wu, Lin and Weng (2004).

    The result depends on where the iteration stops, so each row stops where LIBSVM does.
    """
    rows, classes = wins.known_shape[0], first.shape[1]
    places = np.zeros((classes, classes), np.int64)
    upper = np.triu_indices(classes, 1)
    places[upper], places.T[upper] = np.arange(len(first)), np.arange(len(first))
    diagonal = ((1 - wins) * (1 - wins)) @ first + (wins * wins) @ second
    q = op.Where(
        np.eye(classes, dtype=bool), op.Unsqueeze(diagonal, [2]), op.Gather(-wins * (1 - wins), places, axis=1)
    )

    def residual(p: Value) -> Value:
        product = op.ReduceSum(q * op.Unsqueeze(p, [1]), [2], keepdims=0)
        return op.ReduceSum(p * product, [1]) - product

    def improve(index: Value, going: Value, p: Value) -> list[Value]:
        step = op.Where(op.Equal(index, np.arange(classes)), residual(p) / diagonal, 0)
        return [going, (p + step) / (1 + op.ReduceSum(step, [1]))]

    def sweep(index: Value, going: Value, p: Value) -> list[Value]:
        is_far = op.ReduceMax(op.Abs(residual(p)), [1]) >= 0.005 / classes
        (better,) = control_flow.loop(constant(classes), None, [p], improve)
        return [op.ReduceSum(op.Cast(is_far, to=np.int64), keepdims=0) > 0, op.Where(is_far, better, p)]

    even = op.Expand(1 / classes, [rows, classes])
    return control_flow.loop(constant(_MOST_SWEEPS), constant(True), [even], sweep)[0]
