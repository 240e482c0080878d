"""What sliding windows read, in ONNX ops."""

from collections.abc import Sequence

from converter import dims
from converter.graph import Value, op
from converter.windows import Window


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
