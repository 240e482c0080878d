"""Pools, and the other ops that look at each window of an image."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.frontend import limits
from converter.frontend.tensorflow.moves import full, iota, pad, reshape, unsqueeze
from converter.frontend.tensorflow.operands import INT64, cast, dtype_of, like, static, vector
from converter.frontend.tensorflow.registry import imports
from converter.frontend.tensorflow.spatial import Window, channels_first, for_onnx, restore_format, spatial, windows_of
from converter.graph import Value, is_float, op

Ints = Sequence[int]


def _pool(op_type: str, x: Value, ksize: Ints, data_format: str, outputs: int = 1, **attrs: Any) -> list[Value]:
    """Takes and gives tensors in `data_format`. `attrs` are those of `windows_of`."""
    # ONNX pools no wide integers.
    x = channels_first(cast(x, np.float64) if op_type == "MaxPool" and not is_float(x.dtype) else x, data_format)
    taps, sizes = spatial(ksize, data_format), x.known_shape[2:]
    windows = windows_of(sizes, taps, data_format=data_format, **attrs)
    if math.prod(ksize) != math.prod(taps) or math.prod(attrs["strides"]) != math.prod(w.stride for w in windows):
        raise UnsupportedOpError("pooling across the batch, or across channels and space at once, is not supported")
    padded, geometry = for_onnx(x, windows, like(x, -np.inf) if op_type == "MaxPool" else None)
    if padded is not x and outputs > 1:
        raise UnsupportedOpError("with strides wider than the window, its size must be known; try --input-shape")
    results = list(getattr(op, op_type)(padded, outputs=outputs, **geometry))
    if padded is not x and op_type == "AveragePool":
        results[0] /= op.AveragePool(for_onnx(full([1, 1, *sizes], like(x, 1)), windows)[0], **geometry)
    return [restore_format(result, data_format) for result in results]


@imports("AvgPool")
def average_pool(x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC") -> Value:
    return _pool("AveragePool", x, ksize, data_format, strides=strides, padding=padding)[0]


@imports("MaxPool")
def max_pool(
    x: Value, *, ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC"
) -> Value:
    if data_format == "NHWC" and ksize[-1] > 1 and list(ksize) == list(strides) == [1, 1, 1, ksize[-1]]:
        *outer, channels = x.known_shape
        return op.ReduceMax(reshape(x, [*outer, channels // ksize[-1], ksize[-1]]), [-1], keepdims=0)
    [y] = _pool("MaxPool", x, ksize, data_format, strides=strides, padding=padding, explicit_paddings=explicit_paddings)
    return cast(y, x.dtype)


imports("AvgPool3D")(partial(average_pool, data_format="NDHWC"))
imports("MaxPool3D")(partial(max_pool, data_format="NDHWC"))


@imports("MaxPoolV2")
def max_pool_v2(x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str = "NHWC") -> Value:
    window, steps = static(ksize.elements, "window"), static(strides.elements, "strides")
    return max_pool(x, ksize=window, strides=steps, padding=padding, data_format=data_format)


@imports("MaxPoolWithArgmax", outputs="output argmax")
def max_pool_with_argmax(
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: np.dtype = INT64,
    include_batch_in_index: bool = False,
) -> list[Value]:
    batch, height, width, channels = x.known_shape
    pooled, places = _pool("MaxPool", x, ksize, "NHWC", outputs=2, strides=strides, padding=padding)
    pixels = op.Mod(places, height * width)
    if include_batch_in_index:
        pixels += unsqueeze(iota(batch), 1, 2, 3) * (height * width)
    return [cast(pooled, x.dtype), cast(pixels * channels + iota(channels), Targmax)]


@imports("LRN")
def local_response_norm(
    x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    if not 0 <= depth_radius < 2**31:
        raise InvalidProgramError(f"depth_radius cannot be {depth_radius}")
    size = 2 * depth_radius + 1
    return restore_format(op.LRN(channels_first(x), size=size, bias=bias, alpha=alpha * size, beta=beta))


def _padded(x: Value, shape: Ints, fill: Value | None = None, **attrs: Any) -> tuple[Value, list[Window]]:
    """`x` (NHWC) with the padding that windows of this shape read, and the windows along each axis."""
    if math.prod(shape) > limits.MOST_TAPS:
        raise UnsupportedOpError(f"a window of {list(shape)} is past the limit of {limits.MOST_TAPS:,} elements")
    windows = windows_of(spatial(x.known_shape), shape, **attrs)
    return pad(x, [0, *(w.low for w in windows), 0], [0, *(w.high for w in windows), 0], fill), windows


def _taps(x: Value, axis: int, window: Window) -> Iterator[Value]:
    """For each place in the window, what all windows along `axis` hold there."""
    for index in range(*static([window.taps], "window")):
        start = index * window.dilation
        end = start + dims.maximum(window.positions, 0) * window.stride
        yield op.Slice(x, [start], vector([end]), [axis], [window.stride])


@imports("ExtractImagePatches", "ExtractVolumePatches")
def patches(x: Value, *, ksizes: Ints, strides: Ints, padding: str, rates: Ints = ()) -> Value:
    if any(math.prod(each) != math.prod(spatial(each)) for each in (ksizes, strides, rates)):
        raise InvalidProgramError("its ksizes, strides and rates must be 1 for the batch and the channels")
    x, windows = _padded(x, spatial(ksizes), strides=strides, dilations=rates, padding=padding)
    # Axis by axis, the nodes number the sum of the window's sizes and not their product.
    for axis, window in reversed(list(enumerate(windows, 1))):
        x = op.Concat(*_taps(x, axis, window), axis=-1)
    return x


@imports("Dilation2D")
def grey_dilation(x: Value, weights: Value, *, strides: Ints, rates: Ints, padding: str) -> Value:
    if not is_float(dtype_of(x)):
        raise UnsupportedOpError("it is supported for floats only")
    height, width, channels = static(weights.shape, "window")
    x, (down, across) = _padded(x, [height, width], like(x, -np.inf), strides=strides, dilations=rates, padding=padding)
    taps = (tap for row in _taps(x, 1, down) for tap in _taps(row, 2, across))
    offsets = reshape(weights, [height * width, channels])
    return op.Max(*(tap + op.Gather(offsets, index) for index, tap in enumerate(taps)))
