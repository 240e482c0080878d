"""Compares two implementations of a layer that multiplies bytes, and may round its results to bytes again."""

from collections.abc import Mapping, Sequence

import numpy as np

from converter.agreement import tolerances
from converter.agreement.comparison import Implementation, errors
from converter.agreement.inputs import Operand
from converter.errors import ScopeFuseError

_LEAST_EXPONENT = -24
_MOST_INTEGER = 1000
_MOST_FLIPS = 0.002
"""A share of the results, well below that of one row or column."""


def quantised_disagreement(
    run: Implementation, reference: Implementation, operands: Sequence[Operand], numbers: Mapping[int, float]
) -> str | None:
    """`numbers` are the values of some operands. A few results may differ, as a tie can round either way.

    The scales of the columns run through many powers of two, so that some columns neither vanish nor saturate.
    """
    random = np.random.default_rng(0)
    for name in ("random bytes", "the extreme bytes", "bytes near the middle"):
        inputs = [
            np.asarray(numbers[port] if port in numbers else _drawn(random, operand, name), operand.dtype)
            for port, operand in enumerate(operands)
        ]
        try:
            (found,), (expected,) = run(inputs), reference(inputs)
        except ScopeFuseError as error:
            return f"it fails on {name}: {error}"
        excess = errors(expected, found).reshape(-1, found.shape[-1])
        if found.dtype.kind == "f":
            sizes = np.abs(expected.reshape(excess.shape))
            excess -= tolerances.of_kernel(found.dtype) * sizes.max(0, initial=1, where=np.isfinite(sizes))
        allowed = 0 if found.dtype == np.int32 else _MOST_FLIPS * excess.size
        if (count := np.count_nonzero(excess > 0)) > allowed:
            return f"on {name}, {count} of its {excess.size} results differ"
    return None


def _drawn(random: np.random.Generator, operand: Operand, recipe: str) -> np.ndarray:
    shape = operand.shape
    if operand.kind == "weight":
        return np.resize(2.0 ** np.arange(_LEAST_EXPONENT, 0), shape)
    if operand.dtype.kind == "f":
        return random.standard_normal(shape) if shape else np.array(0.5)
    if operand.dtype.itemsize > 1:
        return random.integers(-_MOST_INTEGER, _MOST_INTEGER, shape)
    limits = np.iinfo(operand.dtype)
    if recipe == "the extreme bytes":
        return random.choice([limits.min, limits.max], shape)
    middle, reach = (limits.min + limits.max + 1) // 2, 128 if recipe == "random bytes" else 3
    return random.integers(middle - reach, middle + reach, shape)
