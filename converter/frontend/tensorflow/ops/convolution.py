"""Convolutions: plain, grouped, depthwise, dilated and transposed."""

from collections.abc import Sequence
from typing import Any

from converter import dims
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.frontend.tensorflow.operands import entries, narrow, pad, rank_of, reshape, static
from converter.frontend.tensorflow.registry import imports
from converter.frontend.tensorflow.windows import Window, channels_first, padded, restore_format, spatial
from converter.graph import Value, op

Ints = Sequence[int]


def _kernel(weights: Value) -> Value:
    """From `[*window, inputs, outputs]` to `[outputs, inputs, *window]`."""
    rank = rank_of(weights)
    return op.Transpose(weights, perm=[rank - 1, rank - 2, *range(rank - 2)])


def _window(weights: Value, strides: Ints, dilations: Ints, data_format: str) -> Window:
    kernel = static(weights.known_shape[:-2], "window")
    return Window(kernel, spatial(strides, data_format), spatial(dilations, data_format))


def _one_group_per_channel(weights: Value) -> Value:
    *window, channels, multiplier = weights.known_shape
    return reshape(weights, [*window, 1, channels * multiplier])


def _groups(channels: dims.Size, per_group: dims.Size) -> int:
    groups = channels // per_group if isinstance(channels, int) and per_group else 1
    if isinstance(channels, int) and groups * per_group != channels:
        raise InvalidProgramError(f"a filter for {per_group} channels does not fit an input that has {channels}")
    return static([groups], "number of channels")[0]


def _convolve(
    x: Value, weights: Value, window: Window, padding: str, explicit: Sequence[Any], data_format: str, groups: int = 0
) -> Value:
    x = channels_first(x, data_format)
    before, after = window.pads(x.known_shape[2:], padding, explicit, data_format)
    attrs: dict[str, Any] = {"pads": [*before, *after]}
    if not dims.is_static(attrs["pads"]):
        is_automatic = padding == "SAME" and window.pads_as_in_onnx
        x, attrs = (x, {"auto_pad": "SAME_UPPER"}) if is_automatic else (padded(x, before, after), {})
    attrs |= {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}
    groups = groups or _groups(x.known_shape[1], weights.known_shape[-2])
    return restore_format(op.Conv(x, _kernel(weights), group=groups, **attrs), data_format)


@imports("Conv2D")
def conv_2d(
    x: Value,
    weights: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = (1, 1, 1, 1),
) -> Value:
    window = _window(weights, strides, dilations, data_format)
    return _convolve(x, weights, window, padding, explicit_paddings, data_format)


@imports("Conv3D")
def conv_3d(
    x: Value,
    weights: Value,
    *,
    strides: Ints,
    padding: str,
    data_format: str = "NDHWC",
    dilations: Ints = (1, 1, 1, 1, 1),
) -> Value:
    return _convolve(x, weights, _window(weights, strides, dilations, data_format), padding, (), data_format)


@imports("DepthwiseConv2dNative")
def depthwise_conv(
    x: Value,
    weights: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = (1, 1, 1, 1),
) -> Value:
    window = _window(weights, strides, dilations, data_format)
    (groups,) = static(weights.known_shape[-2:-1], "number of channels")
    return _convolve(x, _one_group_per_channel(weights), window, padding, explicit_paddings, data_format, groups)


def dilated_conv(
    x: Value, weights: Value, block: Value, paddings: Value, crops: Value, *, op_type: str, strides: Ints
) -> Value:
    """SpaceToBatchND, a VALID convolution of `op_type` and BatchToSpaceND, as the one convolution that they spell."""
    rates = static(block.elements, "block shape")
    margins = [padding - crop for padding, crop in zip(entries(paddings), entries(crops), strict=True)]
    window = _window(weights, strides, [1, *rates, 1], "NHWC")
    groups = 0
    if op_type == "DepthwiseConv2dNative":
        (groups,), weights = static(weights.known_shape[-2:-1], "number of channels"), _one_group_per_channel(weights)
    if not all(isinstance(margin, int) and margin >= 0 for margin in margins):
        x, margins = pad(x, [0, *margins[::2], 0], [0, *margins[1::2], 0]), [0] * len(margins)
    return _convolve(x, weights, window, "EXPLICIT", [0, 0, *margins, 0, 0], "NHWC", groups)


def _transposed(
    sizes: Value,
    weights: Value,
    x: Value,
    window: Window,
    padding: str,
    explicit: Ints,
    data_format: str,
    groups: dims.Size = 0,
) -> Value:
    """The gradient of a convolution with respect to its input, which has these `sizes`."""
    given: list[Any] = entries(sizes)
    is_whole = len(given) == rank_of(x)
    wanted = spatial(given, data_format) if is_whole else given
    if any(isinstance(size, Value) for size in wanted):
        raise UnsupportedOpError("its output size must follow from shapes, not from the data")
    channels = given[-1 if data_format.endswith("C") else 1] if is_whole else None
    x = channels_first(x, data_format)
    before, _ = window.pads(wanted, padding, explicit, data_format)
    axes = zip(x.known_shape[2:], window.strides, window.extents, before, wanted, strict=True)
    surplus = [(size - 1) * stride + extent - start - goal for size, stride, extent, start, goal in axes]
    attrs: dict[str, Any] = {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}
    attrs["group"] = groups or (_groups(channels, weights.known_shape[-2]) if isinstance(channels, int) else 1)
    if dims.is_static([*before, *surplus]):
        attrs["pads"] = [*before, *(max(extra, 0) for extra in surplus)]
        attrs["output_padding"] = [max(-extra, 0) for extra in surplus]
        return restore_format(op.ConvTranspose(x, _kernel(weights), **attrs), data_format)
    y = op.ConvTranspose(x, _kernel(weights), output_padding=[stride - 1 for stride in window.strides], **attrs)
    for axis, (start, goal) in enumerate(zip(before, wanted, strict=True), start=2):
        y = narrow(y, axis, start, goal)
    return restore_format(y, data_format)


@imports("Conv2DBackpropInput")
def transposed_conv_2d(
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
    window = _window(weights, strides, dilations, data_format)
    return _transposed(sizes, weights, x, window, padding, explicit_paddings, data_format)


@imports("Conv3DBackpropInputV2")
def transposed_conv_3d(
    sizes: Value,
    weights: Value,
    x: Value,
    *,
    strides: Ints,
    padding: str,
    data_format: str = "NDHWC",
    dilations: Ints = (1, 1, 1, 1, 1),
) -> Value:
    return _transposed(sizes, weights, x, _window(weights, strides, dilations, data_format), padding, (), data_format)


@imports("DepthwiseConv2dNativeBackpropInput")
def transposed_depthwise_conv(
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
    window, groups = _window(weights, strides, dilations, data_format), weights.known_shape[2]
    return _transposed(
        sizes, _one_group_per_channel(weights), x, window, padding, explicit_paddings, data_format, groups
    )
