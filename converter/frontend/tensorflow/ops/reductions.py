"""Reductions and running totals along axes."""

from functools import partial
from typing import Any

import numpy as np

from converter import dims
from converter.frontend.tensorflow.moves import full, iota, move_axis, unsqueeze
from converter.frontend.tensorflow.operands import INT64, cast, dtype_of, like, rank_of, static_axes
from converter.frontend.tensorflow.registry import imports
from converter.graph import Value, is_float, op
from converter.hlir import value_range


def _of_nothing(op_type: str, dtype: np.dtype) -> Any:
    """What a reduction over no elements gives."""
    if op_type in ("ReduceMin", "ReduceMax"):
        return value_range(dtype)[op_type == "ReduceMin"]
    return np.nan if op_type == "ReduceMean" and is_float(dtype) else int(op_type == "ReduceProd")


def _reduction(op_type: str, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    shape = x.known_shape
    reduced = sorted(set(static_axes(axes, len(shape)))) if shape else []
    if not reduced:
        return x
    if 0 in shape:
        kept = [1 if axis in reduced else size for axis, size in enumerate(shape) if keep_dims or axis not in reduced]
        return full(kept, like(x, _of_nothing(op_type, dtype_of(x))))
    if op_type == "ReduceMean" and not is_float(x.dtype):
        total = op.ReduceSum(cast(x, np.int64), reduced, keepdims=int(keep_dims))
        return cast(total / like(total, dims.product(shape[axis] for axis in reduced)), x.dtype)
    return getattr(op, op_type)(x, reduced, keepdims=int(keep_dims))


for _name in ("Sum", "Mean", "Prod", "Max", "Min"):
    imports(_name)(partial(_reduction, f"Reduce{_name}"))
imports("All")(partial(_reduction, "ReduceMin"))
imports("Any")(partial(_reduction, "ReduceMax"))


@imports("EuclideanNorm")
def euclidean_norm(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    total = _reduction("ReduceSum", x * x, axes, keep_dims=keep_dims)
    return op.Sqrt(total) if is_float(x.dtype) else cast(op.Sqrt(cast(total, np.float64)), x.dtype)


@imports("L2Loss")
def l2_loss(x: Value) -> Value:
    return op.ReduceSum(x * x, keepdims=0) * 0.5


def _position(op_type: str, x: Value, axis: Value, *, output_type: np.dtype = INT64) -> Value:
    x = cast(x, np.int32) if x.dtype == bool else x
    return cast(getattr(op, op_type)(x, axis=static_axes(axis, rank_of(x))[0], keepdims=0), output_type)


for _name in ("ArgMax", "ArgMin"):
    imports(_name)(partial(_position, _name))


@imports("Cumsum")
def cumsum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return op.CumSum(x, static_axes(axis, rank_of(x))[0], exclusive=int(exclusive), reverse=int(reverse))


@imports("Cumprod")
def cumprod(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    (along,) = static_axes(axis, rank_of(x))
    places = iota(x.known_shape[along])
    distance = (unsqueeze(places, 1) - places) * (-1 if reverse else 1)
    factors = op.Where(distance >= int(exclusive), unsqueeze(move_axis(x, along, -1), -2), like(x, 1))
    return move_axis(op.ReduceProd(factors, [-1], keepdims=0), -1, along)
