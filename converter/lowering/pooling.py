"""Pools of any rank."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from converter import dims
from converter.errors import UnsupportedOpError
from converter.fused.operands import reshaped, widened
from converter.graph import Value, control_flow, is_float, op
from converter.lowering.expansion import along, expands
from converter.lowering.primitives import divide, reduce_window
from converter.lowering.taps import flat_taps, tap_indices
from converter.windows import Window, sliding


def _windows(x: Value, kernel_shape: Sequence[int], **geometry: Any) -> list[Window]:
    return sliding(x.known_shape[2:], kernel_shape, **geometry)


@expands("MaxPool")
def max_pool(x: Value, *, storage_order: int, results: list[Value], **attrs: Any) -> list[Value]:
    windows = _windows(x, **attrs)
    y = reduce_window(x, windows, "maximum", -np.inf if is_float(x.dtype) else np.iinfo(x.dtype).min)
    return [y, _positions(x, y, windows, storage_order)] if len(results) > 1 else [y]


def _positions(x: Value, maxima: Value, windows: list[Window], column_major: int) -> Value:
    """The flat index of the first maximum in each window."""
    (batch, channels, *sizes), area = x.known_shape, dims.product(x.known_shape[2:])
    places, tap_axes = flat_taps(windows), list(range(2, 2 + len(windows)))
    seen = op.Gather(reshaped(x, [batch, channels, area]), op.Min(places, area - 1), axis=2)
    is_maximum = op.Equal(seen, op.Unsqueeze(maxima, tap_axes))
    is_maximum = is_maximum | op.IsNaN(seen) if is_float(x.dtype) else is_maximum
    first = op.ReduceMin(op.Where(is_maximum, places, area), tap_axes, keepdims=0)
    if column_major:
        rest, first = first, op.Identity(0)
        for size in reversed(sizes):
            first, rest = first * size + op.Mod(rest, size), rest / size
    return first + reshaped(op.Range(0, batch * channels, 1) * area, [batch, channels, *[1] * len(sizes)])


@expands("AveragePool")
def average_pool(x: Value, *, count_include_pad: int, ceil_mode: int, **attrs: Any) -> Value:
    given, taken = _windows(x, **attrs), _windows(x, ceil_mode=ceil_mode, **attrs)
    total = reduce_window(widened(x), taken, "add", 0)
    count = op.Identity(1)
    for axis, (own, window) in enumerate(zip(given, taken, strict=True)):
        low, high = (own.low, own.high) if count_include_pad else (0, 0)
        if low == window.low and dims.at_most(window.high, high):
            count = count * window.taps
            continue
        if count_include_pad and window.dilation > 1 and window.positions != own.positions:
            # Without dilation, onnxruntime agrees with PyTorch, which such models come from.
            raise UnsupportedOpError(
                "ONNX's tests and onnxruntime disagree on the divisor of a dilated window that overhangs the padding "
                "under ceil_mode with count_include_pad. Use --emit onnx."
            )
        taps = tap_indices(window)
        counted = op.Cast((taps >= -low) & (taps < own.size + high), to=np.int64)
        count = count * along(op.ReduceSum(counted, [1], keepdims=0), 2 + axis, total)
    return op.CastLike(total / op.CastLike(op.Max(count, 1), total), x)


@expands("LpPool")
def lp_pool(x: Value, *, p: int, **attrs: Any) -> Value:
    return op.CastLike(reduce_window(op.Abs(widened(x)) ** p, _windows(x, **attrs), "add", 0) ** (1 / p), x)


def _globally(reduction: str, x: Value) -> Value:
    return getattr(op, reduction)(x, list(range(2, len(x.known_shape))), noop_with_empty_axes=1)


expands("GlobalAveragePool")(partial(_globally, "ReduceMean"))
expands("GlobalMaxPool")(partial(_globally, "ReduceMax"))


@expands("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int) -> Value:
    return op.CastLike(_globally("ReduceSum", op.Abs(widened(x)) ** p) ** (1 / p), x)


@expands("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float) -> Value:
    """One region at a time: the maxima of its rows of bins, then of its columns. An empty bin gives 0."""

    def pool(roi: Value) -> list[Value]:
        scaled = widened(roi) * spatial_scale
        corners = op.Sign(scaled) * op.Floor(op.Abs(scaled) + 0.5)
        y = op.Gather(x, op.Cast(op.Gather(roi, 0), to=np.int64))
        for axis, bins in enumerate(pooled_shape):
            first, last = op.Gather(corners, 2 - axis), op.Gather(corners, 4 - axis)
            step = divide(op.Max(last - first + 1, 1), op.CastLike(bins, first))
            number = op.CastLike(op.Unsqueeze(op.Range(0, bins, 1), [1]), first)
            place = op.CastLike(op.Range(0, x.known_shape[2 + axis], 1), first) - first
            inside = (place >= op.Floor(number * step)) & (place < op.Ceil((number + 1) * step))
            # The axis that is pooled comes last, so after both rounds the order is restored.
            candidates = op.Where(inside, op.Unsqueeze(op.Transpose(y, perm=(0, 2, 1)), [2]), -np.inf)
            y = op.ReduceMax(candidates, [3], keepdims=0)
        return [op.Where(op.Equal(y, -np.inf), 0, y)]

    return control_flow.scan([], [rois], pool)[0]


@expands("MaxUnpool")
def max_unpool(x: Value, indices: Value, shape: Value | None = None, **attrs: Any) -> Value:
    shape = shape or op.Identity([*x.known_shape[:2], *(window.transposed_size for window in _windows(x, **attrs))])
    zeros = op.Expand(np.zeros((), x.dtype), op.ReduceProd(shape))
    return op.Reshape(op.ScatterElements(zeros, op.Reshape(indices, [-1]), op.Reshape(x, [-1])), shape, allowzero=1)
