"""Ops that combine the elements along an axis. The padding is first made neutral."""

from collections.abc import Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter import dims
from converter.dims import Size
from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.native import marking
from converter.runtime.padding.padder import Padded, Padder, replaced
from converter.runtime.padding.rules.registry import again, pads
from converter.runtime.rewrites.convolutions import axis_orders, filter_order
from converter.windows import Window


@pads("reduce")
def reduce(p: Padder, op: ir.Operation, *operands: Padded) -> list[Padded]:
    """StableHLO lets a reduction take in its initial value any number of times."""
    axes, count = list(mlir.attribute(op, "dimensions")), len(op.results)
    xs, initials = p.alike(operands[:count]), operands[count:]
    shape = [size for axis, size in enumerate(xs[0].shape) if axis not in axes]
    return again(p, op, [p.masked(x, axes, initial.value) for x, initial in zip(xs, initials, strict=True)], shape)


@pads("dot_general")
def product(p: Padder, op: ir.Operation, x: Padded, y: Padded) -> list[Padded]:
    numbers = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    left = numbers.lhs_batching_dimensions + numbers.lhs_contracting_dimensions
    right = numbers.rhs_batching_dimensions + numbers.rhs_contracting_dimensions
    shared = [p.assume.common(x.shape[a], y.shape[b]) for a, b in zip(left, right, strict=True)]
    shape = shared[: len(numbers.lhs_batching_dimensions)]
    factors = []
    # Both are masked, since 0 times NaN is not 0.
    for factor, axes in ((x, left), (y, right)):
        sizes = dict(enumerate(factor.shape)) | dict(zip(axes, shared, strict=True))
        factors.append(p.masked(p.conform(factor, list(sizes.values())), axes[len(numbers.lhs_batching_dimensions) :]))
        shape += [size for axis, size in sizes.items() if axis not in axes]
    (result,) = again(p, op, factors, shape)
    marking.note_padding(result.value.owner.operation, [p.places(result)])
    return [result]


@pads("convolution")
def convolution(p: Padder, op: ir.Operation, x: Padded, weights: Padded) -> list[Padded]:
    (read, written), (*taps, channels, features) = axis_orders(op), filter_order(op)
    if mlir.attribute(op, "batch_group_count").value != 1:
        raise UnsupportedOpError("it groups the batch")
    weights = p.conform(weights, list(map(p.assume.pinned, weights.shape)))
    groups = mlir.attribute(op, "feature_group_count").value
    x = p.conform(x, replaced(x.shape, read[-1], weights.bounds[channels] * groups))
    settings = _settings(op, "window_strides rhs_dilation lhs_dilation", len(taps))
    widths = [weights.bounds[axis] for axis in taps]
    counts, bounds, edges = _slide(p, x, read[1:-1], widths, settings)
    # Winograd's and Fourier's methods, which a GPU may choose, spread a NaN beyond the windows that hold it.
    edges += [axis for axis, width in zip(read[1:-1], widths, strict=True) if width > 1 and axis not in edges]

    def in_order(batch: Any, spatial: Sequence[Any]) -> list[Any]:
        sizes = dict(zip(written, [batch, *spatial, weights.bounds[features]], strict=True))
        return [sizes[axis] for axis in sorted(sizes)]

    shape, natural = in_order(x.shape[read[0]], counts), in_order(x.bounds[read[0]], bounds)
    return again(p, op, [p.masked(x, edges), weights.value], shape, natural)


@pads("reduce_window")
def pooling(p: Padder, op: ir.Operation, *operands: Padded) -> list[Padded]:
    count, window = len(op.results), list(mlir.attribute(op, "window_dimensions"))
    settings = _settings(op, "window_strides window_dilations base_dilations", len(window))
    xs, initials = p.alike(operands[:count]), operands[count:]
    shape, bounds, edges = _slide(p, xs[0], range(len(window)), window, settings)
    masked = [p.masked(x, edges, initial.value) for x, initial in zip(xs, initials, strict=True)]
    return again(p, op, masked, shape, bounds)


def _settings(op: ir.Operation, names: str, count: int) -> list[list[Any]]:
    """The strides, the dilations of the window and of the input, and the padding."""
    given = [mlir.setting(op, name, [1] * count) for name in names.split()]
    return [*given, mlir.setting(op, "padding", [(0, 0)] * count)]


def _slide(
    p: Padder, x: Padded, axes: Sequence[int], taps: Sequence[int], settings: Sequence[Sequence[Any]]
) -> tuple[list[Size], list[Any], list[int]]:
    """The true and the padded count of windows along each axis, and the axes on which a window passes the true end."""
    counts, bounds, edges = [], [], []
    for axis, width, stride, dilation, spacing, (low, high) in zip(axes, taps, *settings, strict=True):
        sizes = (size + dims.maximum(size - 1, 0) * (spacing - 1) for size in (x.shape[axis], x.bounds[axis]))
        count, bound = (Window(size, width, stride, dilation, low, high).positions for size in sizes)
        counts.append(count if p.assume.holds(count) else 0)
        bounds.append(dims.maximum(bound, 0))
        if high > 0:
            edges.append(axis)
    return counts, bounds, edges


@pads("sort")
def sort(p: Padder, op: ir.Operation, *operands: Padded) -> list[Padded]:
    """One more tensor says what is a true element, and the comparison puts those first."""
    xs = p.alike(operands)
    axis, shape = mlir.attribute(op, "dimension").value % len(xs[0].shape), xs[0].shape
    values = [*(x.value for x in xs), p.within(xs[0].bounds, axis, shape[axis])]
    copy = stablehlo.SortOp([x.type for x in values], values, dimension=axis, is_stable=True).operation
    mlir.body(op).append_to(copy.regions[0])
    block = mlir.body(copy)
    end = mlir.terminator(block)
    (precedes,) = end.operands
    first, second = (block.add_argument(precedes.type, op.location) for _ in range(2))
    with ir.InsertionPoint(end):
        end.operands[0] = stablehlo.select(stablehlo.and_(first, second), precedes, mlir.compare(first, "GT", second))
    return [Padded(result, shape) for result in list(copy.results)[:-1]]
