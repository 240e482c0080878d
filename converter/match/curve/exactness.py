"""The second look at a curve that fits: is it the definition's everywhere, up to rounding?

The first look measures errors against the size of x at a few points. It would let through a gate plus 1e-7, a clip at
-50, or a gate that is zero between 10 and 14. Each of those is another function, however little it moves a probe.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from converter.match.curve.sampling import EXPONENTIALS, POINTS, SAMPLED, Computed, Step

_LAST_BITS = 4 * np.finfo(np.float64).eps
_WIDE = np.geomspace(1e-30, 3e38, 140)
_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_PIECEWISE = ("Abs", "Max", "Min", "Relu", "Clip", "HardSigmoid", "HardSwish", *_COMPARISONS)
_REFINEMENTS = 10


class Verdict(NamedTuple):
    deviation: str = ""
    """Where the two differ, if they do."""
    floor: float | None = None
    """If the nodes give a number for -inf and the definition does not: the x below which both are constant."""


class _Run(NamedTuple):
    samples: np.ndarray
    rounding: np.ndarray
    """How far each sample may be off because constants and results were rounded."""
    overflows: np.ndarray
    branches: np.ndarray
    """A row for each choice that a piecewise op makes."""


@lru_cache(maxsize=256)
@np.errstate(all="ignore")
def compared(found: tuple[Step, ...], wanted: tuple[Step, ...], slack: float) -> Verdict:
    """`slack` is how far, relatively, the constants of `found` may be from what their author meant."""
    points = _telling_points(found)
    ours, theirs = _run(wanted, points, 0), _run(found, points, slack)
    is_close = np.abs(theirs.samples - ours.samples) <= theirs.rounding + ours.rounding + 1e-300
    is_undefined = ~np.isfinite(theirs.samples) & (theirs.overflows | ~np.isfinite(ours.samples))
    differs, floor = ~(is_close | is_undefined), None
    if differs[0]:
        # x * clip(x / 6 + 0.5, 0, 1) is NaN for -inf, where a spelling with Where gives 0. max(x, -3) mends that.
        is_flat = np.logical_and.accumulate(_run(wanted, POINTS, 0).samples == theirs.samples[0])
        differs[0], floor = not is_flat[0], float(POINTS[is_flat.sum() - 1])
    if not differs.any():
        return Verdict(floor=floor)
    at = min(np.flatnonzero(differs), key=lambda index: abs(points[index]))
    return Verdict(f"{theirs.samples[at]:.7g} for {ours.samples[at]:.7g} at x = {points[at]:.7g}")


def _telling_points(steps: tuple[Step, ...]) -> np.ndarray:
    """-inf first: all sizes, each constant, both sides of each place where an op changes its branch, inf and NaN."""
    held = [abs(given) for step in steps for given in step.inputs if isinstance(given, float) and math.isfinite(given)]
    points = _distinct([sign * np.concatenate([POINTS, _WIDE, held]) for sign in (1, -1)])
    for _ in range(_REFINEMENTS if any(step.op_type in _PIECEWISE for step in steps) else 0):
        before = np.flatnonzero(np.diff(_run(steps, points, 0).branches).any(0))[:64]
        points = _distinct(np.append(points, np.linspace(points[before], points[before + 1], 8)))
    return np.array([-np.inf, *points, np.inf, np.nan])


def _distinct(points: ArrayLike) -> np.ndarray:
    """As `np.unique`, which would import NumPy's masked arrays into every conversion."""
    return np.sort(np.unique_counts(points).values)


def _run(steps: tuple[Step, ...], points: np.ndarray, slack: float) -> _Run:
    values, roundings = [points], [np.zeros(points.shape)]
    overflows, branches = np.isinf(points), []
    for step in steps:
        # By port and by name: the operands and the attributes, and how far each may be off.
        listed: dict[Any, Any] = {**dict(enumerate(step.inputs)), **dict(step.attrs)}
        given = {key: values[each.position] if isinstance(each, Computed) else each for key, each in listed.items()}
        offsets: dict[Any, Any] = {
            key: roundings[each.position] for key, each in listed.items() if isinstance(each, Computed)
        }
        offsets |= {key: _rounding(each, slack) for key, each in listed.items() if isinstance(each, float)}
        values.append(samples := _result(step, given))
        rounding = _LAST_BITS * np.abs(samples) * (step.op_type not in _COMPARISONS)
        for key, offset in offsets.items():
            moved = (_result(step, {**given, key: given[key] + side}) for side in (offset, -offset))
            rounding += np.fmax(*(np.abs(each - samples) for each in moved))
        roundings.append(np.nan_to_num(rounding, posinf=0))
        overflows = overflows | (np.isinf(samples) & (step.op_type in EXPONENTIALS))
        if step.op_type in _PIECEWISE:
            branches += [samples == each for each in (0, 1, *given.values()) if each is not None]
    return _Run(values[-1], roundings[-1], overflows, np.array(branches))


def _result(step: Step, given: dict[Any, Any]) -> np.ndarray:
    operands = [given[port] for port in range(len(step.inputs))]
    return np.asarray(SAMPLED[step.op_type](*operands, **{name: given[name] for name, _ in step.attrs}), float)


def _rounding(number: float, slack: float) -> float:
    """A number such as 3 or 0.5 is exact. So is 1.00001: rounding does not make that of 1."""
    sixteenths = math.frexp(number)[0] * 16 if math.isfinite(number) and number % 1 else 0
    return abs(number) * slack if abs(sixteenths - round(sixteenths)) > 2e-3 else 0
