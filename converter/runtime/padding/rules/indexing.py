"""Gathers and scatters, whose indices must meet the true end of an axis, not that of its padding."""

from collections.abc import Sequence
from functools import reduce

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.dims import Dim, Size
from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.padding.padder import Padded, Padder, as_integers, replaced, resized
from converter.runtime.padding.rules.registry import again, pads


def _with_components(p: Padder, indices: Padded, axis: int, count: int) -> Padded:
    """With the axis that holds the components of each index, which may be implicit."""
    if axis == len(indices.shape):
        return Padded(mlir.reshaped(indices.value, [*indices.bounds, 1]), (*indices.shape, 1))
    return p.conform(indices, replaced(indices.shape, axis, count))


def _component(indices: ir.Value, axis: int, position: int) -> ir.Value:
    bounds = indices.type.shape
    starts = replaced([0] * len(bounds), axis, position)
    return stablehlo.slice(indices, starts, replaced(bounds, axis, position + 1), [1] * len(bounds))


@pads("gather dynamic_gather")
def gather(p: Padder, op: ir.Operation, x: Padded, indices: Padded, *given: Padded) -> Padded:
    numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    if numbers.operand_batching_dims:
        raise UnsupportedOpError("it has batching dimensions")
    sizes: list[Size] = p.arithmetic.sizes(given[0].value) if given else list(mlir.attribute(op, "slice_sizes"))
    indexed, vector_axis = numbers.start_index_map, numbers.index_vector_dim
    for axis in numbers.collapsed_slice_dims:
        sizes[axis] = p.assume.common(sizes[axis], 1)
    for axis in indexed:
        sizes[axis] = p.assume.pinned(sizes[axis])
    p.assume.require(*(whole - part for whole, part in zip(x.shape, sizes, strict=True)))
    indices = _with_components(p, indices, vector_axis, len(indexed))
    starts = indices.value
    if x.padded_axes(indexed):
        most = [x.shape[axis] - sizes[axis] for axis in indexed]
        parts = [p.clamped(_component(starts, vector_axis, n), limit) for n, limit in enumerate(most)]
        starts = stablehlo.concatenate(parts, vector_axis)
    window = iter([size for axis, size in enumerate(sizes) if axis not in numbers.collapsed_slice_dims])
    batch = iter([size for axis, size in enumerate(indices.shape) if axis != vector_axis])
    shape = tuple(next(window if axis in numbers.offset_dims else batch) for axis in range(op.result.type.rank))
    source = resized(x.value, list(map(max, x.bounds, p.bounds(sizes))))
    return Padded(stablehlo.gather(source, starts, numbers, p.bounds(sizes)), shape)


@pads("scatter")
def scatter(p: Padder, op: ir.Operation, x: Padded, indices: Padded, updates: Padded, *others: Padded) -> list[Padded]:
    """An index in the padding is moved out of range, where StableHLO skips it."""
    numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    indexed, vector_axis = numbers.scattered_dims_to_operand_dims, numbers.index_vector_dim
    if others or numbers.input_batching_dims or not indexed:
        raise UnsupportedOpError("it has several operands or batching dimensions")
    indices = _with_components(p, indices, vector_axis, len(indexed))
    outer = [axis for axis in range(len(indices.shape)) if axis != vector_axis]
    shape = _update_shape(p, x, updates, numbers, [indices.shape[axis] for axis in outer])
    starts = as_integers(indices.value)
    if tests := [p.within(indices.bounds, axis, indices.shape[axis]) for axis in indices.padded_axes(outer)]:
        starts = stablehlo.select(reduce(stablehlo.and_, tests), starts, p.filled(max(x.bounds), indices.bounds))
    (result,) = again(p, op, [x.value, starts, p.conform(updates, shape).value], x.shape)
    for promise in ("indices_are_sorted", "unique_indices"):
        result.value.owner.attributes[promise] = ir.BoolAttr.get(False)
    return [result]


def _update_shape(
    p: Padder, x: Padded, updates: Padded, numbers: stablehlo.ScatterDimensionNumbers, outer: Sequence[Size]
) -> list[Size]:
    """A window has padding only along an axis that it covers whole, so that it lands in the tensor's own padding."""
    covered = iter([axis for axis in range(len(x.shape)) if axis not in numbers.inserted_window_dims])
    rest, shape = iter(outer), []
    for position, size in enumerate(updates.shape):
        if position not in numbers.update_window_dims:
            shape.append(next(rest))
            continue
        whole = x.shape[axis := next(covered)]
        p.assume.require(whole - size)
        if axis not in numbers.scattered_dims_to_operand_dims:
            shape.append(whole if isinstance(size, Dim) and p.assume.are_equal(whole, size) else p.assume.pinned(size))
        elif isinstance(whole, Dim) and size != 1:
            raise UnsupportedOpError("it writes windows that may pass the end of a dynamic axis")
        else:
            shape.append(p.assume.pinned(size))
    return shape
