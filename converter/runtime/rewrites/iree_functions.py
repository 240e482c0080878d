"""The functions that IREE gets wrong in a part of their range, by means of the part where it gets them right."""

import math
from collections.abc import Callable
from functools import partial

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir

_DIGIT_BITS = 12
_TURNS_PER_RADIAN = (0x28B, 0xE60, 0xDB9, 0x391, 0x054, 0xA7F, 0x09D, 0x5F4, 0x7D4, 0xD37, 0x703, 0x6D8, 0xA56)
"""The digits of 1 / 2π, as far as they show in the fraction of its product with the largest float32."""


def spell_out_functions(module: ir.Module) -> None:
    spellings: dict[str, Callable[..., ir.Value]] = {"stablehlo.power": _power, "stablehlo.atan2": _atan2}
    for name in ("sine", "cosine", "tan"):
        spellings[f"stablehlo.{name}"] = partial(_periodic, getattr(stablehlo, name))
    for operation in mlir.nested_operations(module.operation):
        if (spelling := spellings.get(operation.name)) and isinstance(operation.result.type.element_type, ir.FloatType):
            with ir.InsertionPoint(operation), operation.location:
                operation.result.replace_all_uses_with(spelling(*operation.operands))
            operation.erase()


def _power(x: ir.Value, y: ir.Value) -> ir.Value:
    """IREE computes exp(y * log(x)), which is NaN for a negative base and for 0 ** 0."""
    zero, half, one, nan, lowest = (_filled_like(x, number) for number in (0, 0.5, 1, math.nan, -math.inf))
    size, halved = stablehlo.abs(x), stablehlo.multiply(y, half)
    is_one = stablehlo.or_(mlir.compare(y, "EQ", zero), mlir.compare(size, "EQ", one))
    power = stablehlo.select(is_one, one, stablehlo.power(size, y))
    is_whole, is_even = (mlir.compare(stablehlo.floor(each), "EQ", each) for each in (y, halved))
    is_end = stablehlo.or_(mlir.compare(x, "EQ", lowest), mlir.compare(x, "EQ", zero))
    of_fraction = stablehlo.select(is_end, power, nan)
    of_negative = stablehlo.select(is_whole, stablehlo.select(is_even, power, stablehlo.negate(power)), of_fraction)
    return stablehlo.select(_is_negative(x), of_negative, power)


def _is_negative(x: ir.Value) -> ir.Value:
    """Also for -0."""
    return mlir.compare(stablehlo.add(x, stablehlo.divide(_filled_like(x, 1), x)), "LT", _filled_like(x, 0))


def _atan2(y: ir.Value, x: ir.Value) -> ir.Value:
    """IREE takes the arc tangent of a quotient, which is NaN for two zeros or two infinities, and has no sign at 0."""
    one = _filled_like(x, 1)
    rise, run = stablehlo.abs(y), stablehlo.abs(x)
    are_equal = mlir.compare(rise, "EQ", run)
    angle = stablehlo.atan2(
        stablehlo.select(are_equal, stablehlo.sign(rise), rise), stablehlo.select(are_equal, one, run)
    )

    angle = stablehlo.select(_is_negative(x), stablehlo.subtract(_filled_like(x, math.pi), angle), angle)
    return stablehlo.select(_is_negative(y), stablehlo.negate(angle), angle)


def _periodic(function: Callable[[ir.Value], ir.Value], x: ir.Value) -> ir.Value:
    """IREE takes off a rounded multiple of π: its sine is off by 3e-4 at 10,000, and infinite at 1e20.

    So whole turns go first. Factors of 12 bits have exact products, and those have exact fractions.
    """
    if x.type.element_type.width > 32:
        return function(x)
    wide = stablehlo.convert(ir.RankedTensorType.get(x.type.shape, ir.F32Type.get()), x)

    def times(value: ir.Value, number: float) -> ir.Value:
        return stablehlo.multiply(value, _filled_like(wide, number))

    def fraction(value: ir.Value) -> ir.Value:
        return stablehlo.subtract(value, stablehlo.round_nearest_even(value))

    bits = stablehlo.bitcast_convert(ir.RankedTensorType.get(x.type.shape, ir.IntegerType.get_signless(32)), wide)
    upper = stablehlo.bitcast_convert(wide.type, stablehlo.and_(bits, _filled_like(bits, -(1 << _DIGIT_BITS))))
    turns = _filled_like(wide, 0)
    for half in (upper, stablehlo.subtract(wide, upper)):
        shifted: ir.Value = half
        for digit in _TURNS_PER_RADIAN:
            # The last digits would be too small for a float, so the other factor is shifted.
            shifted = times(shifted, 2.0**-_DIGIT_BITS)
            turns = fraction(stablehlo.add(turns, fraction(times(shifted, digit))))
    is_small = mlir.compare(stablehlo.abs(wide), "LT", _filled_like(wide, math.tau))
    return stablehlo.convert(x.type, function(stablehlo.select(is_small, wide, times(turns, math.tau))))


def _filled_like(x: ir.Value, number: float) -> ir.Value:
    if x.type.has_static_shape:
        return mlir.filled(x, number)
    sizes = [mlir.reshaped(stablehlo.get_dimension_size(x, axis), [1]) for axis in range(x.type.rank)]
    return stablehlo.dynamic_broadcast_in_dim(x.type, mlir.filled(x, number, []), stablehlo.concatenate(sizes, 0), [])
