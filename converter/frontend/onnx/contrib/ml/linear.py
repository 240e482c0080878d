"""Linear models."""

from collections.abc import Sequence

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
from converter.frontend.onnx.contrib.registry import Count
from converter.graph import Value, op


@ml_op("LinearRegressor")
def regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: Count = Count(1),  # noqa: B008
    post_transform: str = "NONE",
) -> Value:
    y = rows_of(x) @ matrix(coefficients, targets, "coefficients").T
    return transformed(y + np.array(intercepts, np.float32) if len(intercepts) == targets else y, post_transform)


@ml_op("LinearClassifier")
def classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Value]:
    labels = label_table(classlabels_ints, classlabels_strings)
    count = len(intercepts) or len(labels)
    scores = rows_of(x) @ matrix(coefficients, count, "coefficients").T
    scores = scores + np.array(intercepts, np.float32) if intercepts else scores
    if count > len(labels) or (count == 1 and len(labels) != 2):
        raise InvalidProgramError(f"it has {count} classes, but {len(labels)} labels")
    if count > 1:
        return [pick(labels, op.ArgMax(scores, axis=1, keepdims=0)), transformed(scores, post_transform)]
    return [pick(labels, op.Squeeze(scores, [1]) > 0), both_classes(scores, post_transform, is_probability=True)]
