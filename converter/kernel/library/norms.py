"""Layer norm and RMS norm over the last axis, one row at a time, so that their passes read from the cache."""

import math
from collections.abc import Callable
from typing import Any

from converter import kernel as k
from converter.kernel import Memref, Number

# Below these sizes, compiling a kernel for each shape is not repaid. Above them, the probe needs too much memory.
_ELEMENTS = range(2**16, 2**23)
_WIDTHS = range(128, 2**14)


@k.register_kernel("layer_norm", padded=True)
def layer_norm(
    result: Memref,
    x: Memref,
    scale: Memref | None = None,
    bias: Memref | None = None,
    *,
    axes: tuple[int, ...],
    epsilon: float,
) -> Any:
    if None not in x.type.shape and math.prod(x.shape) not in _ELEMENTS:
        return NotImplemented
    return _each_row(result, x, [scale, bias], axes, epsilon, centres=True)


@k.register_kernel("rms_norm", padded=True)
def rms_norm(
    result: Memref,
    x: Memref,
    scale: Memref | None = None,
    bias: Memref | None = None,
    *,
    axes: tuple[int, ...],
    epsilon: float,
) -> Any:
    """XLA's own code is as fast, except that it cannot skip padding, and takes four calls for a single token."""
    if None not in x.type.shape and math.prod(x.shape[:-1]) > 1:
        return NotImplemented
    return _each_row(result, x, [scale, bias], axes, epsilon, centres=False)


def _each_row(
    result: Memref, x: Memref, weights: list[Memref | None], axes: tuple[int, ...], epsilon: float, *, centres: bool
) -> Any:
    if x.rank < 2 or axes != (x.rank - 1,) or (x.type.shape[-1] or 0) not in _WIDTHS:
        return NotImplemented
    if any(each is not None and each.type.shape != x.type.shape[-1:] for each in weights):
        return NotImplemented
    if None not in x.type.shape:
        x, result = (k.fuse(each, 0, each.rank - 2) for each in (x, result))
    for row in k.parallel(*x.shape[:-1]):
        _normalise(result[row], x[row], *weights, epsilon=epsilon, centres=centres)
    return None


def _normalise(result: Memref, x: Memref, *weights: Memref | None, epsilon: float, centres: bool) -> None:
    (width,), lanes, (scale, bias) = x.shape, 4 * k.vector_unit().lanes, weights
    whole = width - width % lanes

    def part(vector: Memref, start: Any, count: int) -> Number:
        return k.load_tile(k.broadcast(vector, [1, width]), 0, start, (1, count))

    def mean(term: Callable[[Number], Number]) -> Number:
        zeros = k.tile((1, lanes), 0.0)
        total = k.reduce("sum", k.for_(0, whole, lambda at, sums: sums + term(part(x, at, lanes)), zeros, step=lanes))
        return (total + k.reduce("sum", term(part(x, whole, width - whole))) if whole < width else total) / width

    # Relative to the first element, so that a large common offset costs no digits and a constant row gives exactly 0.
    first = x[0] if centres else 0.0
    offset = mean(lambda values: values - first) if centres else 0.0
    variance = mean(lambda values: (centred := values - first - offset) * centred)
    factor = 1 / k.sqrt(variance + epsilon)
    for start, count in k.tiled(width, lanes):
        normal = (part(x, start, count) - first - offset) * factor
        if scale is not None:
            normal = normal * part(scale, start, count)
        if bias is not None:
            normal = normal + part(bias, start, count)
        k.store_tile(normal, k.broadcast(result, [1, width]), 0, start)
