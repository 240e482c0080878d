"""Pools, and the other ops that look at each window of an image."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter import dims
from converter.dims import Size
from converter.errors import UnsupportedOpError
from converter.frontend.tensorflow.operands import (
    INT64,
    cast,
    dtype_of,
    full,
    iota,
    like,
    pad,
    reshape,
    static,
    unsqueeze,
    vector,
)
from converter.frontend.tensorflow.registry import imports
from converter.frontend.tensorflow.windows import Window, channels_first, padded, restore_format, spatial
from converter.graph import Value, is_float, op

Ints = Sequence[int]


def _pool(
    op_type: str,
    x: Value,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str,
    explicit: Ints = (),
    **attrs: Any,
) -> Any:
    """Takes and gives channels-first tensors."""
    window = Window(spatial(ksize, data_format), spatial(strides, data_format), [1] * (len(ksize) - 2))
    if math.prod(ksize) != math.prod(window.kernel) or math.prod(strides) != math.prod(window.strides):
        raise UnsupportedOpError("pooling across the batch, or across channels and space at once, is not supported")
    before, after = window.pads(x.known_shape[2:], padding, explicit, data_format)
    pool = partial(getattr(op, op_type), kernel_shape=window.kernel, strides=window.strides, **attrs)
    if dims.is_static([*before, *after]):
        return pool(x, pads=[*before, *after])
    if window.pads_as_in_onnx:
        return pool(x, auto_pad="SAME_UPPER")
    if "outputs" in attrs:
        raise UnsupportedOpError("with strides wider than the window, its size must be known; try --input-shape")
    if op_type == "MaxPool":
        return pool(padded(x, before, after, like(x, -np.inf)))
    return pool(padded(x, before, after)) / pool(padded(full([1, 1, *x.known_shape[2:]], like(x, 1)), before, after))


@imports("AvgPool")
def average_pool(x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC") -> Value:
    pooled = _pool("AveragePool", channels_first(x, data_format), ksize, strides, padding, data_format)
    return restore_format(pooled, data_format)


@imports("MaxPool")
def max_pool(
    x: Value, *, ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC"
) -> Value:
    if data_format == "NHWC" and ksize[-1] > 1 and list(ksize) == list(strides) == [1, 1, 1, ksize[-1]]:
        *outer, channels = x.known_shape
        return op.ReduceMax(reshape(x, [*outer, channels // ksize[-1], ksize[-1]]), [-1], keepdims=0)
    # ONNX pools no wide integers.
    floats = x if is_float(x.dtype) else cast(x, np.float64)
    pooled = _pool(
        "MaxPool", channels_first(floats, data_format), ksize, strides, padding, data_format, explicit_paddings
    )
    return cast(restore_format(pooled, data_format), x.dtype)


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
    floats = x if is_float(x.dtype) else cast(x, np.float64)
    pooled, places = _pool("MaxPool", channels_first(floats), ksize, strides, padding, "NHWC", outputs=2)
    pixels = op.Mod(restore_format(places), height * width)
    if include_batch_in_index:
        pixels += unsqueeze(iota(batch), 1, 2, 3) * (height * width)
    return [cast(restore_format(pooled), x.dtype), cast(pixels * channels + iota(channels), Targmax)]


@imports("LRN")
def local_response_norm(
    x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    size = 2 * depth_radius + 1
    return restore_format(op.LRN(channels_first(x), size=size, bias=bias, alpha=alpha * size, beta=beta))


def _taps(x: Value, window: Window, padding: str, fill: Value | None = None) -> Iterator[Value]:
    """For each place in the window, in row-major order, what all windows over a channels-last `x` hold there."""
    before, after = window.pads(spatial(x.known_shape), padding)
    x = pad(x, [0, *before, 0], [0, *after, 0], fill)
    counts = window.counts(spatial(x.known_shape))
    for place in itertools.product(*map(range, window.kernel)):
        starts = [index * dilation for index, dilation in zip(place, window.dilations, strict=True)]
        ends: list[Size] = [start + n * step for start, n, step in zip(starts, counts, window.strides, strict=True)]
        yield op.Slice(x, starts, vector(ends), list(range(1, len(place) + 1)), list(window.strides))


@imports("ExtractImagePatches")
def image_patches(x: Value, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Value:
    return op.Concat(*_taps(x, Window(spatial(ksizes), spatial(strides), spatial(rates)), padding), axis=-1)


@imports("ExtractVolumePatches")
def volume_patches(x: Value, *, ksizes: Ints, strides: Ints, padding: str) -> Value:
    return image_patches(x, ksizes=ksizes, strides=strides, rates=[1] * 5, padding=padding)


@imports("Dilation2D")
def grey_dilation(x: Value, weights: Value, *, strides: Ints, rates: Ints, padding: str) -> Value:
    if not is_float(dtype_of(x)):
        raise UnsupportedOpError("it is supported for floats only")
    height, width, channels = static(weights.shape, "window")
    taps = _taps(x, Window([height, width], spatial(strides), spatial(rates)), padding, like(x, -np.inf))
    offsets = reshape(weights, [height * width, channels])
    return op.Max(*(tap + op.Gather(offsets, index) for index, tap in enumerate(taps)))
