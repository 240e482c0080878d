"""The ops that IREE cannot take as they are. A rule also gets the shape of the result, and the op's other sizes."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter import dims
from converter.dims import Shape, Size
from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.rewrites.iree_dynamic.writer import Shaped, Writer, tensor_type

RULES: dict[str, Callable[..., Shaped]] = {}
Amounts = list[list[Size]]


def _rewrites(names: str) -> Callable[[Callable[..., Shaped]], Callable[..., Shaped]]:
    def register(rule: Callable[..., Shaped]) -> Callable[..., Shaped]:
        RULES.update({f"stablehlo.{name}": rule for name in names.split()})
        return rule

    return register


@_rewrites("get_dimension_size")
def _size(w: Writer, op: ir.Operation, shape: Shape, amounts: Amounts, x: Shaped) -> Shaped:
    return w.scalar(x.shape[mlir.attribute(op, "dimension").value], op.result.type.element_type)


@_rewrites("reshape dynamic_reshape")
def _reshape(w: Writer, op: ir.Operation, shape: Shape, amounts: Amounts, x: Shaped, *_: Shaped) -> Shaped:
    return w.reshaped(x, shape)


@_rewrites("broadcast_in_dim dynamic_broadcast_in_dim")
def _broadcast(w: Writer, op: ir.Operation, shape: Shape, amounts: Amounts, x: Shaped, *_: Shaped) -> Shaped:
    return w.spread(x, shape, list(mlir.attribute(op, "broadcast_dimensions")))


@_rewrites("dynamic_iota")
def _iota(w: Writer, op: ir.Operation, shape: Shape, amounts: Amounts, *_: Shaped) -> Shaped:
    return w.iota(shape, mlir.attribute(op, "iota_dimension").value, op.result.type.element_type)


@_rewrites("real_dynamic_slice")
def _slice(w: Writer, op: ir.Operation, shape: Shape, amounts: Amounts, x: Shaped, *_: Shaped) -> Shaped:
    return w.part(x, amounts[0], shape, list(map(w.sizes.assume.pinned, amounts[2])))


@_rewrites("dynamic_update_slice")
def _update(
    w: Writer, op: ir.Operation, shape: Shape, amounts: Amounts, x: Shaped, part: Shaped, *starts: Shaped
) -> Shaped:
    offsets = [w.clamped(start, whole - size) for start, whole, size in zip(starts, x.shape, part.shape, strict=True)]
    return w.window("tensor.insert_slice", [part.value, x.value], x.shape, offsets, part.shape, [1] * len(shape))


@_rewrites("concatenate")
def _concatenate(w: Writer, op: ir.Operation, shape: Shape, amounts: Amounts, *parts: Shaped) -> Shaped:
    return w.joined(parts, mlir.attribute(op, "dimension").value)


@_rewrites("pad dynamic_pad")
def _pad(w: Writer, op: ir.Operation, shape: Shape, amounts: Amounts, x: Shaped, fill: Shaped, *_: Shaped) -> Shaped:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    lows, highs, gaps = amounts or [list(mlir.attribute(op, name)) for name in names]
    if 0 in x.shape:
        return w.spread(fill, shape)
    if any(gap != 0 for gap in gaps) or not all(w.sizes.assume.holds(edge) for edge in (*lows, *highs)):
        raise UnsupportedOpError("it has no dynamic form of a pad that cuts or spreads its operand")

    def border(axis: int, size: Size) -> list[Shaped]:
        return [w.spread(fill, (*x.shape[:axis], size, *x.shape[axis + 1 :]))] if w.sizes.assume.holds(size - 1) else []

    for axis, (low, high) in enumerate(zip(lows, highs, strict=True)):
        x = w.joined([*border(axis, low), x, *border(axis, high)], axis)
    return x


@_rewrites("dot_general")
def _product(w: Writer, op: ir.Operation, shape: Shape, amounts: Amounts, x: Shaped, y: Shaped) -> Shaped:
    numbers = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])

    def collapsed(factor: Shaped, batch: list[int], summed: list[int], *, is_left: bool) -> Shaped:
        free = [axis for axis in range(len(factor.shape)) if axis not in batch + summed]
        groups = ([batch] if batch else []) + ([free, summed] if is_left else [summed, free])
        order = [axis for group in groups for axis in group]
        turned = Shaped(stablehlo.transpose(factor.value, order), tuple(factor.shape[axis] for axis in order))
        return w.reshaped(turned, [dims.product(factor.shape[axis] for axis in group) for group in groups])

    x = collapsed(x, numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions, is_left=True)
    y = collapsed(y, numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions, is_left=False)
    batch, flat = list(range(len(x.shape) - 2)), (*x.shape[:-1], y.shape[-1])
    if x.shape[-1] == 1:
        # IREE would make these products of a dynamic reshape, which it then cannot compile.
        kind = op.result.type.element_type
        factors = [Shaped(stablehlo.convert(tensor_type(each.shape, kind), each.value), each.shape) for each in (x, y)]
        return Shaped(stablehlo.multiply(*(w.spread(each, flat, range(len(flat))).value for each in factors)), flat)
    plain = stablehlo.DotDimensionNumbers.get(batch, batch, [len(batch) + 1], [len(batch)])
    return Shaped(stablehlo.dot_general(tensor_type(flat, op.result.type.element_type), x.value, y.value, plain), flat)


@_rewrites("gather dynamic_gather")
def _gather(
    w: Writer, op: ir.Operation, shape: Shape, amounts: Amounts, x: Shaped, indices: Shaped, *_: Shaped
) -> Shaped:
    """One element at a time, from the flattened operand, since a slice of dynamic size cannot be gathered."""
    numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    slice_sizes = amounts[0] if amounts else list(mlir.attribute(op, "slice_sizes"))
    wide, vector_axis = ir.IntegerType.get_signless(64), numbers.index_vector_dim
    if mlir.dtype_of(indices.value.type) == np.uint64:
        raise UnsupportedOpError("it has no dynamic form of a gather with indices of uint64")
    batch = (*indices.shape[:vector_axis], *indices.shape[vector_axis + 1 :])
    indices = Shaped(stablehlo.convert(tensor_type(indices.shape, wide), indices.value), indices.shape)

    def full(size: Size, like: Shape) -> ir.Value:
        return w.spread(w.scalar(size), like).value

    terms = []
    for position, axis in enumerate(numbers.start_index_map):
        component = indices
        if indices.shape[vector_axis : vector_axis + 1] not in ((), (1,)):
            starts = [position if at == vector_axis else 0 for at in range(len(indices.shape))]
            component = w.part(indices, starts, (*batch[:vector_axis], 1, *batch[vector_axis:]), [1] * len(starts))
        start = stablehlo.minimum(w.reshaped(component, batch).value, full(x.shape[axis] - slice_sizes[axis], batch))
        outer = [at for at in range(len(shape)) if at not in numbers.offset_dims]
        terms.append((w.spread(Shaped(stablehlo.maximum(start, full(0, batch)), batch), shape, outer), axis))
    window = [axis for axis in range(len(x.shape)) if axis not in numbers.collapsed_slice_dims]
    terms += [(w.iota(shape, at, wide), axis) for at, axis in zip(numbers.offset_dims, window, strict=True)]
    offsets = (stablehlo.multiply(term.value, full(dims.product(x.shape[axis + 1 :]), shape)) for term, axis in terms)
    single = stablehlo.GatherDimensionNumbers.get([], [0], [], [], [0], len(shape))
    flat = w.reshaped(x, [dims.product(x.shape)]).value
    return Shaped(stablehlo.gather(flat, reduce(stablehlo.add, offsets), single, [1]), shape)
