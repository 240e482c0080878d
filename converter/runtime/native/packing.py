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

from converter.runtime import mlir
from converter.runtime.native.packed_levels import pack_levels
from converter.runtime.native.panels import FLOAT_BITS, behind_barrier, from_panels, mark_unpacking, to_panels
from converter.runtime.rewrites.convolutions import groups_of, windows_of
from converter.runtime.rewrites.dequantising import Dequantised, moved_dequantised
from converter.runtime.rewrites.transposes import transposed

# Multiply-adds in a run. A smaller model would have to run thousands of times to repay the compiling of a kernel.
_LEAST_WORK = 2**25
_GUESSED_SIZE = 8
# With less, a kernel's tiles are mostly empty.
_LEAST_DEPTH, _FEWEST_COLUMNS = 4, 2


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
    with ir.InsertionPoint(product), product.location:
        ordered = transposed(product.operands[1], layer.order)
        quantised = moved_dequantised(ordered) if mlir.is_float32(ordered.type) else Dequantised(ordered, None, None)
        unpacked = quantised and pack_levels(quantised, layer.groups)
        if unpacked is None:
            matrix = mlir.reshaped(ordered, [layer.depth, layer.columns])
            (panels,) = behind_barrier([to_panels(matrix, layer.groups)], FLOAT_BITS)
            unpacked = mlir.reshaped(from_panels(panels, layer.groups, layer.depth, layer.columns), ordered.type.shape)
        product.operands[1] = transposed(unpacked, layer.order)
    mark_unpacking(product.operands[1])


def _keeps_fixed(operation: ir.Operation, fixed: set[ir.Value]) -> bool:
    if len(operation.regions) or operation.name in ("stablehlo.custom_call", "stablehlo.rng"):
        return False
    return all(value in fixed for value in operation.operands)


def _layer(operation: ir.Operation) -> _Layer | None:
    if operation.name not in ("stablehlo.dot_general", "stablehlo.convolution"):
        return None
    x, weights = (value.type for value in operation.operands)
    types = [str(each.element_type) for each in (x, weights, operation.result.type)]
    of_integers = types == ["i8", "i8", "i32"] and operation.name == "stablehlo.dot_general"
    if not weights.has_static_shape or not (of_integers or types == ["f32"] * 3):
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
