"""Ops that read an image at fractional coordinates: GridSample, RoiAlign and DeformConv."""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from converter import dims
from converter.dims import Size
from converter.errors import InvalidProgramError
from converter.fused.operands import widened
from converter.graph import Value, control_flow, is_float, op
from converter.lowering.convolution import with_bias
from converter.lowering.expansion import expands
from converter.lowering.primitives import divide
from converter.lowering.taps import tap_indices
from converter.windows import sliding


class Tap(NamedTuple):
    """Along one axis: an index inside the image, its weight, and whether it counts at all."""

    at: Value
    weight: Value
    counts: Value


def linear_weight(distance: Value) -> Value:
    return op.Max(1 - distance, 0)


def cubic_weight(distance: Value, a: float) -> Value:
    """Keys' cubic interpolation filter."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return op.Where(distance <= 1, near, op.Where(distance < 2, far, 0))


def _taps(at: Value, size: Size, mode: str, padding: str, align_corners: int = 0) -> list[Tap]:
    if padding == "border" and mode != "cubic":
        at = op.Min(op.Max(at, 0), size - 1)
    if mode == "nearest":
        weighted = [(op.Round(at), op.CastLike(1.0, at))]
    elif mode == "linear":
        low = op.Floor(at)
        weighted = [(low, 1 - (at - low)), (low + 1, at - low)]
    else:
        positions = [op.Floor(at) + offset for offset in (-1, 0, 1, 2)]
        weighted = [(position, cubic_weight(op.Abs(position - at), -0.75)) for position in positions]
    taps = []
    for position, weight in weighted:
        counts = (position >= 0) & (position < size) if padding == "zeros" else op.Identity(True)
        index = op.Cast(position, to=np.int64)
        if padding == "reflection":
            period = dims.maximum(2 * (size - align_corners), 1)
            index = op.Mod(index, period)
            index = op.Min(index, (period - 1 + align_corners) - index)
        taps.append(Tap(op.Max(op.Min(index, size - 1), 0), weight, counts))
    return taps


def _corners(x: Value, image: Value, taps: Sequence[Sequence[Tap]]) -> Iterator[Value]:
    """For each combination of taps, the weighted pixels [..., channels] of `x` [images, channels, *sizes]."""
    images, channels, *sizes = x.known_shape
    pixels = op.Transpose(x, perm=(0, *range(2, 2 + len(sizes)), 1))
    pixels = op.Reshape(pixels, [images * dims.product(sizes), channels], allowzero=1)
    for corner in itertools.product(*taps):
        place = image
        for tap, size in zip(corner, sizes, strict=True):
            place = place * size + tap.at
        weight, counts = reduce(op.Mul, (t.weight for t in corner)), reduce(op.And, (t.counts for t in corner))
        yield op.Where(op.Unsqueeze(counts, [-1]), op.Gather(pixels, place) * op.Unsqueeze(weight, [-1]), 0)


def _counter(count: Size, rank: int) -> Value:
    """0, 1, 2... along the first of `rank` axes."""
    return op.Reshape(op.Range(0, count, 1), [count, *[1] * (rank - 1)], allowzero=1)


@expands("GridSample")
def grid_sample(x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: int) -> Value:
    if mode not in ("nearest", "linear", "cubic") or padding_mode not in ("zeros", "border", "reflection"):
        raise InvalidProgramError(f"mode and padding_mode cannot be {mode!r} and {padding_mode!r}")
    batch, _, *sizes = x.known_shape
    image = (
        x if mode == "nearest" and is_float(x.dtype) else widened(x) if is_float(x.dtype) else op.Cast(x, to=np.float64)
    )
    taps = []
    for axis, size in enumerate(sizes):
        unit = op.Gather(widened(grid), len(sizes) - 1 - axis, axis=-1) + 1
        at = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        found = _taps(at, size, mode, padding_mode, align_corners)
        taps.append([tap._replace(weight=op.CastLike(tap.weight, image)) for tap in found])
    y = reduce(op.Add, _corners(image, _counter(batch, len(sizes) + 1), taps))
    return op.CastLike(op.Transpose(y, perm=(0, len(sizes) + 1, *range(1, len(sizes) + 1))), x)


@expands("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    images: Value,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str,
) -> Value:
    """A loop takes one sample of every bin at a time, since the number of samples may depend on the regions' sizes."""
    if mode not in ("avg", "max"):
        raise InvalidProgramError(f"mode cannot be {mode!r}")
    (_, channels, *sizes), bins, image = x.known_shape, (output_height, output_width), widened(x)
    centred = coordinate_transformation_mode == "half_pixel"
    corners = op.Unsqueeze(widened(rois) * spatial_scale - 0.5 * centred, [1, 2])
    starts, steps, samples = [], [], []
    for axis, count in enumerate(bins):
        start, end = op.Gather(corners, 1 - axis, axis=3), op.Gather(corners, 3 - axis, axis=3)
        step = divide(end - start if centred else op.Max(end - start, 1), op.CastLike(count, start))
        starts.append(start + op.CastLike(_counter(count, 2 - axis), start) * step)
        steps.append(step)
        samples.append(op.CastLike(sampling_ratio, step) if sampling_ratio > 0 else op.Max(op.Ceil(step), 0))
    rows, columns = (op.Cast(op.Max(op.ReduceMax(count, keepdims=0), 1), to=np.int64) for count in samples)

    def add_sample(iteration: Value, going: Value, total: Value) -> list[Value]:
        taps, wanted = [], op.Identity(True)
        for axis, sample in enumerate((iteration / columns, op.Mod(iteration, columns))):
            sample = op.CastLike(sample, image)
            at = starts[axis] + (sample + 0.5) * steps[axis] / op.Max(samples[axis], 1)
            near, wanted = (at >= -1) & (at <= sizes[axis]), wanted & (sample < samples[axis])
            taps.append([tap._replace(counts=near) for tap in _taps(at, sizes[axis], "linear", "border")])
        terms = _corners(image, op.Unsqueeze(images, [1, 2]), taps)
        if mode == "avg":
            merged = reduce(op.Add, terms, total)
        else:
            # ONNX takes the maximum of the weighted corners, not of their sum.
            largest = op.Max(*terms)
            merged = op.Where(op.Equal(iteration, 0), largest, op.Max(total, largest))
        return [going, op.Where(op.Unsqueeze(wanted, [-1]), merged, total)]

    zeros = op.Expand(np.zeros((), image.dtype), [rois.known_shape[0], *bins, channels])
    (y,) = control_flow.loop(rows * columns, None, [zeros], add_sample)
    if mode == "avg":
        y = y / op.Unsqueeze(op.Max(samples[0] * samples[1], 1), [-1])
    return op.CastLike(op.Transpose(y, perm=(0, 3, 1, 2)), x)


