"""Resize, one axis after another: each output element is a weighted sum of a few input elements along the axis."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from converter.errors import InvalidProgramError
from converter.fused.operands import widened
from converter.graph import Value, is_float, op
from converter.graph.builder import active_builder
from converter.lowering.expansion import along, expands
from converter.lowering.primitives import divide
from converter.lowering.sampling import cubic_weight, linear_weight


class Axis(NamedTuple):
    """Scalars that say how one axis is resized. `start` and `end` are the region of interest."""

    number: int
    before: Value
    after: Value
    scale: Value
    start: Value
    end: Value


def _float(x: Value) -> Value:
    return op.Cast(x, to=np.float32)


def _given(operand: Value | None) -> Value | None:
    return None if operand is None or operand.shape == (0,) else operand


@expands("Resize")
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    antialias: int,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    keep_aspect_ratio_policy: str,
    results: list[Value],
    axes: Sequence[int] = (),
) -> Value:
    if mode not in ("nearest", "linear", "cubic"):
        raise InvalidProgramError(f"mode cannot be {mode!r}")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    plan = _plan(
        x, _given(roi) if crops else None, _given(scales), _given(sizes), axes, keep_aspect_ratio_policy, results[0]
    )
    y = x if mode == "nearest" else widened(x) if is_float(x.dtype) else _float(x)
    outside = []
    for axis in reversed(plan):
        at = _coordinates(axis, coordinate_transformation_mode)
        if mode == "nearest":
            y = op.Gather(y, _clamped(_nearest(at, nearest_mode), axis), axis=axis.number)
        else:
            stretch = op.Min(axis.scale, 1.0) if antialias else None
            y = _interpolated(y, at, axis, cubic_coeff_a if mode == "cubic" else None, stretch, exclude_outside)
        if crops:
            outside.append(along((at < 0) | (at > _float(axis.before - 1)), axis.number, y))
    if outside:
        y = op.Where(reduce(op.Or, outside), op.CastLike(extrapolation_value, y), y)
    if y.dtype != x.dtype and not is_float(x.dtype) and (antialias or mode == "cubic"):
        limits = np.iinfo(x.dtype)
        y = op.Clip(op.Round(y), limits.min, limits.max)
    return op.CastLike(y, x)


def _plan(
    x: Value,
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None,
    axes: Sequence[int],
    policy: str,
    result: Value,
) -> list[Axis]:
    """The axes that may change."""
    shape = x.known_shape
    indices = [axis % len(shape) for axis in axes or range(len(shape))]
    if (scales is None) == (sizes is None):
        raise InvalidProgramError("it needs either scales or sizes")
    befores = [op.Identity(shape[index]) for index in indices]
    given = [op.Gather(sizes or scales, i) for i in range(len(indices))]
    factors, afters = given, given
    if sizes is not None:
        factors = [divide(_float(after), _float(before)) for before, after in zip(befores, given, strict=True)]
    if sizes is not None and policy != "stretch":
        factors = [(op.Min if policy == "not_larger" else op.Max)(*factors)] * len(indices)
    if sizes is None or policy != "stretch":
        half = 0.0 if sizes is None else 0.5
        afters = [op.Cast(_float(n) * factor + half, to=np.int64) for n, factor in zip(befores, factors, strict=True)]

    plan = []
    for i, index in enumerate(indices):
        start, end = (_float(op.Gather(roi, j * len(indices) + i)) if roi else op.Identity(float(j)) for j in (0, 1))
        after, scale = afters[i], factors[i]
        if result.shape is not None and active_builder.get().can_read(result.shape[index]):
            after = op.Identity(result.shape[index])
        keeps_size = after.elements == [shape[index]]
        unscaled = scale.scalar == 1 or (keeps_size and sizes is not None and policy == "stretch")
        if not (unscaled and (start.scalar, end.scalar) == (0, 1)):
            plan.append(Axis(index, befores[i], after, scale, start, end))
    return plan


def _coordinates(axis: Axis, transformation: str) -> Value:
    """Where each output element lies in the input. Like onnxruntime's, they are computed in float32."""
    i, before, after = _float(op.Range(0, axis.after, 1)), _float(axis.before), _float(axis.after)
    match transformation:
        case "asymmetric":
            return divide(i, axis.scale)
        case "tf_half_pixel_for_nn":
            return divide(i + 0.5, axis.scale)
        case "half_pixel":
            return divide(i + 0.5, axis.scale) - 0.5
        case "pytorch_half_pixel":
            return op.Where(after > 1, divide(i + 0.5, axis.scale) - 0.5, 0)
        case "half_pixel_symmetric":
            return before / 2 * (1 - divide(after, axis.scale * before)) + divide(i + 0.5, axis.scale) - 0.5
        case "align_corners":
            return divide(i * (before - 1), op.Max(after - 1, 1))
        case "tf_crop_and_resize":
            spread = axis.start * (before - 1) + divide(i * (axis.end - axis.start) * (before - 1), after - 1)
            return op.Where(after > 1, spread, 0.5 * (axis.start + axis.end) * (before - 1))
    raise InvalidProgramError(f"coordinate_transformation_mode cannot be {transformation!r}")


def _nearest(at: Value, rounding: str) -> Value:
    match rounding:
        case "floor":
            return op.Floor(at)
        case "ceil":
            return op.Ceil(at)
        case "round_prefer_floor":
            return op.Ceil(at - 0.5)
        case "round_prefer_ceil":
            return op.Floor(at + 0.5)
    raise InvalidProgramError(f"nearest_mode cannot be {rounding!r}")


def _clamped(position: Value, axis: Axis) -> Value:
    return op.Max(op.Min(op.Cast(position, to=np.int64), axis.before - 1), 0)


def _interpolated(x: Value, at: Value, axis: Axis, cubic: float | None, stretch: Value | None, exclude: int) -> Value:
    """Antialiasing stretches the filter, and so adds taps."""
    radius = 1 if cubic is None else 2
    reach = op.Identity(radius) if stretch is None else op.Cast(op.Ceil(radius / stretch), to=np.int64)
    at = op.Unsqueeze(at, [1])
    taps = op.Floor(at) + _float(op.Range(1 - reach, reach + 1, 1))
    distance = op.Abs(taps - at) * (stretch or 1)
    weights = linear_weight(distance) if cubic is None else cubic_weight(distance, cubic)
    if exclude:
        weights = op.Where((taps >= 0) & (taps < _float(axis.before)), weights, 0)
    if exclude or stretch is not None:
        weights = weights / op.ReduceSum(weights, [1])
    weights, indices = op.CastLike(weights, x), _clamped(taps, axis)
    if stretch is None:
        columns = ((op.Gather(indices, tap, axis=1), op.Gather(weights, tap, axis=1)) for tap in range(2 * radius))
        return reduce(op.Add, (op.Gather(x, i, axis=axis.number) * along(w, axis.number, x) for i, w in columns))
    weights = op.Reshape(weights, [0, 0, *[1] * (len(x.known_shape) - 1 - axis.number)])
    return op.ReduceSum(op.Gather(x, indices, axis=axis.number) * weights, [axis.number + 1], keepdims=0)
