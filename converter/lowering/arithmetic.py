"""Elementwise arithmetic, comparisons and logic."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from converter import hlir
from converter.hlir import Op, kind_of
from converter.lowering.exactness import exactly_divided, in_order
from converter.lowering.registry import lowers

_UNARY: dict[str, Callable[[Op], Op]] = {
    "Neg": hlir.negate,
    "Reciprocal": lambda x: 1 / x,
    "Not": hlir.not_,
    "BitwiseNot": hlir.not_,
    "Identity": lambda x: x,
    "IsNaN": lambda x: hlir.not_equal(x, x),
}
_ROUNDINGS = {"Floor": hlir.floor, "Ceil": hlir.ceil, "Round": hlir.round_even}
_TRANSCENDENTAL = (
    *("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Erf"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
)
_BINARY = {
    "Add": in_order(hlir.add),
    "Sub": in_order(hlir.subtract),
    "Mul": in_order(hlir.multiply),
    "Div": in_order(hlir.divide),
    "Equal": hlir.equal,
    "Less": hlir.less,
    "LessOrEqual": hlir.less_equal,
    "Greater": hlir.greater,
    "GreaterOrEqual": hlir.greater_equal,
    **dict.fromkeys(("And", "BitwiseAnd"), hlir.and_),
    **dict.fromkeys(("Or", "BitwiseOr"), hlir.or_),
    **dict.fromkeys(("Xor", "BitwiseXor"), hlir.xor),
}


def floating(x: Op) -> Op:
    """Integers as float64, for the ops that ONNX allows on them and that have no integer form."""
    return x if kind_of(x.dtype) == "float" else x.astype(np.float64)


def _after(prepare: Callable[[Op], Op], function: Callable[[Op], Op]) -> Callable[[Op], Op]:
    return lambda x: function(prepare(x))


for _name, _function in (_UNARY | _BINARY).items():
    lowers(_name)(_function)
for _name, _function in _ROUNDINGS.items():
    lowers(_name, widen=True)(_after(exactly_divided, _function))
for _name in _TRANSCENDENTAL:
    lowers(_name, widen=True)(_after(floating, getattr(hlir, _name.lower())))


@lowers("Abs")
def abs_(x: Op) -> Op:
    return x if kind_of(x.dtype) == "uint" else abs(x)


@lowers("Sign")
def sign(x: Op) -> Op:
    return hlir.minimum(x, 1) if kind_of(x.dtype) == "uint" else hlir.sign(x)


@lowers("IsInf", widen=True)
def is_inf(x: Op, *, detect_negative: int = 1, detect_positive: int = 1) -> Op:
    wanted = [bound for bound, flag in ((-np.inf, detect_negative), (np.inf, detect_positive)) if flag]
    return reduce(hlir.or_, [hlir.equal(x, bound) for bound in wanted] or [hlir.full(x.shape, False)])


@lowers("Pow", widen=True)
def power(x: Op, exponent: Op) -> Op:
    if exponent.type.size == 1 and exponent.rank <= x.rank and (known := exponent.elements) in ([2], [3]):
        return x * x if known == [2] else x * x * x
    # XLA's integer power looks at only the lowest six bits of the exponent.
    if kind_of(x.dtype) != "float" and kind_of(exponent.dtype) != "float":
        exponent = exponent.astype(np.int64)
        short = hlir.select(exponent > 63, 62 + (exponent & 1), exponent)
        return x.astype(np.int64) ** short
    x = floating(x)
    return x ** exponent.astype(x.dtype)


@lowers("Mod", widen=True)
def mod(x: Op, y: Op, *, fmod: int = 0) -> Op:
    if fmod:
        return hlir.remainder(x, y)
    rest = x % y
    return hlir.select(hlir.equal(rest, 0), hlir.sign(y) * 0, rest) if kind_of(x.dtype) == "float" else rest


@lowers("BitShift")
def bit_shift(x: Op, amount: Op, *, direction: str) -> Op:
    return x << amount if direction == "LEFT" else x >> amount


lowers("Max")(lambda *xs: reduce(hlir.maximum, xs))
lowers("Min")(lambda *xs: reduce(hlir.minimum, xs))
lowers("Where")(hlir.select)


@lowers("Sum", widen=True)
def sum_(*xs: Op) -> Op:
    return reduce(hlir.add, xs)


@lowers("Mean", widen=True)
def mean(*xs: Op) -> Op:
    return sum_(*xs) / len(xs)


@lowers("Clip")
def clip(x: Op, low: Op | None = None, high: Op | None = None) -> Op:
    x = x if low is None else hlir.maximum(x, low.reshape(()))
    return x if high is None else hlir.minimum(x, high.reshape(()))
