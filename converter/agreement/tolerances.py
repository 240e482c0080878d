"""Every tolerance. Each is relative: `comparison` says to what."""

import ml_dtypes
import numpy as np

FUSION = {np.dtype(np.float64): 1e-5, np.dtype(np.float32): 5e-5}
"""For two formulas, by the type that both run in. The two GELUs differ by about 1e-4."""

LOOSEST = 0.25
"""No default of the check goes beyond this, so that an output of zeros or of the wrong sign fails on any model."""

CLOSE = 1e-3
"""An output that is further than this from its reference, in any part, does not pass on its own: its blocks decide."""

SATURATED = 4e-6
"""Absolute. onnxruntime's sigmoid, tanh and erf are right to about 1e-7 of their range, not of a tiny result."""

MOST_TIES = 0.25
"""The share of a quantiser's results that may be one step off on equal inputs. Rounding down would move half."""

FEW_TIES = 0.01
"""The share of a block's results that its one quantiser may move, beyond what the source's own last bits move."""

LEAST_OVERALL = 0.01
"""The check lets the norm of an error be this share of the output's norm, or its tolerance if that is more."""

NOISE_MARGIN = 4
"""An error is put down to rounding up to this many times what the last bit of the inputs does to the reference."""

MOST_ROUNDING = 100
"""No float32 op is this many tolerances off by rounding alone, unless it is ill-conditioned."""


def of_kernel(dtype: np.dtype) -> float:
    """For two implementations of one formula in one type. Narrow types compute in float32 and round once."""
    return float(ml_dtypes.finfo(dtype).eps) * (2 if dtype.itemsize <= 2 else 32)


def of_op(dtype: np.dtype) -> float:
    """For one op of a model. Wide types sum thousands of terms in any order, and approximate functions."""
    return {"float64": 1e-8, "float32": 1e-5}.get(dtype.name) or float(ml_dtypes.finfo(dtype).eps)


def of_quantiser(dtype: np.dtype) -> float:
    """A tie moves a value by one step; allow half as much again. The range spans up to twice the magnitude."""
    return 1.5 * 2 / 2 ** ml_dtypes.iinfo(dtype).bits


def of_constant(constant: np.ndarray, types: set[np.dtype]) -> float:
    """How far it may be from what its author meant: people write six digits, and it may have been in any of `types`."""
    fitting = [float(ml_dtypes.finfo(t).eps) / 2 for t in types if constant.astype(t).astype(np.float64) == constant]
    return 1.25 * max([1e-6, *fitting])


def share_of_flips(tolerance: float) -> float:
    """An index or a truth value that was computed from floats flips where two of them nearly tie."""
    return min(tolerance * 10, 0.05)
