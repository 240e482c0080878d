"""Elementwise ops. Operands broadcast as in NumPy; a number or a `Dim` takes the element type of the Op beside it."""

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from converter import dims
from converter.dims import Dim
from converter.hlir.builder import emit, reject
from converter.hlir.op import Op
from converter.hlir.shapes import broadcast_to, full
from converter.hlir.sizes import compare, constant
from converter.hlir.types import Type, bit_width, element_type, kind_of

BOOL = np.dtype(bool)

_INTEGERS = ("int", "uint")
_BITS = ("bool", *_INTEGERS)
_FLOATS = ("float",)
_INEXACT = ("float", "complex")
_NUMBERS = (*_INTEGERS, *_INEXACT)
_ORDERED = (*_BITS, *_FLOATS)


def same_type(name: str, operands: Sequence[Any], kinds: Sequence[str] = (*_BITS, *_INEXACT)) -> list[Op]:
    """The operands as Ops of one element type, which must be of one of these kinds."""
    ops = [constant(operand) if isinstance(operand, np.ndarray) else operand for operand in operands]
    first = next((op for op in ops if isinstance(op, Op)), None)
    dtype = (constant(ops[0]) if first is None else first).dtype
    kind = kind_of(dtype)
    if kind not in kinds:
        reject(name, operands, f"it takes {' or '.join(kinds)} elements")
    for port, op in enumerate(ops):
        if not isinstance(op, Op):
            if kind in _BITS and not _fits(op, dtype):
                reject(name, operands, f"{op!r} is no {dtype}; convert the other operand first")
            ops[port] = constant(op, dtype)
        elif op.dtype != dtype:
            reject(name, operands, "the element types differ; convert one")
        elif op.type.quantization:
            reject(name, operands, "quantised operands must be dequantized first")
    return ops


def _fits(number: Any, dtype: np.dtype) -> bool:
    low, high = (0, 1) if dtype == BOOL else (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)
    return isinstance(number, Dim) or all(low <= n <= high and n == int(n) for n in np.ravel(number).tolist())


def _broadcast(name: str, ops: Sequence[Op]) -> Sequence[Op]:
    if all(op.shape == ops[0].shape for op in ops):
        return ops
    try:
        shape = dims.broadcast_shapes(*(op.shape for op in ops))
    except ValueError as error:
        reject(name, ops, str(error))
    return [broadcast_to(op, shape) for op in ops]


def _unary(name: str, kinds: Sequence[str], result: Callable[[np.dtype], Any] | None = None) -> Callable[[Op], Op]:
    def apply(x: Op) -> Op:
        (x,) = same_type(name, [x], kinds)
        return emit(name, [x], x.type if result is None else Type(x.shape, np.dtype(result(x.dtype))))

    return apply


def _binary(name: str, kinds: Sequence[str]) -> Callable[[Any, Any], Op]:
    def apply(x: Any, y: Any) -> Op:
        ops = _broadcast(name, same_type(name, (x, y), kinds))
        return emit(name, ops, ops[0].type)

    return apply


def _compare(name: str, direction: str, kinds: Sequence[str] = _ORDERED) -> Callable[[Any, Any], Op]:
    def apply(x: Any, y: Any) -> Op:
        return compare(direction, *_broadcast(name, same_type(name, (x, y), kinds)))

    return apply


