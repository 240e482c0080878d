"""Data formats and padding, as convolutions and pools share them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from converter import dims
from converter.dims import Size
from converter.errors import InvalidProgramError
from converter.frontend.tensorflow.operands import move_axis, pad
from converter.graph import Value

T = TypeVar("T")


def channels_first(x: Value, data_format: str = "NHWC") -> Value:
    return move_axis(x, -1, 1) if data_format.endswith("C") else x


def restore_format(x: Value, data_format: str = "NHWC") -> Value:
    return move_axis(x, 1, -1) if data_format.endswith("C") else x


def spatial(per_axis: Sequence[T], data_format: str = "NHWC") -> list[T]:
    return list(per_axis[1:-1] if data_format.endswith("C") else per_axis[2:])


@dataclass(frozen=True)
class Window:
    """A window that slides over the spatial axes."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]

    def __post_init__(self) -> None:
        if len({len(self.kernel), len(self.strides), len(self.dilations)}) > 1:
            raise InvalidProgramError("its window, strides and dilations have different lengths")
        if min(*self.kernel, *self.strides, *self.dilations) < 1:
            raise InvalidProgramError("its window, strides and dilations must be positive")

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def pads_as_in_onnx(self) -> bool:
        """Whether SAME is ONNX's SAME_UPPER everywhere: runtimes differ on dilations and on gaps between windows."""
        return max(self.dilations) == 1 and all(
            size >= step for size, step in zip(self.kernel, self.strides, strict=True)
        )

    def counts(self, padded: Sequence[Size]) -> list[Size]:
        """How many windows fit along each axis."""
        axes = zip(padded, self.extents, self.strides, strict=True)
        return [dims.maximum((size - extent) // stride + 1, 0) for size, extent, stride in axes]

    def pads(
        self, sizes: Sequence[Size], padding: str, explicit: Sequence[Any] = (), data_format: str = "NHWC"
    ) -> tuple[list[Size], list[Size]]:
        """The padding before and after each spatial axis."""
        if padding == "EXPLICIT":
            return spatial(explicit[::2], data_format), spatial(explicit[1::2], data_format)
        if padding not in ("SAME", "VALID"):
            raise InvalidProgramError(f"{padding!r} is no kind of padding")
        totals = [
            dims.maximum((dims.ceildiv(size, stride) - 1) * stride + extent - size, 0)
            if padding == "SAME" and extent > 1
            else 0
            for size, extent, stride in zip(sizes, self.extents, self.strides, strict=True)
        ]
        return [total // 2 for total in totals], [total - total // 2 for total in totals]


def padded(x: Value, before: Sequence[Size], after: Sequence[Size], fill: Value | None = None) -> Value:
    """Pads the spatial axes of a channels-first tensor."""
    return pad(x, [0, 0, *before], [0, 0, *after], fill)
