"""The arithmetic of a window that slides along an axis, as in a convolution or a pool."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from converter import dims
from converter.dims import Size
from converter.errors import InvalidProgramError

_LARGEST = 2**31 - 1
"""A product of two such numbers still fits int64."""


class Window(NamedTuple):
    """`taps` elements, `dilation` apart, on an axis of `size` elements that is padded by `low` and `high`."""

    size: Size
    taps: Size
    stride: int = 1
    dilation: int = 1
    low: Size = 0
    high: Size = 0

    @property
    def span(self) -> Size:
        return (self.taps - 1) * self.dilation + 1

    @property
    def positions(self) -> Size:
        """How many windows fit. It may be negative where the window is longer than the padded axis."""
        return (self.size + self.low + self.high - self.span) // self.stride + 1

    @property
    def transposed_size(self) -> Size:
        """The inverse of `positions`: the shortest axis on which `size` windows fit."""
        return (self.size - 1) * self.stride + self.span - self.low - self.high

    def padded_same(self, *, extra_low: bool = False) -> Window:
        """Padded to have a position for every `stride` elements. An odd element goes to the end unless told."""
        covered = (dims.ceildiv(self.size, self.stride) - 1) * self.stride + self.span
        total = 0 if self.span == 1 else dims.maximum(covered - self.size, 0)
        low = (total + extra_low) // 2
        return self._replace(low=low, high=total - low)

    def rounded_up(self) -> Window:
        """ONNX's `ceil_mode`: the last window may overhang the padding, but must start before the input ends."""
        return self._replace(high=dims.minimum(self.high + self.stride - 1, self.span - 1))


def sliding(
    sizes: Sequence[Size],
    taps: Sequence[Size],
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[Size] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Window]:
    """One window for each axis. The keywords are ONNX's attributes: `pads` has every `low`, then every `high`."""
    rank, is_explicit = len(sizes), auto_pad in ("NOTSET", "")
    if not is_explicit and auto_pad not in ("VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InvalidProgramError(f"auto_pad cannot be {auto_pad!r}")
    if any(dims.bounds(size)[1] < 1 for size in (*taps, *strides, *dilations)):
        raise InvalidProgramError("its window, strides and dilations must be positive")
    if any(isinstance(size, int) and abs(size) > _LARGEST for size in (*taps, *strides, *dilations, *pads)):
        raise InvalidProgramError(f"its window, strides, dilations or pads are past the limit of {_LARGEST:,}")
    if len(taps) != rank or {len(strides), len(dilations), len(pads) / 2} - {0, rank}:
        raise InvalidProgramError(f"its window, strides, dilations and pads must fit {rank} spatial dimensions")
    pads = pads if pads and is_explicit else (0,) * 2 * rank
    windows = list(map(Window, sizes, taps, strides or (1,) * rank, dilations or (1,) * rank, pads, pads[rank:]))
    if auto_pad.startswith("SAME"):
        return [window.padded_same(extra_low=auto_pad == "SAME_LOWER") for window in windows]
    return [window.rounded_up() for window in windows] if ceil_mode and is_explicit else windows


def pads_of(windows: Sequence[Window]) -> list[Size]:
    """Their padding in ONNX's order."""
    return [*(window.low for window in windows), *(window.high for window in windows)]
