"""The geometry that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from converter import dims
from converter.dims import Shape, Size
from converter.errors import InvalidProgramError
from converter.graph import Value, op

Ints = Sequence[int]


@dataclass(frozen=True)
class Window:
    """A window that slides along one axis of `size` elements, which is padded by `low` and `high`."""

    size: Size
    kernel: Size
    stride: int = 1
    dilation: int = 1
    low: Size = 0
    high: Size = 0

    @property
    def span(self) -> Size:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> Size:
        """The number of its positions."""
        return (self.size + self.low + self.high - self.span) // self.stride + 1

    def rounded_up(self) -> "Window":
        """ONNX's `ceil_mode`: the last window may overhang the padding, but must start before the input ends."""
        return replace(self, high=dims.minimum(self.high + self.stride - 1, self.span - 1))

    def taps(self) -> Value:
        """[count, kernel]: the index that each tap reads. Padding lies outside 0 to size - 1."""
        starts = op.Range(0, self.count, 1) * self.stride - self.low
        return op.Unsqueeze(starts, [1]) + op.Range(0, self.kernel, 1) * self.dilation


def sliding(
    sizes: Shape, kernel: Shape, *, auto_pad: str = "NOTSET", pads: Ints = (), strides: Ints = (), dilations: Ints = ()
) -> list[Window]:
    """One window for each spatial axis."""
    rank = len(sizes)
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InvalidProgramError(f"auto_pad cannot be {auto_pad!r}")
    pads = pads if pads and auto_pad == "NOTSET" else (0,) * 2 * rank
    columns = (sizes, kernel, strides or (1,) * rank, dilations or (1,) * rank, pads[:rank], pads[rank:])
    if any(len(column) != rank for column in columns) or min((*strides, *dilations), default=1) < 1:
        raise InvalidProgramError(f"its kernel, strides, dilations and pads do not fit {rank} spatial dimensions")
    windows = [Window(*row) for row in zip(*columns, strict=True)]
    if not auto_pad.startswith("SAME"):
        return windows
    totals = [dims.maximum((dims.ceildiv(w.size, w.stride) - 1) * w.stride + w.span - w.size, 0) for w in windows]
    lows = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
    return [replace(w, low=low, high=total - low) for w, low, total in zip(windows, lows, totals, strict=True)]


def flat_taps(windows: Sequence[Window]) -> Value:
    """[*kernels, *counts]: the index that each tap reads in the flattened image; one past its end for padding."""
    rank, place, inside = len(windows), op.Identity(0), op.Identity(True)
    for axis, window in enumerate(windows):
        taps = op.Transpose(window.taps(), perm=(1, 0))
        others = [i for i in range(2 * rank) if i not in (axis, rank + axis)]
        taps = op.Unsqueeze(taps, others) if others else taps
        place, inside = place * window.size + taps, inside & (taps >= 0) & (taps < window.size)
    return op.Where(inside, place, dims.product(window.size for window in windows))


def with_static_padding(x: Value, windows: list[Window], fill: np.ndarray | int = 0) -> tuple[Value, list[Window]]:
    """StableHLO takes padding as an attribute, so padding that depends on a symbolic size is applied beforehand."""
    pads = [*(w.low for w in windows), *(w.high for w in windows)]
    if dims.is_static(pads):
        return x, windows
    padded = op.Pad(x, pads, fill, list(range(2, 2 + len(windows))))
    return padded, [replace(w, size=w.size + w.low + w.high, low=0, high=0) for w in windows]
