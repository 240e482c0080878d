"""Data formats and padding, as convolutions and pools share them."""

from collections.abc import Sequence
from typing import Any, TypeVar

from converter import dims
from converter.dims import Size
from converter.errors import InvalidProgramError
from converter.frontend.tensorflow.moves import move_axis, pad
from converter.graph import Value
from converter.windows import Window, pads_of, sliding

T = TypeVar("T")

_AUTO_PADS = {"SAME": "SAME_UPPER", "VALID": "VALID", "EXPLICIT": "NOTSET"}


def channels_first(x: Value, data_format: str = "NHWC") -> Value:
    return move_axis(x, -1, 1) if data_format.endswith("C") else x


def restore_format(x: Value, data_format: str = "NHWC") -> Value:
    return move_axis(x, 1, -1) if data_format.endswith("C") else x


def spatial(per_axis: Sequence[T], data_format: str = "NHWC") -> list[T]:
    return list(per_axis[1:-1] if data_format.endswith("C") else per_axis[2:])


def windows_of(
    sizes: Sequence[Size],
    taps: Sequence[Size],
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int] = (),
    explicit_paddings: Sequence[Any] = (),
    data_format: str = "NHWC",
) -> list[Window]:
    """`sizes` and `taps` are those of the spatial axes. The rest are TensorFlow's attributes, for all axes."""
    if padding not in _AUTO_PADS:
        raise InvalidProgramError(f"{padding!r} is no kind of padding")
    pads = [*spatial(explicit_paddings[::2], data_format), *spatial(explicit_paddings[1::2], data_format)]
    strides, dilations = spatial(strides, data_format), spatial(dilations, data_format)
    if not strides or (padding == "EXPLICIT" and not pads):
        raise InvalidProgramError("its strides or explicit_paddings are too short")
    return sliding(sizes, taps, strides=strides, dilations=dilations, pads=pads, auto_pad=_AUTO_PADS[padding])


def for_onnx(x: Value, windows: Sequence[Window], fill: Value | None = None) -> tuple[Value, dict[str, Any]]:
    """A channels-first tensor, padded only if no attribute can say how, and the attributes of the windows over it."""
    attrs: dict[str, Any] = {"kernel_shape": [w.taps for w in windows], "strides": [w.stride for w in windows]}
    if dims.is_static(pads := pads_of(windows)):
        return x, attrs | {"pads": pads}
    # Only SAME depends on a size. Runtimes differ on its dilations, and on gaps between windows.
    if all(w.dilation == 1 and dims.at_most(w.stride, w.taps) for w in windows):
        return x, attrs | {"auto_pad": "SAME_UPPER"}
    return pad(x, [0, 0, *(w.low for w in windows)], [0, 0, *(w.high for w in windows)], fill), attrs
