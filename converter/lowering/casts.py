"""Conversions between element types."""

from typing import Any

import ml_dtypes
import numpy as np

from converter import hlir
from converter.errors import InvalidProgramError
from converter.graph.schemas import numpy_type, onnx_type
from converter.hlir import Op, kind_of, select
from converter.lowering.exactness import exactly_divided
from converter.lowering.registry import lowers, widened

_MANTISSA_BITS = 23
_HALF = 1 << _MANTISSA_BITS - 1


@lowers("CastLike")
def cast_like(x: Op, like: Op, **attrs: Any) -> Op:
    return cast(x, to=onnx_type(like.dtype), **attrs)


@lowers("BitCast")
def bit_cast(x: Op, *, to: int) -> Op:
    dtype = numpy_type(to)
    if kind_of(dtype) == "bool":
        return hlir.not_equal(hlir.bitcast(x, np.uint8), 0)
    return hlir.bitcast(x.astype(np.uint8) if kind_of(x.dtype) == "bool" else x, dtype)


@lowers("Cast")
def cast(x: Op, *, to: int, saturate: int = 1, round_mode: str = "up") -> Op:
    dtype = numpy_type(to)
    source, target = kind_of(x.dtype), kind_of(dtype)
    if dtype == x.dtype:
        return x
    if target == "bool":
        return hlir.not_equal(widened(x), 0)
    if source == "float" and target in ("int", "uint"):
        # Out of range, other runtimes keep the low bits of a small integer where XLA would saturate.
        return widened(exactly_divided(x)).astype(np.int32 if dtype.itemsize < 4 else dtype).astype(dtype)
    if target != "float" or dtype.itemsize > 1:
        return x.astype(dtype)
    x = x if x.dtype == np.float64 else x.astype(np.float32)
    if dtype == ml_dtypes.float8_e8m0fnu:
        return _power_of_two(x.astype(np.float32), bool(saturate), round_mode)
    largest = float(ml_dtypes.finfo(dtype).max)
    return (hlir.clamp(x, -largest, largest) if saturate else x).astype(dtype)


def _power_of_two(x: Op, saturate: bool, round_mode: str) -> Op:
    """float8_e8m0 has the exponent field of float32 and nothing else. Its least value is a subnormal float32."""
    bits = hlir.bitcast(x, np.int32) & 0x7FFFFFFF
    exponent, mantissa = bits >> _MANTISSA_BITS, bits & 2 * _HALF - 1
    thresholds = {"up": (_HALF + 1, 1), "nearest": (_HALF + _HALF // 2, _HALF), "down": (2 * _HALF, 2 * _HALF)}
    if round_mode not in thresholds:
        raise InvalidProgramError(f"round_mode must be 'up', 'down' or 'nearest', not {round_mode!r}")
    if_subnormal, if_normal = thresholds[round_mode]
    rounds_up = select(hlir.equal(exponent, 0), mantissa >= if_subnormal, mantissa >= if_normal)
    code = hlir.minimum(exponent + rounds_up.astype(np.int32), 254 if saturate else 255)
    is_nan = hlir.not_equal(x, x) if saturate else hlir.not_equal(x, x) | (bits < _HALF)
    return hlir.bitcast(select(is_nan, 255, code).astype(np.uint8), ml_dtypes.float8_e8m0fnu)
