"""Symbolic shapes of convolution, pooling and resizing."""

import math
from collections.abc import Iterator
from itertools import repeat

import numpy as np

from converter import dims
from converter.dims import Dim, Shape, Size
from converter.graph.ir import Value
from converter.graph.shapes.rules import axis_of, fresh_size, non_negative, shape_rule

Ints = tuple[int, ...]

_LARGEST_EXACT_DENOMINATOR = 1024


def _axes(sizes: Shape, kernel: Shape, auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Iterator[tuple]:
    """For each spatial axis: its size, the span of a window, the stride, and the padding before and after."""
    rank = len(sizes)
    if any(dims.bounds(size)[1] < 1 for size in (*kernel, *strides, *dilations)):
        raise ValueError("its kernel, strides and dilations must be positive")
    if len(kernel) != rank or {len(strides), len(dilations), len(pads) / 2} - {0, rank}:
        raise ValueError(f"its kernel, strides, dilations and pads must fit {rank} spatial dimensions")
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations or (1,) * rank, strict=True)]
    pads = pads if pads and auto_pad != "VALID" else (0,) * 2 * rank
    return zip(sizes, spans, strides or (1,) * rank, pads[:rank], pads[rank:], strict=True)


def _positions(axes: Iterator[tuple], auto_pad: str, ceil_mode: int = 0) -> Shape:
    def count(size: Size, span: Size, stride: int, before: int, after: int) -> Size:
        if auto_pad.startswith("SAME"):
            return dims.ceildiv(size, stride)
        # Rounding up is more padding at the end, but the last window must start inside the input.
        end = dims.minimum(after + stride - 1, span - 1) if ceil_mode and auto_pad != "VALID" else after
        return (size + before + end - span) // stride + 1

    return non_negative([count(*axis) for axis in axes])


@shape_rule("Conv ConvInteger")
def conv(
    x: Value, w: Value, *rest: Value | None, auto_pad: str, pads: Ints = (), strides: Ints = (), dilations: Ints = ()
) -> Shape:
    source, weights = x.known_shape, w.known_shape
    return (
        source[0],
        weights[0],
        *_positions(_axes(source[2:], weights[2:], auto_pad, pads, strides, dilations), auto_pad),
    )


@shape_rule("QLinearConv")
def quantised_conv(*operands: Value, auto_pad: str, pads: Ints = (), strides: Ints = (), dilations: Ints = ()) -> Shape:
    return conv(operands[0], operands[3], auto_pad=auto_pad, pads=pads, strides=strides, dilations=dilations)


@shape_rule("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Shape:
    source, weights = x.known_shape, w.known_shape
    axes = _axes(source[2:], weights[2:], auto_pad, pads, strides, dilations)
    if len(output_padding) not in (0, len(source) - 2) or len(output_shape) not in (0, len(source) - 2, len(source)):
        raise ValueError(f"its output_padding and output_shape must fit {len(source) - 2} spatial dimensions")
    sizes = output_shape[2 - len(source) :] or [
        size * stride if auto_pad.startswith("SAME") else stride * (size - 1) + extra + span - before - after
        for (size, span, stride, before, after), extra in zip(axes, output_padding or repeat(0), strict=False)
    ]
    return source[0], weights[1] * group, *non_negative(sizes)


@shape_rule("MaxPool AveragePool LpPool")
def pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    ceil_mode: int,
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
) -> Shape:
    source = x.known_shape
    return *source[:2], *_positions(
        _axes(source[2:], kernel_shape, auto_pad, pads, strides, dilations), auto_pad, ceil_mode
    )


def _scaled(size: Size, scale: float) -> Size:
    """Runtimes multiply in float32, which is exact only for short binary fractions."""
    if not 0 < scale < math.inf:
        raise ValueError(f"it cannot scale by {scale}")
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= _LARGEST_EXACT_DENOMINATOR:
        return size * numerator // denominator
    return fresh_size() if isinstance(size, Dim) else int(np.float32(size) * np.float32(scale))


@shape_rule("Resize")
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    keep_aspect_ratio_policy: str,
    coordinate_transformation_mode: str,
    axes: Ints = (),
) -> Shape | None:
    result = list(x.known_shape)
    resized = [axis_of(axis, len(result)) for axis in axes] or range(len(result))
    if sizes and sizes.sizes is not None and keep_aspect_ratio_policy == "stretch":
        wanted: list[Size] = sizes.sizes.tolist()
    elif scales and scales.elements and "crop" not in coordinate_transformation_mode:
        wanted = [_scaled(result[axis], scale) for axis, scale in zip(resized, scales.elements, strict=True)]
    else:
        return None
    for axis, size in zip(resized, wanted, strict=True):
        result[axis] = size
    return non_negative(result)
