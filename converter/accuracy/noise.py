"""Measures how much of a result is rounding noise, by running the reference on inputs that differ in the last bit."""

import ml_dtypes
import numpy as np

from converter.accuracy.options import Tensors
from converter.accuracy.results import OutputResult
from converter.graph.schemas import is_float

_NOISE_MARGIN = 4


def shake(tensors: Tensors) -> Tensors:
    """The same tensors, with each float moved up or down by about one unit in the last place.

    Whole numbers stay. They are exact, and a mask that is not quite 1 would swamp the result and excuse any error.
    """
    random = np.random.default_rng(0)
    shaken = dict(tensors)
    for name, tensor in tensors.items():
        if isinstance(tensor, np.ndarray) and is_float(tensor.dtype):
            limits = ml_dtypes.finfo(tensor.dtype)
            exact = tensor.astype(np.float64)
            moved = exact * (1 + float(limits.eps) * random.choice([-1, 1], tensor.shape))
            is_movable = (exact != np.round(exact)) & (np.abs(moved) <= float(limits.max))
            shaken[name] = np.where(is_movable, moved, exact).astype(tensor.dtype)
    return shaken


def is_within_noise(error: OutputResult, noise: OutputResult) -> bool:
    """Whether an error is no larger than the reference's answer to `shake`."""
    same_odd_ones = (error.nan_count, error.inf_count) == (noise.nan_count, noise.inf_count)
    return same_odd_ones and 0 < (error.max_rel_error or 0) <= _NOISE_MARGIN * (noise.max_rel_error or 0)
