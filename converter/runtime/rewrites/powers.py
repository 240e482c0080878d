"""IREE computes x ** y as exp(y * log(x)), which is NaN for a negative base and for 0 ** 0."""

import math

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir


def spell_out_powers(module: ir.Module) -> None:
    """Leaves only powers of magnitudes."""
    for operation in mlir.nested_operations(module.operation):
        if operation.name == "stablehlo.power" and isinstance(operation.result.type.element_type, ir.FloatType):
            with ir.InsertionPoint(operation), operation.location:
                operation.result.replace_all_uses_with(_power(operation.operands[0], operation.operands[1]))
            operation.erase()


def _power(x: ir.Value, y: ir.Value) -> ir.Value:
    zero, half, one, nan, lowest = (_filled_like(x, number) for number in (0, 0.5, 1, math.nan, -math.inf))
    size, halved = stablehlo.abs(x), stablehlo.multiply(y, half)
    is_one = stablehlo.or_(mlir.compare(y, "EQ", zero), mlir.compare(size, "EQ", one))
    power = stablehlo.select(is_one, one, stablehlo.power(size, y))
    is_whole, is_even = (mlir.compare(stablehlo.floor(each), "EQ", each) for each in (y, halved))
    of_fraction = stablehlo.select(mlir.compare(x, "EQ", lowest), power, nan)
    of_negative = stablehlo.select(is_whole, stablehlo.select(is_even, power, stablehlo.negate(power)), of_fraction)
    return stablehlo.select(mlir.compare(x, "LT", zero), of_negative, power)


def _filled_like(x: ir.Value, number: float) -> ir.Value:
    kind = x.type if x.type.has_static_shape else ir.RankedTensorType.get([], x.type.element_type)
    constant = stablehlo.constant(ir.DenseElementsAttr.get_splat(kind, ir.FloatAttr.get(kind.element_type, number)))
    if x.type.has_static_shape:
        return constant
    sizes = [mlir.reshaped(stablehlo.get_dimension_size(x, axis), [1]) for axis in range(x.type.rank)]
    return stablehlo.dynamic_broadcast_in_dim(x.type, constant, stablehlo.concatenate(sizes, 0), [])
