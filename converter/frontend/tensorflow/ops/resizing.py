"""Image resizing under TensorFlow's three conventions: legacy, aligned corners and half-pixel centres."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from converter.frontend.limits import require_implied_size
from converter.frontend.tensorflow.moves import iota, move_axis, reshape, unsqueeze
from converter.frontend.tensorflow.operands import Entry, cast, entries, like, scalar, static, vector
from converter.frontend.tensorflow.registry import imports
from converter.frontend.tensorflow.spatial import channels_first, restore_format
from converter.graph import Value, op

_CUBIC_TABLE_SIZE = 1024
_Filter: TypeAlias = tuple[float, Callable[[np.ndarray], np.ndarray]]
"""A radius, and the weight at each distance within it."""


def _floats(entry: Entry) -> Value:
    return cast(scalar(entry), np.float32)


def _scale(size: Entry, wanted: Entry, align_corners: bool) -> Value:
    """Source pixels per result pixel. TensorFlow computes coordinates in float32, and its roundings decide ties."""
    plain = _floats(size) / _floats(wanted)
    return op.Where(scalar(wanted) > 1, _floats(size - 1) / _floats(wanted - 1), plain) if align_corners else plain


def _pixels(x: Value, places: Value, axis: int) -> Value:
    return op.Gather(x, op.Clip(cast(places, np.int64), 0, x.known_shape[axis] - 1), axis=axis)


def _along(weights: Value, axis: int) -> Value:
    return unsqueeze(weights, *range(axis - 3, 0))


def _resize(x: Value, wanted: Sequence[Entry], **attrs: str) -> Value:
    x = channels_first(x)
    return restore_format(op.Resize(x, None, None, vector([*x.known_shape[:2], *wanted]), **attrs))


@imports("ResizeBilinear")
def bilinear(x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
    convention = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    return _resize(cast(x, np.float32), entries(size), mode="linear", coordinate_transformation_mode=convention)


@imports("ResizeNearestNeighbor")
def nearest(x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
    axes = list(zip((1, 2), x.known_shape[1:3], entries(size), strict=True))
    # Scaling by a power of two is exact in any runtime's arithmetic.
    if not align_corners and all(any(wanted == have * 2**n for n in range(6)) for _, have, wanted in axes):
        return _resize(x, entries(size), coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for axis, have, wanted in axes:
        places = (_floats(iota(wanted)) + 0.5 * half_pixel_centers) * _scale(have, wanted, align_corners)
        x = _pixels(x, op.Floor(places + 0.5 * align_corners), axis)
    return x


@imports("ResizeBicubic")
def bicubic(x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
    """TensorFlow looks its weights up in a table, so they are a little off the exact cubic that ONNX would use."""
    x, shift, a = cast(x, np.float32), 0.5 * half_pixel_centers, -0.5 if half_pixel_centers else -0.75
    for axis, have, wanted in zip((1, 2), x.known_shape[1:3], entries(size), strict=True):
        places = (_floats(iota(wanted)) + shift) * _scale(have, wanted, align_corners) - shift
        left = op.Floor(places)
        t = op.Round((places - left) * _CUBIC_TABLE_SIZE) / _CUBIC_TABLE_SIZE
        near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
        far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (1 + t, 2 - t)]
        taps, weights = [left + offset for offset in (-1, 0, 1, 2)], [far[0], *near, far[1]]
        if half_pixel_centers:
            inside = [cast((tap >= 0) & (tap < _floats(have)), np.float32) for tap in taps]
            weights = list(map(operator.mul, weights, inside))
            total = reduce(operator.add, weights)
            weights = [weight / total for weight in weights]
        terms = [_pixels(x, tap, axis) * _along(weight, axis) for tap, weight in zip(taps, weights, strict=True)]
        x = reduce(operator.add, terms)
    return x


@imports("ResizeArea")
def area(x: Value, size: Value, *, align_corners: bool = False) -> Value:
    x = cast(x, np.float32)
    for axis, have, wanted in zip(
        (1, 2), static(x.known_shape[1:3], "size"), static(size.elements, "size"), strict=True
    ):
        scale = (have - 1) / (wanted - 1) if align_corners and wanted > 1 else have / wanted
        # As TensorFlow does in float32: rounding decides whether a neighbour is read, and so spreads its NaN.
        scale = np.float32(scale)
        starts, ends = (unsqueeze(_floats(iota(wanted) + side), 1) * scale for side in (0, 1))
        taps = op.Floor(starts) + _floats(iota(int(scale) + 3))
        overlaps = _along(op.Min(taps + 1, ends) - op.Max(taps, starts), axis)
        terms = op.Where(overlaps > 0, _pixels(x, taps, axis) * (overlaps / scale), like(x, 0))
        x = op.ReduceSum(terms, [axis + 1], keepdims=0)
    return x


@imports("CropAndResize")
def crop_and_resize(
    x: Value, boxes: Value, images: Value, size: Value, *, method: str = "bilinear", extrapolation_value: float = 0.0
) -> Value:
    batch, height, width, channels = x.known_shape
    flat = reshape(cast(x, np.float32), [batch * height * width, channels])
    rows, columns = entries(size)
    y, y_inside = _sample_places(boxes, 0, height, rows)
    z, z_inside = _sample_places(boxes, 1, width, columns)
    y, z = unsqueeze(y, 2), unsqueeze(z, 1)
    first_row = unsqueeze(cast(images, np.int64), 1, 2) * height

    def at(row: Value, column: Value) -> Value:
        return op.Gather(flat, (first_row + cast(row, np.int64)) * width + cast(column, np.int64))

    def between(first: Value, second: Value, place: Value) -> Value:
        return first + (second - first) * unsqueeze(place - op.Floor(place), 3)

    if method == "nearest":
        samples = at(op.Floor(y + 0.5), op.Floor(z + 0.5))
    else:
        top, bottom = (between(at(row, op.Floor(z)), at(row, op.Ceil(z)), z) for row in (op.Floor(y), op.Ceil(y)))
        samples = between(top, bottom, y)
    inside = unsqueeze(y_inside, 2, 3) & unsqueeze(z_inside, 1, 3)
    return op.Where(inside, samples, like(flat, extrapolation_value))


def _sample_places(boxes: Value, axis: int, size: Entry, count: Entry) -> tuple[Value, Value]:
    """The coordinates `[box, sample]` along one axis, zeroed where they leave the image, and where they do not."""
    low, high, last = op.Gather(boxes, [axis], axis=1), op.Gather(boxes, [axis + 2], axis=1), _floats(size - 1)
    spaced = low * last + _floats(iota(count)) * ((high - low) * last / op.Max(_floats(count - 1), 1))
    places = op.Where(scalar(count) > 1, spaced, 0.5 * (low + high) * last)
    inside = (places >= 0) & (places <= last)
    return op.Where(inside, places, like(places, 0)), inside


def _lanczos(radius: int) -> _Filter:
    return radius, lambda x: np.sinc(x) * np.sinc(x / radius)


def _cubic(near: Sequence[float], far: Sequence[float]) -> _Filter:
    return 2, lambda x: np.where(x < 1, np.polyval(near, x), np.polyval(far, x))


_FILTERS: dict[str, _Filter] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x)),
    "box": (1, lambda x: np.heaviside(0.5 - x, 0.5)),
    "triangle": (1, lambda x: 1 - x),
    "keyscubic": _cubic([1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2]),
    "mitchellcubic": _cubic([7 / 6, -2, 0, 8 / 9], [-7 / 18, 2, -10 / 3, 16 / 9]),
}


@imports("ScaleAndTranslate")
def scale_and_translate(
    x: Value, size: Value, scales: Value, shifts: Value, *, kernel_type: str = "lanczos3", antialias: bool = True
) -> Value:
    """Each axis is resampled by one matrix."""
    x, (radius, weigh) = cast(x, np.float32), _FILTERS[kernel_type.lower()]
    given = static(x.known_shape[1:3], "size"), *(static(v.elements, "size") for v in (size, scales, shifts))
    for axis, (have, wanted, scale, shift) in enumerate(zip(*given, strict=True), start=1):
        require_implied_size(max(have, 1) * wanted * 4)
        step = 1 / np.float32(scale)
        centres = (np.arange(wanted, dtype=np.float32) + 0.5) * step - step * np.float32(shift)
        distances = np.abs(np.arange(have, dtype=np.float32)[:, None] + 0.5 - centres)
        distances *= 1 / max(step, np.float32(1)) if antialias else 1
        weights = np.where((distances < radius) & (centres >= 0) & (centres <= have), weigh(distances), 0)
        totals = weights.sum(axis=0)
        x = move_axis(move_axis(x, axis, -1) @ like(x, weights / np.where(totals, totals, np.inf)), -1, axis)
    return x
