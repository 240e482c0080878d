"""Runs both sides on each sample and compares them element by element."""

from collections.abc import Iterable, Sequence

import numpy as np

from converter.agreement import tolerances
from converter.agreement.comparison import errors, is_excused, scales
from converter.agreement.inputs import ORDINARY, Recipe
from converter.fusion.log import RefusedError
from converter.fusion.probe.execution import Runnable
from converter.fusion.probe.thresholds import Threshold
from converter.graph import is_float


@np.errstate(all="ignore")
def compare(
    before: Runnable,
    after: Runnable,
    samples: Iterable[tuple[Recipe, list[np.ndarray]]],
    types: set[np.dtype],
    precision: np.dtype,
    keep_overflow: bool,
) -> float:
    """The largest relative error. `types` are those that the region's constants may have been rounded to."""
    largest, told = 0.0, np.zeros(before.results, bool)
    for recipe, operands in samples:
        expected, found = before(operands), after(operands)
        pairs = list(zip(expected[: before.results], found, strict=False))
        for a, b in pairs:
            if a.shape != b.shape:
                raise RefusedError("probe", f"the shape {list(a.shape)} on {recipe.name}", str(list(b.shape)))
        if not keep_overflow and is_excused(recipe, expected[: before.results], found):
            continue
        for port, (a, b) in enumerate(pairs):
            gaps, scale = errors(a, b), scales(a, recipe)
            excess, relative = gaps - tolerances.FUSION[precision] * scale, gaps / scale
            if np.any(excess > 0):
                for side, results in ((before, expected), (after, found)):
                    excess = excess - _rounding_effect(side, operands, port, results[port], types, recipe)
            if np.any(excess > 0):
                worst = np.argmax(np.where(excess > 0, relative, 0))
                error = f"{b.item(worst):.7g} (relative error {relative.item(worst):.1e})"
                raise RefusedError("probe", f"{a.item(worst):.7g} on {recipe.name}", error)
            largest = max(largest, float(np.max(relative, initial=0)))
            told[port] |= np.any(np.isfinite(a))
        _observe(before, expected, recipe)
        _observe(after, found, recipe)
    if not told.all():
        raise RefusedError("could not probe", "finite results to compare; constrain inputs with probe_with", "none")
    _require_reached(before.thresholds, after.thresholds, "the region")
    # ONNX's Attention has such a guard built in, where no node shows it.
    _require_reached([t for t in after.thresholds if not t.guards_softmax], before.thresholds, "the replacement")
    return largest


def _require_reached(thresholds: list[Threshold], others: list[Threshold], owner: str) -> None:
    for threshold in thresholds:
        if not (threshold.below and threshold.above) and not any(map(threshold.is_like, others)):
            found = f"{threshold} only in {owner}, where no probe reaches both of its sides"
            raise RefusedError("guard", "every op accounted for", found)


def _rounding_effect(
    side: Runnable, operands: Sequence[np.ndarray], port: int, result: np.ndarray, types: set[np.dtype], recipe: Recipe
) -> np.ndarray:
    """How far a result moves when each constant is off by as much as rounding can have put it off."""
    effect = np.zeros(result.shape)
    # For x = 1e-14, exp(x) - 1 is mostly the rounding of exp(x), in float64 too.
    last_bits = tolerances.NOISE_MARGIN * np.finfo(np.float64).eps if 0 < recipe.scale < 1e-6 else 0
    for index, constant in enumerate(side.constants if is_float(result.dtype) else ()):
        moved = list(side.constants)
        shift = last_bits if constant == 1 else tolerances.of_constant(constant, types)
        moved[index] = np.asarray(constant * (1 + shift), constant.dtype)
        effect += np.nan_to_num(np.abs(side(operands, moved)[port] - result), nan=0, posinf=0)
    return effect


def _observe(side: Runnable, outputs: list[np.ndarray], recipe: Recipe) -> None:
    watched = iter(outputs[side.results :])
    for threshold in side.thresholds:
        threshold.observe([next(watched) for _ in threshold.operands], is_ordinary=recipe == ORDINARY)
