"""What sliding windows read, in ONNX ops."""

from collections.abc import Sequence

import numpy as np

from converter import dims
from converter.graph import Value, op
from converter.windows import Window, pads_of


def tap_indices(window: Window) -> Value:
    """[positions, taps]: the index that each tap reads. Padding lies outside 0 to size - 1."""
    starts = op.Range(0, window.positions, 1) * window.stride - window.low
    return op.Unsqueeze(starts, [1]) + op.Range(0, window.taps, 1) * window.dilation


def flat_taps(windows: Sequence[Window]) -> Value:
    """[*taps, *positions]: the index that each tap reads in the flattened image; one past its end for padding."""
    rank, place, inside = len(windows), op.Identity(0), op.Identity(True)
    for axis, window in enumerate(windows):
        taps = op.Transpose(tap_indices(window), perm=(1, 0))
        others = [i for i in range(2 * rank) if i not in (axis, rank + axis)]
        taps = op.Unsqueeze(taps, others) if others else taps
        place, inside = place * window.size + taps, inside & (taps >= 0) & (taps < window.size)
    return op.Where(inside, place, dims.product(window.size for window in windows))


def with_static_padding(x: Value, windows: list[Window], fill: np.ndarray | int = 0) -> tuple[Value, list[Window]]:
    """StableHLO takes padding as an attribute, so padding that depends on a symbolic size is applied beforehand."""
    if dims.is_static(pads := pads_of(windows)):
        return x, windows
    padded = op.Pad(x, pads, fill, list(range(2, 2 + len(windows))))
    return padded, [w._replace(size=w.size + w.low + w.high, low=0, high=0) for w in windows]