@expands("DeformConv")
def deform_conv(
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sequence[int] = (),
    **geometry: Any,
) -> Value:
    (batch, channels, *sizes), (features, depth, *window_shape) = x.known_shape, weights.known_shape
    rank, counts, images = len(sizes), offsets.known_shape[2:], batch * offset_group
    offsets = op.Reshape(widened(offsets), [images, *window_shape, rank, *counts], allowzero=1)
    taps = []
    for axis, window in enumerate(sliding(sizes, window_shape, **geometry)):
        others = [i for i in range(2 * rank + 1) if i not in (1 + axis, 1 + rank + axis)]
        regular = op.Unsqueeze(op.CastLike(op.Transpose(tap_indices(window), perm=(1, 0)), offsets), others)
        taps.append(_taps(op.Gather(offsets, axis, axis=1 + rank) + regular, window.size, "linear", "zeros"))
    split = op.Reshape(widened(x), [images, channels // offset_group, *sizes], allowzero=1)
    patches = reduce(op.Add, _corners(split, _counter(images, 2 * rank + 1), taps))
    area, places = dims.product(window_shape), dims.product(counts)
    patches = op.Reshape(patches, [images, area, places, channels // offset_group], allowzero=1)
    if mask is not None:
        patches = patches * op.Reshape(widened(mask), [images, area, places, 1], allowzero=1)
    patches = op.Reshape(op.Transpose(patches, perm=(0, 3, 1, 2)), [batch, group, depth * area, places], allowzero=1)
    y = op.Reshape(widened(weights), [group, features // group, depth * area], allowzero=1) @ patches
    return with_bias(op.CastLike(op.Reshape(y, [batch, features, *counts], allowzero=1), x), bias)
