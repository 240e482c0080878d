"""Elementwise ops on float32, int32, int64 and bool. Operands broadcast, and a Python number is a constant."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from converter.errors import UnsupportedOpError
from converter.export.tflite.graph import BOOL, FLOAT32, INT32, INT64, Tensor, constant, emit
from converter.export.tflite.moves import MOST_AXES, broadcast, in_one_layout, reshape, transpose

_MOST_FOLDED_BYTES = 1 << 20
_HUGE = 2.0**64
"""XNNPACK, which runs LiteRT's float ops on a CPU, gets the root and the logarithm of the largest floats wrong."""
_AXES_BEYOND_XNNPACK = 7
_SATURATED = 128.0
"""A power of two, beyond which the logistic function is 0 or 1 in float32."""


def elementwise(
    code: str, fold: Callable[..., Any] | None, *operands: Any, dtype: Any = None, **options: Any
) -> Tensor:
    """`fold` computes the same on arrays. Numbers and the result take the type of the last tensor."""
    last = next(x for x in reversed(operands) if isinstance(x, Tensor))
    rank = max(x.rank for x in operands if isinstance(x, Tensor))
    given = [x if isinstance(x, Tensor) else constant(x, last.dtype) for x in operands]
    xs = [reshape(x, [1] * (rank - x.rank) + [*x.shape]) for x in given]
    shape, dtype = np.broadcast_shapes(*(x.shape for x in xs)), np.dtype(dtype or last.dtype)
    if fold and all(x.read for x in xs) and math.prod(shape) * dtype.itemsize <= _MOST_FOLDED_BYTES:
        with np.errstate(all="ignore"):
            return constant(np.asarray(fold(*(x.read() for x in xs if x.read))).astype(dtype))
    if rank > MOST_AXES and len({x.shape for x in xs}) > 1:
        return reshape(elementwise(code, None, *_with_fewer_axes(xs, shape), dtype=dtype, **options), shape)
    xs, order = in_one_layout(xs)
    return transpose(emit(code, xs, np.broadcast_shapes(*(x.shape for x in xs)), dtype, **options), order)


def _with_fewer_axes(xs: Sequence[Tensor], shape: Sequence[int]) -> list[Tensor]:
    """Joins neighbouring axes that broadcast alike."""
    axes = (axis for axis, size in enumerate(shape) if size != 1)
    runs = [list(run) for _, run in groupby(axes, lambda axis: [x.shape[axis] == 1 for x in xs])]
    if len(runs) > MOST_AXES:
        return [reshape(broadcast(x, shape), [math.prod(shape)]) for x in xs]
    return [reshape(x, [math.prod(x.shape[axis] for axis in run) for run in runs]) for x in xs]


add, subtract = partial(elementwise, "ADD", np.add), partial(elementwise, "SUB", np.subtract)
multiply, negate = partial(elementwise, "MUL", np.multiply), partial(elementwise, "NEG", np.negative)
floor, tanh = partial(elementwise, "FLOOR", np.floor), partial(elementwise, "TANH", np.tanh)
round_even = partial(elementwise, "ROUND", np.rint)
_COMPARISONS = {
    "EQ": ("EQUAL", np.equal),
    "NE": ("NOT_EQUAL", np.not_equal),
    "LT": ("LESS", np.less),
    "LE": ("LESS_EQUAL", np.less_equal),
    "GT": ("GREATER", np.greater),
    "GE": ("GREATER_EQUAL", np.greater_equal),
}


def compare(x: Tensor, direction: str, y: Any) -> Tensor:
    if x.dtype == BOOL:
        x, y = cast(x, INT32), cast(y, INT32)
    return elementwise(*_COMPARISONS[direction], x, y, dtype=BOOL)


def is_nan(x: Tensor) -> Tensor:
    return compare(x, "NE", x)


def select(condition: Tensor, x: Any, y: Any) -> Tensor:
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x = constant(x, FLOAT32)
    return elementwise("SELECT_V2", np.where, condition, x, y)


def cast(x: Tensor, dtype: np.dtype) -> Tensor:
    """As C++ does it: integers wrap, and a float must fit."""
    return x if x.dtype == dtype else elementwise("CAST", np.asarray, x, dtype=dtype)


def saturated(x: Tensor, dtype: np.dtype) -> Tensor:
    """A float as an int32 or an int64, as XLA converts it."""
    limits = np.iinfo(dtype)
    fits = compare(absolute(x), "LT", -float(limits.min))
    beyond = select(compare(x, "LT", 0), constant(limits.min, dtype), limits.max)
    return select(and_(not_(fits), not_(is_nan(x))), beyond, cast(select(fits, x, 0), dtype))


