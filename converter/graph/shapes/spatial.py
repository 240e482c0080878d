"""Symbolic shapes of convolution, pooling and resizing."""

import math
from itertools import repeat
from typing import Any

import numpy as np

from converter import dims
from converter.dims import Dim, Shape, Size
from converter.graph.ir import Value
from converter.graph.shapes.rules import axis_of, fresh_size, non_negative, same_size, shape_rule
from converter.windows import Window, sliding

Ints = tuple[int, ...]

_LARGEST_EXACT_DENOMINATOR = 1024
_GEOMETRY = ("strides", "dilations", "pads", "auto_pad", "ceil_mode")


def _windows(x: Value, taps: Shape, attrs: dict[str, Any]) -> list[Window]:
    if attrs.get("group", 1) < 1:
        raise ValueError(f"it cannot have {attrs['group']} groups")
    return sliding(x.known_shape[2:], taps, **{name: attrs[name] for name in _GEOMETRY if name in attrs})


def _positions(x: Value, taps: Shape, attrs: dict[str, Any]) -> Shape:
    # Under SAME this is the same number as `positions`, in a shorter formula.
    is_same = attrs["auto_pad"].startswith("SAME")
    return non_negative([dims.ceildiv(w.size, w.stride) if is_same else w.positions for w in _windows(x, taps, attrs)])


def _require_bias(channels: Size, bias: Value | None = None) -> None:
    if bias is not None and bias.shape is not None:
        if bias.rank != 1:
            raise ValueError("its bias must have one axis")
        same_size(bias.shape[0], channels)


@shape_rule("Conv")
def conv(x: Value, w: Value, bias: Value | None = None, **attrs: Any) -> Shape:
    _require_bias(w.known_shape[0], bias)
    if x.rank != w.rank:
        raise ValueError("its input and its weights differ in rank")
    same_size(x.known_shape[1], w.known_shape[1] * attrs["group"])
    return x.known_shape[0], w.known_shape[0], *_positions(x, w.known_shape[2:], attrs)


@shape_rule("DeformConv")
def deform_conv(
    x: Value, w: Value, offsets: Value, *rest: Value | None, kernel_shape: Ints = (), **attrs: Any
) -> Shape:
    taps = tuple(map(same_size, w.known_shape[2:], kernel_shape)) or w.known_shape[2:]
    _require_bias(w.known_shape[0], *rest[:1])
    if not x.rank == w.rank == offsets.rank:
        raise ValueError("its input, its weights and its offsets differ in rank")
    positions = _positions(x, taps, attrs | {"auto_pad": "NOTSET"})
    return x.known_shape[0], w.known_shape[0], *map(same_size, positions, offsets.known_shape[2:])


@shape_rule("ConvInteger")
def integer_conv(x: Value, w: Value, *zero_points: Value | None, **attrs: Any) -> Shape:
    return conv(x, w, **attrs)


@shape_rule("QLinearConv")
def quantised_conv(*operands: Value, **attrs: Any) -> Shape:
    return conv(operands[0], operands[3], *operands[8:], **attrs)


@shape_rule("ConvTranspose")
def conv_transpose(
    x: Value, w: Value, *rest: Value | None, output_padding: Ints = (), output_shape: Ints = (), **attrs: Any
) -> Shape:
    source, weights = x.known_shape, w.known_shape
    windows = _windows(x, weights[2:], attrs)
    if len(output_padding) not in (0, len(windows)) or len(output_shape) not in (0, len(windows), len(source)):
        raise ValueError(f"its output_padding and output_shape must fit {len(windows)} spatial dimensions")
    sizes = output_shape[-len(windows) :] or [
        window.size * window.stride if attrs["auto_pad"].startswith("SAME") else window.transposed_size + extra
        for window, extra in zip(windows, output_padding or repeat(0), strict=False)
    ]
    _require_bias(weights[1] * attrs["group"], *rest)
    return source[0], weights[1] * attrs["group"], *non_negative(sizes)


@shape_rule("MaxPool AveragePool LpPool")
def pool(x: Value, *, kernel_shape: Ints, **attrs: Any) -> Shape:
    return *x.known_shape[:2], *_positions(x, kernel_shape, attrs)


@shape_rule("MaxUnpool")
def unpool(x: Value, indices: Value, *shape: Value | None) -> None:
    """ONNX takes the channels from the indices, and does not compare the two."""
    for pair in zip(x.known_shape, indices.known_shape, strict=True):
        same_size(*pair)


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
