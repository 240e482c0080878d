"""Sliding windows: their padding, pooling, and running sums."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from converter.errors import UnsupportedOpError
from converter.export.tflite.arithmetic import COMBINERS, multiply
from converter.export.tflite.graph import FLOAT32, Tensor, constant, emit, integers
from converter.export.tflite.moves import pad, part_of_axis, picked, replaced, transpose
from converter.runtime.rewrites.transposes import inverse
from converter.windows import Window

SAME, VALID = 0, 1


def padded_for_windows(
    x: Tensor, fill: Tensor, spans: Sequence[int], strides: Sequence[int], padding: Sequence[Sequence[int]]
) -> tuple[Tensor, int, list[int]]:
    """The operand and the `Padding` for a kernel, and the sizes of its result. `x` has its channels last."""
    axes = list(zip(x.shape[1:-1], spans, strides, padding, strict=True))
    sizes = [(size + sum(amounts) - span) // stride + 1 for size, span, stride, amounts in axes]
    is_same = all(
        count == -(-size // stride) and low == max((count - 1) * stride + span - size, 0) // 2
        for count, (size, span, stride, (low, _)) in zip(sizes, axes, strict=True)
    )
    if is_same and any(map(any, padding)):
        return x, SAME, sizes
    low, high = zip(*padding, strict=True)
    # XNNPACK merges the padding into a kernel that follows it directly.
    return pad(x, fill, [0, *low, 0], [0, *high, 0], sinks=False), VALID, sizes


def reduce_window(x: Tensor, initial: Tensor, combiner: str, **given: Any) -> Tensor:
    if set(given.get("base_dilations", [1])) != {1}:
        raise UnsupportedOpError("LiteRT has no windows over a dilated tensor")
    strides, dilations = (given.get(name, [1] * x.rank) for name in ("window_strides", "window_dilations"))
    settings = x.shape, given["window_dimensions"], strides, dilations, given.get("padding", [(0, 0)] * x.rank)
    windows: list[Any] = [Window(*rest, *amounts) for *rest, amounts in zip(*settings, strict=True)]
    sliding = [axis for axis, w in enumerate(windows) if w != Window(w.size, 1, 1, 1, 0, 0)]
    if len(sliding) == 1 and combiner == "add":
        (axis,), size = sliding, x.shape[sliding[0]]
        if windows[axis] == Window(size, size, 1, 1, size - 1, 0):
            return emit("CUMSUM", [x, integers(axis)], x.shape)
    is_pooling = x.rank == 4 and x.dtype == FLOAT32 and combiner in ("add", "maximum") and set(dilations) == {1}
    is_pooling &= all(0 <= min(w.low, w.high) <= max(w.low, w.high) < w.taps for w in windows)
    for order in [(0, 2, 3, 1), (0, 1, 2, 3)] if is_pooling else ():
        if {*sliding} <= {*order[1:3]} and math.prod(w.taps for w in windows) > 1:
            pooled = _pooled(transpose(x, order), initial, combiner, picked(windows, order[1:3]))
            return transpose(pooled, inverse(order))
    for axis in sliding:
        x = _slid(x, initial, COMBINERS[combiner], axis, windows[axis])
    return x


def _pooled(x: Tensor, initial: Tensor, combiner: str, windows: Sequence[Any]) -> Tensor:
    taps, strides, padding = zip(*((w.taps, w.stride, (w.low, w.high)) for w in windows), strict=True)
    if combiner == "add":
        # The kernel would leave its own padding out of the mean.
        low, high = zip(*padding, strict=True)
        x, padding = pad(x, initial, [0, *low, 0], [0, *high, 0]), ((0, 0), (0, 0))
    elif x.made_by("RELU", "RELU6"):
        # Zeros change no maximum here, and are the padding that accelerators have.
        initial = constant(0, FLOAT32)
    x, mode, sizes = padded_for_windows(x, initial, taps, strides, padding)
    options = dict(zip(("filterHeight", "filterWidth", "strideH", "strideW"), (*taps, *strides), strict=True))
    code = "AVERAGE_POOL_2D" if combiner == "add" else "MAX_POOL_2D"
    y = emit(code, [x], [x.shape[0], *sizes, x.shape[-1]], padding=mode, **options)
    return multiply(y, math.prod(taps)) if combiner == "add" else y


def _slid(x: Tensor, initial: Tensor, combine: Callable[[Tensor, Tensor], Tensor], axis: int, w: Any) -> Tensor:
    """Each round doubles the taps that an element covers, and the bits of their number say which rounds count."""
    zeros = [0] * x.rank
    x = pad(x, initial, replaced(zeros, axis, w.low), replaced(zeros, axis, w.high))
    total, start = None, 0
    for bit in range(w.taps.bit_length()):
        reach, length = w.dilation << bit, x.shape[axis]
        if w.taps >> bit & 1:
            term = part_of_axis(x, axis, start, start + (w.positions - 1) * w.stride + 1, w.stride)
            total, start = combine(total, term) if total else term, start + reach
        if w.taps >> bit + 1:
            x = combine(part_of_axis(x, axis, 0, length - reach), part_of_axis(x, axis, reach, length))
    assert total is not None
    return total
