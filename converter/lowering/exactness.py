"""Holds back those of XLA's algebraic rewrites that would change a result by more than a rounding error."""

from collections.abc import Callable

import ml_dtypes

from converter import hlir
from converter.hlir import Op, kind_of

_AFFINE = {f"stablehlo.{name}": getattr(hlir, name) for name in ("add", "subtract", "multiply", "minimum", "maximum")}
_SUMS = ("stablehlo.add", "stablehlo.subtract")
_PRODUCTS = ("stablehlo.multiply", "stablehlo.divide")


def exactly_divided(x: Op, depth: int = 3) -> Op:
    """`x` again, for an op that rounds it to an integer, with the last few divisions that led to it made exact.

    XLA divides by a scalar by multiplying with its reciprocal, which can make the floor of 21 / 7 come out as 2.
    """
    if x.is_argument or kind_of(x.dtype) != "float":
        return x
    if x.name == "stablehlo.divide":
        return hlir.assume_shape(x.operands[0] / hlir.barrier(x.operands[1]), x.shape)
    if depth and x.name in _AFFINE:
        operands = [exactly_divided(operand, depth - 1) for operand in x.operands]
        return x if operands == list(x.operands) else hlir.assume_shape(_AFFINE[x.name](*operands), x.shape)
    return x


def in_order(operation: Callable[[Op, Op], Op]) -> Callable[[Op, Op], Op]:
    """The arithmetic op, with a barrier between it and an earlier one where merging their constants does harm.

    XLA makes `x * (a * b)` of `(x * a) * b`, and likewise for sums. With a mask's `a = -3.4e38` the merged constant
    overflows and `x = 0` gives NaN; `(x + 2**23) - 2**23` no longer rounds.
    """
    family = _SUMS if operation in (hlir.add, hlir.subtract) else _PRODUCTS

    def is_extreme(number: float, like: Op) -> bool:
        limits = ml_dtypes.finfo(like.dtype)
        if family is _SUMS:
            return abs(number) >= float(limits.eps) ** -0.5
        return number != 0 and not float(limits.tiny) ** 0.5 < abs(number) < float(limits.max) ** 0.5

    def guarded(x: Op, other: Op) -> Op:
        if x.is_argument or x.name not in family or kind_of(x.dtype) != "float" or not (later := _numbers(other)):
            return x
        earlier = [number for operand in x.operands for number in _numbers(operand)]
        return hlir.barrier(x) if earlier and any(is_extreme(number, x) for number in earlier + later) else x

    return lambda x, y: operation(guarded(x, y), guarded(y, x))


def _numbers(x: Op) -> list[float]:
    """The elements of a constant that is written into the module, broadcast or not. Empty for anything else."""
    while x.operands and x.name.endswith("broadcast_in_dim"):
        x = x.operands[0]
    return (x.elements or []) if x.is_constant and not x.is_argument else []
