"""Convolutions of any rank."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.fused.operands import in_float32
from converter.graph import Node, Value, op
from converter.lowering import primitives
from converter.lowering.expansion import along, expands, static_elements
from converter.lowering.taps import flat_taps
from converter.windows import Window, pads_of, sliding

_LAST_FLOAT16_STEP = 32
"""The gap between its two largest numbers."""


def checked_windows(
    x: Value, weights: Value, *, group: int, kernel_shape: Sequence[int] = (), **geometry: Any
) -> list[Window]:
    (_, channels, *sizes), (features, depth, *taps) = x.known_shape, weights.known_shape
    if dims.is_static((channels, features, depth)) and (channels != depth * group or features % group):
        raise InvalidProgramError(f"weights {weights.type_text} in {group} groups do not fit {channels} channels")
    return sliding(sizes, taps, **geometry)


def with_bias(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + along(bias, 1, y)


def _biased(
    convolve: Callable[[Value, Value], Value], x: Value, weights: Value, bias: Value | None, node: Node
) -> Value:
    """A float16 sum may overflow before a large bias brings it back. Only then is it worth computing in float32."""

    def layer(x: Value, weights: Value, bias: Value | None) -> Value:
        return with_bias(convolve(x, weights), bias)

    if x.dtype != np.float16 or (stored := node.input(2)) is None:
        return layer(x, weights, bias)
    is_small = stored.data is not None and np.abs(stored.data.array()).max(initial=0) < _LAST_FLOAT16_STEP
    return layer(x, weights, bias) if is_small else in_float32(layer, x, weights, bias)[0]


@expands("Conv")
def conv(x: Value, weights: Value, bias: Value | None = None, *, node: Node, group: int, **attrs: Any) -> Value:
    windows = checked_windows(x, weights, group=group, **attrs)
    return _biased(partial(primitives.convolution, windows=windows, groups=group), x, weights, bias, node)


@expands("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    node: Node,
    group: int = 1,
    auto_pad: str = "NOTSET",
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **geometry: Any,
) -> Value:
    sizes, (channels, features, *taps) = x.known_shape[2:], weights.known_shape
    rank = len(sizes)
    is_same = auto_pad.startswith("SAME")
    windows = sliding(sizes, taps, auto_pad="VALID" if is_same else auto_pad, **geometry)
    if any(w.size == 0 and w.stride > 1 for w in windows):
        raise UnsupportedOpError("it cannot spread an empty axis")
    spread = []
    for axis, w in enumerate(windows):
        extra = output_padding[axis] if output_padding else 0
        length, low, high = (w.size - 1) * w.stride + 1, w.low, w.high
        if output_shape or is_same:
            total = length + w.span - 1 + extra - (output_shape[axis - rank] if output_shape else w.size * w.stride)
            low = (dims.maximum(total, 0) + (auto_pad != "SAME_UPPER")) // 2
            high = total - low
        spread.append(w._replace(size=length, stride=1, low=w.span - 1 - low, high=w.span - 1 - high + extra))
    if not dims.is_static(pads_of(spread)):
        raise UnsupportedOpError("its padding depends on a symbolic size. Pin that with --input-shape.")
    grouped = op.Reshape(weights, [group, channels // group, features, *taps], allowzero=1)
    swapped = op.Transpose(grouped, perm=(0, 2, 1, *range(3, 3 + rank)))
    filters = op.Reshape(swapped, [group * features, channels // group, *taps], allowzero=1)
    convolve = partial(primitives.convolution, windows=spread, groups=group, spread_by=[w.stride for w in windows])
    return _biased(convolve, x, filters, bias, node)


@expands("Col2Im")
def col2im(columns: Value, image_shape: Value, block_shape: Value, **geometry: Any) -> Value:
    """Adds each element at its place in the flattened image; those in the padding go to a spare last place."""
    batch, rows, _ = columns.known_shape
    sizes = image_shape.elements or static_elements(image_shape, "image_shape")
    block = static_elements(block_shape, "block_shape")
    windows = sliding(sizes, block, **geometry)
    places, area = op.Reshape(flat_taps(windows), [-1, 1]), dims.product(sizes)
    channels = rows // dims.product(block)
    updates = op.Transpose(op.Reshape(columns, [batch * channels, places.known_shape[0]], allowzero=1), perm=(1, 0))
    image = op.Expand(np.zeros((), columns.dtype), [area + 1, batch * channels])
    image = op.Slice(op.ScatterND(image, places, updates, reduction="add"), [0], [area], [0])
    return op.Reshape(op.Transpose(image, perm=(1, 0)), [batch, channels, *sizes], allowzero=1)
