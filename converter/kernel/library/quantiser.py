"""Dynamic quantisation: one pass for the range of a tensor, and one to round it."""

from collections.abc import Callable
from typing import Any

from converter import kernel as k
from converter.kernel import Memref, Number

_SHARES = 8
_WIDTHS = range(64, 2**14)


@k.register_kernel("dynamic_quantize", types=[k.f32, k.u8], padded=True)
def dynamic_quantize(levels: Memref, scale: Memref, zero: Memref, x: Memref) -> Any:
    if x.rank not in (2, 3) or (x.type.shape[-1] or 0) not in _WIDTHS:
        return NotImplemented
    x, levels = (k.broadcast(each, [1, *each.shape]) if each.rank == 2 else each for each in (x, levels))
    (_, length, width), lanes = x.shape, 2 * k.vector_unit().lanes
    rows = x.shape[0] * length

    def each_row(share: Number, body: Callable[..., Any], carried: Any = None) -> Any:
        first, stop = (rows * each // _SHARES for each in (share, share + 1))
        return k.for_(first, stop, lambda row, *rest: body(row // length, row % length, *rest), carried)

    def widen(outer: Number, inner: Number, *range_: Number) -> Any:
        def step(at: Number, low: Number, high: Number) -> tuple[Number, ...]:
            values = k.load_tile(x[outer], inner, at, (1, lanes), clip=width % lanes != 0)
            return k.minimum(values, low), k.maximum(values, high)

        return k.for_(0, width, step, range_, step=lanes)

    # The range always includes 0. It passes over a NaN, as onnxruntime's does.
    ends = k.alloca(k.f32, [2, _SHARES])
    for share in k.parallel(_SHARES):
        found = each_row(share, widen, (k.tile((1, lanes), 0.0),) * 2)
        for at, kind in enumerate(("min", "max")):
            ends[at, share] = k.reduce(kind, found[at])
    low, high = (k.reduce(kind, k.load_tile(ends, at, 0, (1, _SHARES))) for at, kind in enumerate(("min", "max")))
    scale[()] = step = k.select(low == high, 1.0, (high - low) / 255)
    offset = k.round_even(k.minimum(255.0, k.maximum(0.0, -low / step)))
    zero[()] = k.cast(offset, k.u8)

    def quantise(outer: Number, inner: Number) -> None:
        for at, count in k.tiled(width, lanes):
            values = k.load_tile(x[outer], inner, at, (1, count))
            k.store_tile(k.cast(k.round_even(values / step) + offset, k.u8), levels[outer], inner, at)

    for share in k.parallel(_SHARES):
        each_row(share, quantise)
    return None
