"""Compares two arrays element by element."""

from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from converter.agreement import tolerances
from converter.agreement.inputs import NOT_FINITE, RECIPES, Operand, Recipe, holds_floats, shaken, telling_inputs
from converter.errors import ScopeFuseError

Implementation = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]

_LEAST_MASK_VALUE = 1e3
_LEAST_PART = 8
_MOST_THIN_PARTS = 128
_MOST_RETREATS = 6
_MOST_SHAKES = 4
_KERNEL_RECIPES = (*RECIPES, Recipe("inputs around 12", 12), Recipe("fully masked inputs", masks_all=True), *NOT_FINITE)
"""In float32, an exponential overflows on inputs around 30, which excuses them. It does not around 12."""


@np.errstate(all="ignore")
def errors(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Absolute errors. NaN and infinities must be the same on both sides, or the error is infinite."""
    gaps = np.abs(np.subtract(expected, found, dtype=np.float64, casting="unsafe"))
    if not holds_floats(expected):
        # float64 cannot tell all 64-bit integers apart.
        return np.maximum(gaps, expected != found)
    if np.isfinite(gaps).all():
        return gaps
    same = (expected == found) | (np.isnan(expected) & np.isnan(found))
    return np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))


def scales(expected: np.ndarray, recipe: Recipe) -> np.ndarray:
    """What a probe's errors are relative to: each element's size plus the typical size of them all."""
    if not holds_floats(expected):
        return np.ones(expected.shape)
    sizes = np.abs(expected.astype(np.float64))
    # Masked elements would set the scale for all the others.
    usual = sizes[sizes < 1e37]
    if not recipe.may_overflow and np.count_nonzero(usual < _LEAST_MASK_VALUE) * 10 > usual.size:
        usual = usual[usual < _LEAST_MASK_VALUE]
    typical = np.partition(usual, rank := usual.size * 9 // 10)[rank] if usual.size else 0
    return np.where(np.isfinite(sizes), sizes, 0) + (typical or np.max(usual, initial=0)) + 1e-30


def part_scales(magnitudes: np.ndarray) -> np.ndarray:
    """For each element, the largest magnitude of the smallest slice that it is in, along any axis.

    In [batch, 84, anchors], with 4 rows of boxes up to 640 and 80 of scores, a score gets the scale of its own row.
    """
    found = magnitudes.max(keepdims=True)
    for axis, size in enumerate(magnitudes.shape):
        # A waveform is one part, though each of its samples is a slice.
        if size <= _MOST_THIN_PARTS or magnitudes.size >= size * _LEAST_PART:
            found = np.minimum(found, magnitudes.max(tuple({*range(magnitudes.ndim)} - {axis}), keepdims=True))
    return found


def is_excused(recipe: Recipe, expected: Sequence[np.ndarray], found: Sequence[np.ndarray]) -> bool:
    """Whether the reference overflowed where the other side did not. Its finite results then mean nothing either."""
    pairs = zip(expected, found, strict=False)
    return recipe.may_overflow and any(np.any(errors(a, b)[~np.isfinite(a)]) for a, b in pairs)


def disagreement(run: Implementation, reference: Implementation, operands: Sequence[Operand]) -> str | None:
    """Where two implementations in the same types differ by more than rounding on telling inputs, or None."""
    for recipe, inputs in telling_inputs(operands, _KERNEL_RECIPES):
        if recipe.masks_all and not any(operand.dtype == np.bool for operand in operands):
            continue
        wanted = reference(inputs)
        # Just short of where the reference overflows, there is still something to compare.
        for _ in range(_MOST_RETREATS if recipe.scale == 30 else 0):
            if all(np.isfinite(each).all() for each in wanted):
                break
            inputs = [np.asarray(x * 0.8, x.dtype) if holds_floats(x) else x for x in inputs]
            wanted = reference(inputs)
        try:
            results = run(inputs)
        except ScopeFuseError as error:
            # To refuse extreme inputs aloud gives nobody a wrong number.
            if recipe.may_overflow or recipe.strewn:
                continue
            return f"it fails on {recipe.name}: {error}"
        if is_excused(recipe, wanted, results):
            continue
        for port, (expected, found) in enumerate(zip(wanted, results, strict=True)):
            excess = errors(expected, found)
            if recipe.strewn and holds_floats(found):
                # Where such a number reaches the result, the order of a sum or of a maximum decides what it becomes.
                excess = np.where(np.isfinite(expected), excess, 0)
            elif recipe.strewn and not all(np.isfinite(each).all() for each in wanted):
                # So it does for integers that follow from such a result, as levels do from their scale.
                continue
            if holds_floats(found) and np.any(excess):
                largest = np.max(np.abs(expected.astype(np.float64)), initial=0, where=np.isfinite(expected))
                rounding = tolerances.of_kernel(found.dtype) * np.minimum(scales(expected, recipe), largest + 1e-30)
                excess = excess - rounding - float(ml_dtypes.finfo(found.dtype).smallest_subnormal)
            if holds_floats(found) and np.any(excess > 0):
                excess = excess - _allowance(reference, inputs, recipe, port, expected, needed=excess.max())
            if np.any(excess > 0):
                at = tuple(map(int, np.argwhere(excess > 0)[0]))
                return f"on {recipe.name} it gives {float(found[at]):.7g} for {float(expected[at]):.7g} at {list(at)}"
    return None


def _allowance(
    reference: Implementation,
    inputs: Sequence[np.ndarray],
    recipe: Recipe,
    port: int,
    expected: np.ndarray,
    *,
    needed: float,
) -> float:
    """For rounding. Where near ties decide it, one measurement can be a tenth of the next, so more are averaged."""
    random, measured = np.random.default_rng(0), []
    for _ in range(_MOST_SHAKES):
        # The tolerance of a narrow type already covers its last bit, except where inputs are extreme.
        nearby = [shaken(x, random) if x.itemsize > 2 or recipe.may_overflow else x for x in inputs]
        noise = errors(expected, reference(nearby)[port])
        measured.append(tolerances.NOISE_MARGIN * np.max(noise, initial=0, where=np.isfinite(noise)))
        if measured[0] >= needed:
            break
    return float(np.mean(measured))
