"""Ops that are a standard op under another name, or a line of arithmetic. Those without a domain left ONNX early."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.frontend.onnx.contrib.registry import contrib_op, refuse_if
from converter.fused.operands import cast_like, widened
from converter.graph import Value, op


@contrib_op("Affine", domain="")
def affine(x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


@contrib_op("Scale", domain="")
def scaled(x: Value, *, scale: float = 1.0) -> Value:
    return x * scale


@contrib_op("ImageScaler", domain="")
def image_scaler(x: Value, *, bias: Sequence[float], scale: float = 1.0) -> Value:
    return x * scale + np.array(bias, x.dtype).reshape(-1, 1, 1)


@contrib_op("ScaledTanh", domain="")
def scaled_tanh(x: Value, *, alpha: float, beta: float) -> Value:
    return op.Tanh(x * beta) * alpha


@contrib_op("ParametricSoftplus", domain="")
def parametric_softplus(x: Value, *, alpha: float, beta: float) -> Value:
    return op.Softplus(x * beta) * alpha


@contrib_op("ScaledSiLU")
def scaled_silu(x: Value, scale: Value | None = None, *, alpha: float = 1.0) -> Value:
    z = cast_like(widened(x) * (widened(scale) if scale else alpha), x)
    return z * op.Sigmoid(z)


@contrib_op("GatedAdd")
def gated_add(x: Value, y: Value, gate: Value) -> Value:
    return x + y * gate


@contrib_op("CDist")
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    refuse_if(metric=metric not in ("euclidean", "sqeuclidean"))
    squares = op.ReduceSumSquare(op.Unsqueeze(a, [1]) - b, [2], keepdims=0)
    return op.Sqrt(squares) if metric == "euclidean" else squares


@contrib_op("ExpandDims")
def expand_dims(x: Value, axis: Value) -> Value:
    return op.Unsqueeze(x, op.Reshape(op.Cast(axis, to=np.int64), [1]))


@contrib_op("GatherND")
def gather_nd(x: Value, indices: Value) -> Value:
    return op.GatherND(x, op.Cast(indices, to=np.int64))


@contrib_op("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    return op.Trilu(x, k, upper=upper)


@contrib_op("GridSample", like="GridSample")
def grid_sample(x: Value, grid: Value, *, mode: str = "bilinear", **attrs: Any) -> Value:
    return op.GridSample(x, grid, mode=mode.removeprefix("bi"), **attrs)
