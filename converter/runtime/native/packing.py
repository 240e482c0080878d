"""Has the weights of dense layers and convolutions packed once, at load, in the order that the product kernel reads.

The module keeps its meaning: each product reads its weights unpacked again. Where the kernel takes the product's place,
the unpacking goes with it.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.kernel.library.product import packed_shape
from converter.runtime import mlir
from converter.runtime.rewrites.convolutions import groups_of, windows_of
from converter.runtime.rewrites.transposes import transposed
from converter.runtime.stages.cutting import AT_LOAD, IN_EACH_RUN

# Multiply-adds in a run. A smaller model would have to run thousands of times to repay the compiling of a kernel.
_LEAST_WORK = 2**25
_GUESSED_SIZE = 8
# With less, a kernel's tiles are mostly empty.
_LEAST_DEPTH, _FEWEST_COLUMNS = 4, 2
_SWAPPED = (0, 2, 1, 3)
_BARRIER = "stablehlo.optimization_barrier"
_UNPACKING = {"stablehlo.transpose", "stablehlo.reshape", "stablehlo.slice", _BARRIER}


class _Layer(NamedTuple):
    order: list[int]
    """Of the weights' axes, so that the columns come last."""
    depth: int
    columns: int
    groups: int


def pack_weights(function: ir.Operation, weights: Collection[int]) -> None:
    """`weights` are the positions of the arguments that never change."""
    fixed: set[ir.Value] = {mlir.body(function).arguments[position] for position in weights}
    work: dict[ir.Operation, int] = {}
    for operation in mlir.nested_operations(function):
        if _keeps_fixed(operation, fixed):
            fixed.update(operation.results)
        elif (layer := _layer(operation)) and operation.operands[1] in fixed:
            sizes = (size or _GUESSED_SIZE for size in mlir.declared_shape(operation.result.type))
            work[operation] = layer.depth * math.prod(sizes)
    if sum(work.values()) >= _LEAST_WORK:
        for product in work:
            pack(product)


def pack(product: ir.Operation) -> None:
    """Packs and unpacks the weights of a product that the kernel can take."""
    layer = _layer(product)
    assert layer is not None
    blocks, panels, depth, lanes = packed_shape(layer.depth, layer.columns, layer.groups)
    given = [layer.depth, layer.groups, layer.columns // layer.groups]
    whole = [blocks * depth, layer.groups, panels // layer.groups * lanes]
    with ir.InsertionPoint(product), product.location:
        ordered = transposed(product.operands[1], layer.order)
        extra = [padded - own for padded, own in zip(whole, given, strict=True)]
        padding = stablehlo.PadOp(mlir.reshaped(ordered, given), mlir.scalar(0), [0] * 3, extra, [0] * 3).operation
        padding.attributes[AT_LOAD] = ir.UnitAttr.get()
        packed = stablehlo.transpose(mlir.reshaped(padding.result, [blocks, depth, panels, lanes]), _SWAPPED)
        barrier = stablehlo.OptimizationBarrierOp([packed]).operation
        padded = mlir.reshaped(stablehlo.transpose(barrier.result, _SWAPPED), whole)
        unpacked = mlir.reshaped(stablehlo.slice(padded, [0] * 3, given, [1] * 3), ordered.type.shape)
        product.operands[1] = transposed(unpacked, layer.order)
    for operation in _unpacking(product):
        operation.attributes[IN_EACH_RUN] = ir.UnitAttr.get()


def packed_weights(product: ir.Operation) -> ir.Value | None:
    """What `pack` made of the weights of this op, if anything."""
    barriers = (each for each in _unpacking(product) if each.name == _BARRIER and IN_EACH_RUN in each.attributes)
    return next((barrier.operands[0] for barrier in barriers), None)


def _unpacking(product: ir.Operation) -> list[ir.Operation]:
    """The ops that only rearrange the product's weights, going back as far as a barrier."""
    found: list[ir.Operation] = []
    value = product.operands[1]
    while (owner := mlir.producer(value, *_UNPACKING)) is not None:
        found.append(owner)
        if owner.name == _BARRIER:
            break
        value = owner.operands[0]
    return found


def _keeps_fixed(operation: ir.Operation, fixed: set[ir.Value]) -> bool:
    if len(operation.regions) or operation.name in ("stablehlo.custom_call", "stablehlo.rng"):
        return False
    return all(value in fixed for value in operation.operands)


def _layer(operation: ir.Operation) -> _Layer | None:
    if operation.name not in ("stablehlo.dot_general", "stablehlo.convolution"):
        return None
    x, weights = (value.type for value in operation.operands)
    if not weights.has_static_shape or not all(map(mlir.is_float32, (x, weights, operation.result.type))):
        return None
    order, groups = list(range(weights.rank)), groups_of(operation)
    if operation.name == "stablehlo.convolution":
        if not windows_of(operation) or weights.rank > 4:
            return None
    else:
        numbers = stablehlo.DotDimensionNumbers(operation.attributes["dot_dimension_numbers"])
        if weights.rank != 2 or numbers.lhs_batching_dimensions or "algorithm" in operation.attributes:
            return None
        if numbers.lhs_contracting_dimensions != [x.rank - 1]:
            return None
        order = order if numbers.rhs_contracting_dimensions == [0] else order[::-1]
    *depths, columns = np.take(weights.shape, order).tolist()
    layer = _Layer(order, math.prod(depths), columns, groups)
    return layer if layer.depth >= _LEAST_DEPTH and columns >= _FEWEST_COLUMNS * groups else None
