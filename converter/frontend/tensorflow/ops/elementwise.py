"""Arithmetic, comparisons and activations."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import ml_dtypes
import numpy as np

from converter.dims import Size
from converter.errors import UnsupportedOpError
from converter.frontend.tensorflow.moves import full, unsqueeze
from converter.frontend.tensorflow.operands import cast, choose, dtype_of, like, rank_of, static
from converter.frontend.tensorflow.registry import imports
from converter.graph import Value, constant, is_float, op
from converter.graph.builder import active_builder

_SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor Log Neg Reciprocal Relu Selu
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh Add Sub Div Pow Less Greater BitwiseAnd BitwiseOr
    BitwiseXor"""
_RENAMED = {
    "AddV2": "Add",
    "GreaterEqual": "GreaterOrEqual",
    "Inv": "Reciprocal",
    "Invert": "BitwiseNot",
    "IsInf": "IsInf",
    "IsNan": "IsNaN",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
}


@imports("Log1p")
def log1p(x: Value) -> Value:
    # Near zero, 1 + x loses the digits of x, and four terms of the series are exact to rounding.
    near_zero = op.Abs(x) < float(ml_dtypes.finfo(dtype_of(x)).eps) ** 0.25
    return op.Where(near_zero, x * (1 - x * (0.5 - x * (1 / 3 - x * 0.25))), op.Log(1 + x))


@imports("Expm1")
def expm1(x: Value) -> Value:
    # Equal to exp(x) - 1, without its cancellation near zero.
    return op.Tanh(x * 0.5) * (op.Exp(x) + 1)


# onnxruntime has these ops in no float64 form.
_FOR_DOUBLES: dict[str, Callable[[Value], Value]] = {
    "Elu": lambda x: op.Where(x > 0, x, expm1(x)),
    "Selu": lambda x: op.Where(x > 0, x, expm1(x) * 1.6732632423543772) * 1.0507009873554805,
    "Softplus": lambda x: op.Max(x, 0) + log1p(op.Exp(-op.Abs(x))),
    "Softsign": lambda x: x / (op.Abs(x) + 1),
    "Tan": lambda x: op.Sin(x) / op.Cos(x),
}


def _direct(op_type: str, *inputs: Value) -> Value:
    is_spelled_out = op_type in _FOR_DOUBLES and inputs[0].dtype == np.float64
    return (_FOR_DOUBLES[op_type] if is_spelled_out else getattr(op, op_type))(*inputs)


for _name, _op_type in ({name: name for name in _SAME_NAME.split()} | _RENAMED).items():
    imports(_name)(partial(_direct, _op_type))


@imports("Cast")
def convert(x: Value, *, DstT: np.dtype, Truncate: bool = False) -> Value:
    if Truncate and is_float(x.dtype) and is_float(DstT):
        raise UnsupportedOpError("a cast that truncates the mantissa is not supported")
    return cast(x, DstT)


@imports("AddN")
def add_n(*terms: Value) -> Value:
    return reduce(operator.add, terms)


@imports("AccumulateNV2")
def accumulate(*terms: Value, shape: object) -> Value:
    return add_n(*terms)