def _real_type(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


abs = _unary("abs", ("int", *_INEXACT), _real_type)
negate, sign = _unary("negate", _NUMBERS), _unary("sign", ("int", *_INEXACT))
not_, popcount = _unary("not", _BITS), _unary("popcnt", _INTEGERS)
exp, expm1 = _unary("exponential", _INEXACT), _unary("exponential_minus_one", _INEXACT)
log, log1p = _unary("log", _INEXACT), _unary("log_plus_one", _INEXACT)
sqrt, rsqrt = _unary("sqrt", _INEXACT), _unary("rsqrt", _INEXACT)
sin, cos, tan = _unary("sine", _INEXACT), _unary("cosine", _INEXACT), _unary("tan", _INEXACT)
tanh, logistic = _unary("tanh", _INEXACT), _unary("logistic", _INEXACT)
floor, ceil = _unary("floor", _FLOATS), _unary("ceil", _FLOATS)
round_even, round_away = _unary("round_nearest_even", _FLOATS), _unary("round_nearest_afz", _FLOATS)
is_finite = _unary("is_finite", _FLOATS, lambda _: BOOL)
real, imag = _unary("real", _INEXACT, _real_type), _unary("imag", _INEXACT, _real_type)
asin, acos, atan = _unary("chlo.asin", _FLOATS), _unary("chlo.acos", _FLOATS), _unary("chlo.atan", _FLOATS)
asinh, acosh, atanh = _unary("chlo.asinh", _FLOATS), _unary("chlo.acosh", _FLOATS), _unary("chlo.atanh", _FLOATS)
sinh, cosh = _unary("chlo.sinh", _FLOATS), _unary("chlo.cosh", _FLOATS)
erf, erfc, erf_inv = _unary("chlo.erf", _FLOATS), _unary("chlo.erfc", _FLOATS), _unary("chlo.erf_inv", _FLOATS)
lgamma, digamma = _unary("chlo.lgamma", _FLOATS), _unary("chlo.digamma", _FLOATS)

add, subtract = _binary("add", _NUMBERS), _binary("subtract", _NUMBERS)
multiply, divide = _binary("multiply", _NUMBERS), _binary("divide", _NUMBERS)
remainder, power = _binary("remainder", (*_INTEGERS, *_FLOATS)), _binary("power", _NUMBERS)
maximum, minimum, atan2 = _binary("maximum", _ORDERED), _binary("minimum", _ORDERED), _binary("atan2", _FLOATS)
and_, or_, xor = _binary("and", _BITS), _binary("or", _BITS), _binary("xor", _BITS)
shift_left = _binary("shift_left", _INTEGERS)

equal, not_equal = _compare("equal", "EQ", (*_BITS, *_INEXACT)), _compare("not_equal", "NE", (*_BITS, *_INEXACT))
less, less_equal = _compare("less", "LT"), _compare("less_equal", "LE")
greater, greater_equal = _compare("greater", "GT"), _compare("greater_equal", "GE")


def shift_right(x: Op, y: Any) -> Op:
    """Keeps the sign of a signed integer."""
    return _binary("shift_right_arithmetic" if kind_of(x.dtype) == "int" else "shift_right_logical", _INTEGERS)(x, y)


def modulo(x: Any, y: Any) -> Op:
    """The remainder with the sign of the divisor, where `remainder` has that of the dividend."""
    x, y = same_type("modulo", (x, y))
    rest = remainder(x, y)
    return select(not_equal(rest, 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def floor_divide(x: Any, y: Any) -> Op:
    x, y = same_type("floor_divide", (x, y))
    if kind_of(x.dtype) == "float":
        return floor(x / y)
    rest, quotient = remainder(x, y), x / y
    return select(not_equal(rest, 0) & ((rest < 0) ^ (y < 0)), quotient - 1, quotient)


def complex(real: Op, imaginary: Any) -> Op:
    ops = _broadcast("complex", same_type("complex", (real, imaginary), _FLOATS))
    if real.dtype.itemsize < 4:
        reject("complex", ops, "it takes float32 or float64")
    return emit("complex", ops, Type(ops[0].shape, np.result_type(real.dtype, np.complex64)))


def select(condition: Op, if_true: Any, if_false: Any) -> Op:
    operands = [*same_type("select", [condition], ("bool",)), *same_type("select", (if_true, if_false))]
    ops = _broadcast("select", operands)
    return emit("select", ops, ops[1].type)


def clamp(x: Op, low: Any, high: Any) -> Op:
    """`minimum(maximum(x, low), high)`."""
    return minimum(maximum(x, low), high)


def convert(x: Op, dtype: Any) -> Op:
    """Converts each element. Floats become integers by truncation. A quantised tensor gives its stored integers."""
    type_ = Type(x.shape, element_type(dtype))
    if type_.dtype == x.dtype:
        return x._retyped(type_) if x.type.quantization else x
    if "string" in (kind_of(x.dtype), kind_of(type_.dtype)):
        reject("convert", [x, type_], "it takes numbers")
    return emit("convert", [x], type_)


def bitcast(x: Op, dtype: Any) -> Op:
    """Reads the same bits as another type. A narrower one adds a last axis, and a wider one consumes it."""
    dtype = element_type(dtype)
    before, after = bit_width(x.dtype), bit_width(dtype)
    if after != before and x.type.is_dynamic:
        reject("bitcast", [x], "a change of width needs a static shape")
    if after > before and x.shape[-1:] != (after // before,):
        reject("bitcast", [x], f"to make {dtype}, the last axis must have size {after // before}")
    shape = x.shape if before == after else x.shape[:-1] if after > before else (*x.shape, before // after)
    return x if dtype == x.dtype else emit("bitcast_convert", [x], Type(shape, dtype))


def barrier(x: Op) -> Op:
    """`x`, hidden from the compiler's algebraic rewrites."""
    return emit("optimization_barrier", [x], x.type)


def quantize(x: Op, storage: Any, scale: float, zero_point: int = 0) -> Op:
    """Rounds half to even, and saturates."""
    type_ = Type.quantized(x.shape, storage, scale, zero_point)
    limits = ml_dtypes.iinfo(type_.dtype)
    wide = convert(
        round_even(x / barrier(full(x.shape, scale, x.dtype))), np.float64 if limits.bits > 16 else np.float32
    )
    return convert(clamp(wide + zero_point, limits.min, limits.max), type_.dtype)._retyped(type_)


def dequantize(x: Op, dtype: Any = np.float32) -> Op:
    if (quantization := x.type.quantization) is None:
        reject("dequantize", [x], "it takes a quantised tensor")
    wide = convert(x, np.float64 if bit_width(x.dtype) > 16 else np.promote_types(dtype, np.float32))
    return convert((wide - quantization.zero_point) * quantization.scale, dtype)
