"""Convolutions: plain, grouped, depthwise, dilated and transposed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.frontend.tensorflow.moves import narrow, pad, reshape
from converter.frontend.tensorflow.operands import entries, rank_of, static
from converter.frontend.tensorflow.registry import imports
from converter.frontend.tensorflow.spatial import channels_first, for_onnx, restore_format, spatial, windows_of
from converter.graph import Value, op

Ints = Sequence[int]


def _onnx_filters(weights: Value) -> Value:
    """From `[*window, inputs, outputs]` to `[outputs, inputs, *window]`."""
    rank = rank_of(weights)
    return op.Transpose(weights, perm=[rank - 1, rank - 2, *range(rank - 2)])


def _one_group_per_channel(weights: Value) -> tuple[Value, int]:
    """Depthwise weights as those of a grouped convolution, and the number of groups."""
    *taps, channels, multiplier = weights.known_shape
    return reshape(weights, [*taps, 1, channels * multiplier]), static([channels], "number of channels")[0]


def _groups(channels: dims.Size, per_group: dims.Size) -> int:
    groups = channels // per_group if isinstance(channels, int) and per_group else 1
    if isinstance(channels, int) and groups * per_group != channels:
        raise InvalidProgramError(f"a filter for {per_group} channels does not fit an input that has {channels}")
    return static([groups], "number of channels")[0]


def convolve(
    is_depthwise: bool,
    x: Value,
    weights: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Sequence[Any] = (),
    data_format: str = "NHWC",
    dilations: Ints = (1, 1, 1, 1),
) -> Value:
    x, taps = channels_first(x, data_format), static(weights.known_shape[:-2], "window")
    windows = windows_of(x.known_shape[2:], taps, strides, padding, dilations, explicit_paddings, data_format)
    weights, groups = _one_group_per_channel(weights) if is_depthwise else (weights, 0)
    (channels, features), given = weights.known_shape[-2:], x.known_shape[1]
    x, geometry = for_onnx(x, windows)
    conv = partial(op.Conv, dilations=[w.dilation for w in windows], **geometry)
    if not groups and not isinstance(given, int) and isinstance(channels, int) and isinstance(features, int):
        y = _in_open_groups(lambda x: conv(x, _onnx_filters(weights)), x, channels, features)
    else:
        y = conv(x, _onnx_filters(weights), group=groups or _groups(given, channels))
    return restore_format(y, data_format)


def _in_open_groups(conv: Callable[[Value], Value], x: Value, channels: int, features: int) -> Value:
    """The number of groups follows from the input's channels. Each goes through all filters, and keeps its own."""
    batch, given, *space = x.known_shape
    groups = given // channels
    y = conv(op.Reshape(x, [batch * groups, channels, *space], allowzero=1))
    own = op.Reshape(np.arange(features), [groups, features // groups], allowzero=1)
    kept = op.Reshape(own + op.Unsqueeze(op.Range(0, groups, 1) * features, [1]), [features])
    return op.Gather(op.Reshape(y, [batch, groups * features, *y.known_shape[2:]], allowzero=1), kept, axis=1)


def dilated_conv(
    x: Value, weights: Value, block: Value, paddings: Value, crops: Value, *, op_type: str, strides: Ints
) -> Value:
    """SpaceToBatchND, a VALID convolution of `op_type` and BatchToSpaceND, as the one convolution that they spell."""
    rates = static(block.elements, "block shape")
    margins = [padding - crop for padding, crop in zip(entries(paddings), entries(crops), strict=True)]
    if not all(isinstance(margin, int) and margin >= 0 for margin in margins):
        x, margins = pad(x, [0, *margins[::2], 0], [0, *margins[1::2], 0]), [0] * len(margins)
    dilated = partial(convolve, op_type == "DepthwiseConv2dNative", strides=strides, dilations=[1, *rates, 1])
    return dilated(x, weights, padding="EXPLICIT", explicit_paddings=[0, 0, *margins, 0, 0])


def convolve_transposed(
    is_depthwise: bool,
    sizes: Value,
    weights: Value,
    x: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = (1, 1, 1, 1),
) -> Value:
    """The gradient of a convolution with respect to its input, which has these `sizes`."""
    whole: list[Any] = entries(sizes)
    wanted = spatial(whole, data_format) if len(whole) == rank_of(x) else whole
    if any(isinstance(size, Value) for size in wanted):
        raise UnsupportedOpError("its output size must follow from shapes, not from the data")
    channels = whole[-1 if data_format.endswith("C") else 1] if len(whole) == rank_of(x) else None
    x, taps = channels_first(x, data_format), static(weights.known_shape[:-2], "window")
    windows = windows_of(wanted, taps, strides, padding, dilations, explicit_paddings, data_format)
    weights, groups = _one_group_per_channel(weights) if is_depthwise else (weights, 0)
    groups = groups or (_groups(channels, weights.known_shape[-2]) if isinstance(channels, int) else 1)
    steps = {"strides": [w.stride for w in windows], "dilations": [w.dilation for w in windows]}
    transposed = partial(op.ConvTranspose, x, _onnx_filters(weights), group=groups, kernel_shape=taps, **steps)
    lows, axes = [w.low for w in windows], zip(windows, x.known_shape[2:], strict=True)
    surplus = [w._replace(size=count, high=0).transposed_size - w.size for w, count in axes]
    if dims.is_static([*lows, *surplus]):
        highs, extras = ([dims.maximum(sign * size, 0) for size in surplus] for sign in (1, -1))
        return restore_format(transposed(pads=[*lows, *highs], output_padding=extras), data_format)
    y = transposed(output_padding=[w.stride - 1 for w in windows])
    for axis, window in enumerate(windows, start=2):
        y = narrow(y, axis, window.low, window.size)
    return restore_format(y, data_format)


for _function, _plain, _depthwise, _volumes in (
    (convolve, "Conv2D", "DepthwiseConv2dNative", "Conv3D"),
    (convolve_transposed, "Conv2DBackpropInput", "DepthwiseConv2dNativeBackpropInput", "Conv3DBackpropInputV2"),
):
    imports(_plain)(partial(_function, False))
    imports(_depthwise)(partial(_function, True))
    imports(_volumes)(partial(_function, False, data_format="NDHWC", dilations=(1,) * 5))