@imports("BiasAdd", "BiasAddV1")
def bias_add(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return x + (unsqueeze(bias, *range(1, rank_of(x) - 1)) if data_format == "NCHW" else bias)


@imports("Square")
def square(x: Value) -> Value:
    return x * x


@imports("SquaredDifference")
def squared_difference(x: Value, y: Value) -> Value:
    return square(x - y)


@imports("Rsqrt")
def rsqrt(x: Value) -> Value:
    return op.Reciprocal(op.Sqrt(x))


@imports("Atan2")
def atan2(y: Value, x: Value) -> Value:
    def has_sign_bit(z: Value) -> Value:
        return (z < 0) | (1 / z < 0)

    both_infinite = op.IsInf(x) & op.IsInf(y)
    slope = op.Where(both_infinite, op.Sign(y) * op.Sign(x), y / x)
    angle = op.Atan(op.Where(op.Equal(y, 0) & op.Equal(x, 0), y, slope))
    half_turn = op.Where(has_sign_bit(y), like(x, -math.pi), like(x, math.pi))
    return op.Where(has_sign_bit(x), angle + half_turn, angle)


@imports("Round", "Rint")
def round_half_to_even(x: Value) -> Value:
    return op.Round(x) if is_float(x.dtype) else x


@imports("Mod", "TruncateMod")
def truncated_remainder(x: Value, y: Value) -> Value:
    return op.Mod(x, y, fmod=1)


@imports("FloorMod")
def floored_remainder(x: Value, y: Value) -> Value:
    if not is_float(x.dtype):
        return _on_sizes(operator.mod, x, y) or op.Mod(x, y)
    rest = truncated_remainder(x, y)
    return op.Where(~op.Equal(rest, 0) & op.Xor(rest < 0, y < 0), rest + y, rest)


@imports("FloorDiv")
def floor_div(x: Value, y: Value) -> Value:
    if is_float(x.dtype):
        return op.Floor(x / y)
    return _on_sizes(operator.floordiv, x, y) or (x - op.Mod(x, y)) / y


def _on_sizes(function: Callable[[Size, Size], Size], x: Value, y: Value) -> Value | None:
    """Symbolic sizes divide as TensorFlow does, whatever their sign, so the result stays symbolic."""
    if x.sizes is None or y.constant is None or not np.all(y.constant > 0):
        return None
    return active_builder.get().sizes(np.frompyfunc(function, 2, 1)(x.sizes, y.constant.astype(object)), x.dtype)


@imports("TruncateDiv")
def truncate_div(x: Value, y: Value) -> Value:
    quotient = x / y
    return op.Where(quotient < 0, op.Ceil(quotient), op.Floor(quotient)) if is_float(x.dtype) else quotient


def _zero_where_zero(tested: Value, result: Value) -> Value:
    return op.Where(op.Equal(tested, 0), like(result, 0), result)


@imports("DivNoNan")
def div_no_nan(x: Value, y: Value) -> Value:
    return _zero_where_zero(y, x / y)


@imports("MulNoNan")
def mul_no_nan(x: Value, y: Value) -> Value:
    return _zero_where_zero(y, x * y)


@imports("Xdivy")
def xdivy(x: Value, y: Value) -> Value:
    return _zero_where_zero(x, x / y)


@imports("Xlogy")
def xlogy(x: Value, y: Value) -> Value:
    return _zero_where_zero(x, x * op.Log(y))


@imports("Xlog1py")
def xlog1py(x: Value, y: Value) -> Value:
    return _zero_where_zero(x, x * log1p(y))


def _power_of_two(x: Value, exponent: Value) -> Value:
    """TensorFlow clamps the amount of a shift to the width of the type."""
    bits = dtype_of(x).itemsize * 8
    powers = (np.uint64(1) << np.arange(bits, dtype=np.uint64)).astype(dtype_of(x))
    return op.Gather(powers, op.Clip(cast(exponent, np.int64), 0, bits - 1))


@imports("LeftShift")
def left_shift(x: Value, y: Value) -> Value:
    return x * _power_of_two(x, y)


@imports("RightShift")
def right_shift(x: Value, y: Value) -> Value:
    power = _power_of_two(x, y)
    if dtype_of(x).kind == "u":
        return x / power
    # The highest power wraps to a negative number; shifting that far leaves only the sign.
    return op.Where(power < 0, -cast(x < 0, x.dtype), floor_div(x, op.Max(power, 1)))


@imports("Equal")
def equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    if not incompatible_shape_error:
        sizes = zip(static(x.shape, "shape")[::-1], static(y.shape, "shape")[::-1], strict=False)
        if any(a != b and 1 not in (a, b) for a, b in sizes):
            return constant(False)
    return op.Equal(x, y)


@imports("NotEqual")
def not_equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    return ~equal(x, y, incompatible_shape_error=incompatible_shape_error)


@imports("ApproximateEqual")
def approximate_equal(x: Value, y: Value, *, tolerance: float = 1e-5) -> Value:
    return op.Abs(x - y) < tolerance


@imports("IsFinite")
def is_finite(x: Value) -> Value:
    return op.Abs(x) < math.inf


@imports("Select")
def select(condition: Value, x: Value, y: Value) -> Value:
    """A vector of conditions chooses whole rows."""
    return choose(unsqueeze(condition, *range(1, rank_of(x))) if rank_of(condition) == 1 else condition, x, y)


imports("SelectV2")(choose)


@imports("ClipByValue")
def clip(x: Value, low: Value, high: Value) -> Value:
    return op.Max(op.Min(x, high), low)


@imports("Relu6")
def relu6(x: Value) -> Value:
    return op.Clip(x, 0, 6)


@imports("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.2) -> Value:
    return op.LeakyRelu(x, alpha=alpha)


@imports("ZerosLike")
def zeros_like(x: Value) -> Value:
    return full(x.known_shape, like(x, 0))


@imports("OnesLike")
def ones_like(x: Value) -> Value:
    return full(x.known_shape, like(x, 1))
