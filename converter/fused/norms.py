"""Normalisations. Each result has the type of `x`, whatever the type of the scale and the bias."""

from typing import Literal

from converter import dims
from converter.errors import InvalidParameterError
from converter.fused.operands import cast_like, checked_axes, require_choice, reshaped, widened
from converter.graph import Value, fused_op, op


@fused_op
def layer_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, *, axes: tuple[int, ...], epsilon: float
) -> Value:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias. The scale and the bias broadcast against `x`."""
    return cast_like(_affine(_standardised(widened(x), checked_axes(x, axes), epsilon), scale, bias), x)


@fused_op
def rms_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, *, axes: tuple[int, ...], epsilon: float
) -> Value:
    """x / sqrt(mean(x * x) + epsilon) * scale + bias. The scale and the bias broadcast against `x`."""
    return cast_like(_affine(_over_root_mean_square(widened(x), checked_axes(x, axes), epsilon), scale, bias), x)


@fused_op
def group_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, *, groups: int, channel_axis: int, epsilon: float
) -> Value:
    """Standardises each group of adjacent channels of each sample (axis 0). Scale and bias are [channels]."""
    shape = x.known_shape
    if not 0 < channel_axis < len(shape):
        raise InvalidParameterError(f"channel_axis {channel_axis} is no axis of {x.type_text} after the batch")
    before, channels, after = shape[:channel_axis], shape[channel_axis], shape[channel_axis + 1 :]
    if groups < 1 or (dims.is_static([channels]) and channels % groups):
        raise InvalidParameterError(f"{channels} channels do not make {groups} equal groups")
    grouped = reshaped(widened(x), [*before, groups, channels // groups, *after])
    axes = [axis for axis in range(1, len(shape) + 1) if axis != channel_axis]
    normal = reshaped(_standardised(grouped, axes, epsilon), shape)
    scale, bias = (value and reshaped(value, [channels, *[1] * len(after)]) for value in (scale, bias))
    return cast_like(_affine(normal, scale, bias), x)


@fused_op
def l2_norm(x: Value, *, axes: tuple[int, ...], epsilon: float, guard: Literal["max", "add", "zero"] = "max") -> Value:
    """x over its Euclidean length. `guard` says what keeps a zero vector from being divided by zero:

    "max": x / max(length, epsilon). "add": x / sqrt(length² + epsilon). "zero": 0 where length <= epsilon.
    """
    require_choice("guard", guard, ("max", "add", "zero"))
    wide = widened(x)
    squares = op.ReduceSum(wide * wide, checked_axes(x, axes))
    length = op.Sqrt(squares + epsilon if guard == "add" else squares)
    if guard == "zero":
        return cast_like(op.Where(length <= epsilon, 0, wide / length), x)
    return cast_like(wide / (op.Max(length, epsilon) if guard == "max" else length), x)


def _standardised(x: Value, axes: list[int], epsilon: float) -> Value:
    return _over_root_mean_square(x - op.ReduceMean(x, axes), axes, epsilon)


def _over_root_mean_square(x: Value, axes: list[int], epsilon: float) -> Value:
    # One division for each row, instead of one for each element.
    return x * op.Reciprocal(op.Sqrt(op.ReduceMean(x * x, axes) + epsilon))


def _affine(x: Value, scale: Value | None, bias: Value | None) -> Value:
    if scale is not None:
        x = x * cast_like(scale, x)
    return x if bias is None else x + cast_like(bias, x)
