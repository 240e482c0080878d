"""Colour spaces and adjustments of images whose last axis holds the channels."""

import numpy as np

from converter.frontend.tensorflow.operands import cast, like
from converter.frontend.tensorflow.registry import imports
from converter.graph import Value, op


def _channels(x: Value) -> list[Value]:
    return op.Split(x, [1, 1, 1], axis=-1, outputs=3)


@imports("RGBToHSV")
def rgb_to_hsv(x: Value) -> Value:
    red, green, blue = _channels(x)
    value = op.Max(red, green, blue)
    spread = value - op.Min(red, green, blue)
    sixths = op.Where(op.Equal(green, value), (blue - red) / spread + 2, (red - green) / spread + 4)
    hue = op.Where(spread > 0, op.Where(op.Equal(red, value), (green - blue) / spread, sixths) / 6, like(x, 0))
    saturation = op.Where(value > 0, spread / value, like(x, 0))
    return op.Concat(op.Where(hue < 0, hue + 1, hue), saturation, value, axis=-1)


@imports("HSVToRGB")
def hsv_to_rgb(x: Value) -> Value:
    hue, saturation, value = _channels(x)
    distance = op.Abs(hue * 6 - like(x, [3, 2, 4]))
    pure = op.Clip(distance * like(x, [1, -1, -1]) + like(x, [-1, 2, 2]), 0, 1)
    return (1 - saturation + saturation * pure) * value


@imports("AdjustContrastv2")
def adjust_contrast(x: Value, factor: Value) -> Value:
    mean = op.ReduceMean(x, [-3, -2])
    return (x - mean) * cast(factor, x.dtype) + mean


@imports("AdjustSaturation")
def adjust_saturation(x: Value, factor: Value) -> Value:
    hue, saturation, value = _channels(rgb_to_hsv(cast(x, np.float32)))
    return cast(hsv_to_rgb(op.Concat(hue, op.Clip(saturation * factor, 0, 1), value, axis=-1)), x.dtype)


@imports("AdjustHue")
def adjust_hue(x: Value, delta: Value) -> Value:
    """A turn of the hue keeps each pixel's least and greatest channel, whatever their signs."""
    wide = cast(x, np.float32)
    least = op.ReduceMin(wide, [-1])
    hue, saturation, value = _channels(rgb_to_hsv(wide - least))
    turned = hue + delta
    return cast(hsv_to_rgb(op.Concat(turned - op.Floor(turned), saturation, value, axis=-1)) + least, x.dtype)