def _logical(code: str, fold: Callable[..., Any], *operands: Tensor) -> Tensor:
    if operands[0].dtype != BOOL:
        raise UnsupportedOpError("LiteRT has it only for bool")
    return elementwise(code, fold, *operands)


and_, or_ = partial(_logical, "LOGICAL_AND", np.logical_and), partial(_logical, "LOGICAL_OR", np.logical_or)


def not_(x: Tensor) -> Tensor:
    return _logical("LOGICAL_NOT", np.logical_not, x) if x.dtype == BOOL else subtract(-1, x)


def xor(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == INT64:
        raise UnsupportedOpError("LiteRT lacks it for 64 bits")
    return compare(x, "NE", y) if x.dtype == BOOL else elementwise("BITWISE_XOR", np.bitwise_xor, x, y)


def absolute(x: Tensor) -> Tensor:
    return elementwise("ABS", np.abs, x) if x.dtype == FLOAT32 else maximum(x, negate(x))


def sign(x: Tensor) -> Tensor:
    return select(compare(x, "GT", 0), 1, select(compare(x, "LT", 0), -1, x))


def _extreme(code: str, fold: Callable[..., Any], x: Tensor, y: Any) -> Tensor:
    y = y if isinstance(y, Tensor) else constant(y, x.dtype)
    x, y = (y, x) if x.read else (x, y)
    if x.dtype != FLOAT32:
        return elementwise(code, fold, x, y)
    if y.size == 1 and y.rank <= x.rank and not x.read:
        if code == "MAXIMUM" and y.number == 0:
            return elementwise("RELU", None, x)
        (rectified,), order = in_one_layout([x])
        if code == "MINIMUM" and y.number == 6 and (relu := rectified.made_by("RELU")):
            return transpose(emit("RELU6", relu.inputs, rectified.shape), order)
    # Which operand the kernel gives for a NaN depends on the processor.
    result = elementwise(code, fold, x, y)
    for operand in (operand for operand in (x, y) if not operand.read or np.isnan(operand.read()).any()):
        result = select(is_nan(operand), operand, result)
    return result


def maximum(x: Tensor, y: Any) -> Tensor:
    return or_(x, y) if x.dtype == BOOL else _extreme("MAXIMUM", np.maximum, x, y)


def minimum(x: Tensor, y: Any) -> Tensor:
    return and_(x, y) if x.dtype == BOOL else _extreme("MINIMUM", np.minimum, x, y)


def clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    return minimum(maximum(x, low), high)


def remainder(x: Tensor, y: Tensor) -> Tensor:
    """With the sign of the dividend. LiteRT's has that of the divisor, which is the same for magnitudes."""
    if x.dtype == FLOAT32:
        rest = elementwise("FLOOR_MOD", np.mod, absolute(x), absolute(y))
        return select(compare(x, "LT", 0), negate(rest), rest)
    # The least integer has no magnitude, but each has a negative. By -1, the kernel's division would overflow.
    negatives = [minimum(each, negate(each)) for each in (x, y)]
    rest = elementwise("FLOOR_MOD", np.mod, select(compare(negatives[1], "EQ", -1), 0, negatives[0]), negatives[1])
    return select(compare(x, "LT", 0), rest, negate(rest))


def _mean(x: Any, y: Any) -> Tensor | None:
    """The quotient, if `x` is a sum and `y` the number of its terms."""
    if not isinstance(x, Tensor) or not isinstance(y, Tensor) or y.rank > x.rank:
        return None
    total = (op.inputs[0] if (op := x.made_by("RESHAPE")) else x) or x
    if not (op := total.made_by("SUM")) or not (terms := op.inputs[0]) or y.number != terms.size // total.size:
        return None
    return reshape(emit("MEAN", op.inputs, total.shape, **op.options), x.shape)


def divide(x: Any, y: Any) -> Tensor:
    if (x if isinstance(x, Tensor) else y).dtype == FLOAT32:
        return _mean(x, y) or elementwise("DIV", np.divide, x, y)
    # LiteRT has no division of int64. Each estimate in float32 gives 20 more bits of the quotient, and being a little
    # short, cannot overflow. The last one is exact, as the remainder is taken off first.
    dtype, x, y = x.dtype, cast(x, INT64), cast(y, INT64)
    rest, divisor, quotient = subtract(x, remainder(x, y)), cast(y, FLOAT32), constant(0, INT64)
    for _ in range(4 if dtype == INT64 else 2):
        step = cast(round_even(multiply(divide(cast(rest, FLOAT32), divisor), 1 - 2**-21)), INT64)
        quotient, rest = add(quotient, step), subtract(rest, multiply(step, y))
    return cast(quotient, dtype)


def power(x: Tensor, y: Tensor) -> Tensor:
    # For a whole exponent, the kernel gives the largest float in place of an infinity.
    if (number := y.number) is not None and 2 <= number < _HUGE and number % 1 == 0:
        result = x
        for bit in f"{int(number):b}"[1:]:
            square = multiply(result, result)
            result = multiply(square, x) if bit == "1" else square
        return result
    if x.dtype != FLOAT32:
        raise UnsupportedOpError("LiteRT lacks it for integers")
    return elementwise("POW", np.power, x, y)


def exp(x: Tensor) -> Tensor:
    """The kernel gives 0 for NaN."""
    return select(is_nan(x), x, elementwise("EXP", np.exp, x))


def logistic(x: Tensor) -> Tensor:
    """The kernel gives NaN from 1e27 on. Unlike MINIMUM, this clamp keeps a NaN, and it stays within XNNPACK."""
    within = elementwise("RELU_N1_TO_1", None, multiply(x, 1 / _SATURATED))
    return elementwise("LOGISTIC", None, multiply(within, _SATURATED))


def log(x: Tensor) -> Tensor:
    is_huge = compare(x, "GT", _HUGE)
    scaled = elementwise("LOG", np.log, multiply(x, select(is_huge, 1 / _HUGE, 1)))
    return select(compare(x, "LT", math.inf), add(scaled, select(is_huge, math.log(_HUGE), 0)), x)


def sqrt(x: Tensor) -> Tensor:
    factor = select(compare(x, "GT", _HUGE), 0.5, 1)
    return divide(elementwise("SQRT", np.sqrt, multiply(multiply(x, factor), factor)), factor)


def _periodic(code: str, fold: Callable[..., Any], x: Tensor) -> Tensor:
    """XNNPACK's sine of a large number is in the thousands. With this many axes, LiteRT's own kernel takes the op."""
    return reshape(elementwise(code, fold, reshape(x, [1] * (_AXES_BEYOND_XNNPACK - 1) + [x.size])), x.shape)


sin, cos = partial(_periodic, "SIN", np.sin), partial(_periodic, "COS", np.cos)


def log1p(x: Tensor) -> Tensor:
    """The quotient makes up for what the sum has rounded away."""
    total = add(x, 1)
    corrected = select(compare(total, "EQ", 1), x, multiply(log(total), divide(x, subtract(total, 1))))
    return select(compare(absolute(x), "LT", 0.5), corrected, log(total))


def expm1(x: Tensor) -> Tensor:
    near_zero = multiply(tanh(multiply(x, 0.5)), add(exp(x), 1))
    return select(compare(absolute(x), "LT", 0.5), near_zero, subtract(exp(x), 1))


def _round_away(x: Tensor) -> Tensor:
    whole = floor(size := absolute(x))
    return multiply(sign(x), select(compare(subtract(size, whole), "GE", 0.5), add(whole, 1), whole))


COMBINERS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": add,
    "multiply": multiply,
    "maximum": maximum,
    "minimum": minimum,
    "and": and_,
    "or": or_,
}
EXACT: dict[str, Callable[..., Tensor]] = {
    **{name: COMBINERS[name] for name in ("maximum", "minimum", "and", "or")},
    "select": select,
    "clamp": lambda low, x, high: clamp(x, low, high),
    "compare": lambda x, y, *, comparison_direction, **_: compare(x, comparison_direction, y),
    "xor": xor,
    "sign": sign,
    "floor": floor,
    "ceil": partial(elementwise, "CEIL", np.ceil),
    "round_nearest_even": round_even,
    "round_nearest_afz": _round_away,
    "is_finite": lambda x: compare(absolute(x), "LT", math.inf),
}
"""StableHLO's ops whose results fit the type of their operands."""
ROUNDED: dict[str, Callable[..., Tensor]] = {
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "divide": divide,
    "remainder": remainder,
    "power": power,
    "negate": negate,
    "abs": absolute,
    "not": not_,
    "sqrt": sqrt,
    "rsqrt": lambda x: divide(1, sqrt(x)),
    "exponential": exp,
    "exponential_minus_one": expm1,
    "log": log,
    "log_plus_one": log1p,
    "sine": sin,
    "cosine": cos,
    "tan": lambda x: divide(sin(x), cos(x)),
    "tanh": tanh,
    "logistic": logistic,
    "atan2": lambda y, x: elementwise(
        "ATAN2", np.arctan2, *(broadcast(a, np.broadcast_shapes(y.shape, x.shape)) for a in (y, x))
    ),
}
"""Those whose results must be rounded, or wrapped, to a narrower type."""
