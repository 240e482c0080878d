"""exp, tanh and erf of float32 without calls or branches, so that they stay in vectors. Each is within 3 ulp.

The polynomials interpolate at Chebyshev points.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from converter.kernel.codegen.emitter import I32, Emitter, filled, like

_LN2_HIGH = 355 / 512
"""So short that its product with any exponent is exact."""
_ROUNDER = 1.5 * 2**23
"""Adding it rounds to an integer, and leaves that in the low bits."""
_TANH_SPLIT, _ERF_SPLIT, _ERF_SATURATES = 0.75, 1.0, 4.0


def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> tuple[float, ...]:
    series = Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return tuple(map(float, series.convert(kind=Polynomial).coef))


_TWICE_EXP = 2.0, *_fit(lambda x: 2 * math.expm1(x) / x, -0.35, 0.35, 5)
_TANH_OVER_X = _fit(lambda square: math.tanh(square**0.5) / square**0.5, 0, _TANH_SPLIT**2, 6)
_ERF_OVER_X = _fit(lambda square: math.erf(square**0.5) / square**0.5, 0, _ERF_SPLIT**2, 6)
_LOG_ERFC = _fit(lambda beyond: math.log(math.erfc(beyond + _ERF_SPLIT)), 0, _ERF_SATURATES - _ERF_SPLIT, 9)


def exp(e: Emitter, x: Any) -> Any:
    """2ⁿ exp(r) with x = n ln 2 + r. Results below 2e-38 are 0.

    It is computed as 2ⁿ⁻¹ times 2 exp(r), since the greatest results have n = 128. The limits on x give the exponent
    fields of 0 and of infinity.
    """
    x = _at_most(e, e.select(e.fcmp_ordered(">", filled(x, -87.4), x), filled(x, -87.4), x), 89.5)
    shifted = _fma(e, x, 1 / math.log(2), _ROUNDER + 126)
    n = e.fsub(shifted, filled(x, _ROUNDER + 126))
    r = _fma(e, n, _LN2_HIGH - math.log(2), _fma(e, n, -_LN2_HIGH, x))
    bits = e.bitcast(shifted, like(x, I32))
    power = e.bitcast(e.shl(bits, filled(bits, 23)), x.type)
    return e.fmul(_polynomial(e, r, _TWICE_EXP), power)


def tanh(e: Emitter, x: Any) -> Any:
    size = e.intrinsic("fabs", x)
    far = e.fsub(filled(x, 1), e.fdiv(filled(x, 2), e.fadd(exp(e, e.fadd(size, size)), filled(x, 1))))
    return _odd(e, x, _TANH_OVER_X, _TANH_SPLIT, far)


def erf(e: Emitter, x: Any) -> Any:
    beyond = e.fsub(_at_most(e, e.intrinsic("fabs", x), _ERF_SATURATES), filled(x, _ERF_SPLIT))
    logarithm = _polynomial(e, beyond, _LOG_ERFC)
    return _odd(e, x, _ERF_OVER_X, _ERF_SPLIT, e.fsub(filled(x, 1), exp(e, logarithm)))


def _odd(e: Emitter, x: Any, in_square: tuple[float, ...], split: float, far: Any) -> Any:
    """x times a polynomial in x² up to `split`, and beyond it `far` with the sign of x."""
    near = e.fmul(x, _polynomial(e, e.fmul(x, x), in_square))
    is_far = e.fcmp_ordered(">", e.intrinsic("fabs", x), filled(x, split))
    return e.select(is_far, e.intrinsic("copysign", far, x), near)


def _polynomial(e: Emitter, x: Any, coefficients: tuple[float, ...]) -> Any:
    total = filled(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(e, x, total, coefficient)
    return total


def _fma(e: Emitter, x: Any, *others: Any) -> Any:
    return e.intrinsic("fmuladd", x, *(filled(x, each) if isinstance(each, float) else each for each in others))


def _at_most(e: Emitter, x: Any, limit: float) -> Any:
    """NaN stays NaN."""
    return e.select(e.fcmp_ordered("<", filled(x, limit), x), filled(x, limit), x)
