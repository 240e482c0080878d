"""Says where in a tensor the error lies, and how both sides are distributed, in a few thousand numbers."""

from typing import Any

import numpy as np

from converter.accuracy.results import AxisErrors, Distribution, ErrorMap, OutputResult
from converter.agreement.comparison import errors

_MOST_CELLS = 64
_MOST_RUNS = 4
_BARS = 40
_FIGURES = ("least", "mean", "largest", "deviation")
_OUTLYING_PERCENT = 0.05


@np.errstate(all="ignore")
def error_map(got: Any, wanted: Any, compared: OutputResult) -> ErrorMap | None:
    """`compared` gives the tolerances. None unless both are real tensors of one shape that differ."""
    if not all(isinstance(side, np.ndarray | np.generic) and side.dtype.kind not in "OSUc" for side in (got, wanted)):
        return None
    got, wanted = np.atleast_1d(got), np.atleast_1d(wanted)
    if got.shape != wanted.shape or not (error := errors(wanted, got)).any():
        return None
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    # A stray NaN ends the comparison before it has a tolerance.
    limit = np.inf if compared.atol is None else compared.atol + (compared.rtol or 0) * np.abs(wanted)
    is_wrong = np.isinf(error) | (error > limit)

    axes = range(error.ndim)
    profiles = [_along(error, axis) for axis in axes]
    by_interest = sorted(axes, key=lambda axis: (round(_unevenness(profiles[axis]), 1), error.shape[axis]))
    plane = sorted(by_interest[-2:])
    worst = np.unravel_index(error.argmax(), error.shape)
    span = _span(got, wanted)
    return ErrorMap(
        list(error.shape),
        int(is_wrong.sum()),
        [_axis_errors(_along(is_wrong, axis), profiles[axis]) for axis in axes],
        plane,
        [_cells(row) for row in _pooled(np.atleast_2d(_along(error, *plane)))],
        list(map(int, worst)),
        span,
        _distribution(got, got[worst], span),
        _distribution(wanted, wanted[worst], span),
    )


def _along(array: np.ndarray, *axes: int) -> np.ndarray:
    """The largest element for each index of these axes."""
    return array.max(tuple({*range(array.ndim)} - {*axes}))


def _unevenness(profile: np.ndarray) -> float:
    """Near 1 where a few indices hold the error, and 0 where all are alike."""
    shares = np.isinf(profile) if np.isinf(profile).any() else profile / profile.max()
    return float(1 - shares.mean())


def _pooled(array: np.ndarray) -> np.ndarray:
    """Shortens the first axis. Cell `c` of `n` holds the largest from index `c * size // n` on."""
    cells = min(len(array), _MOST_CELLS)
    return np.maximum.reduceat(array, np.arange(cells) * len(array) // cells)


def _cells(row: np.ndarray) -> list[float | None]:
    return [float(f"{error:.1e}") if error < 1e308 else None for error in _pooled(row)]


def _axis_errors(is_wrong: np.ndarray, profile: np.ndarray) -> AxisErrors:
    edges = np.flatnonzero(np.diff(is_wrong, prepend=False, append=False)).reshape(-1, 2)
    runs = [[int(start), int(stop) - 1] for start, stop in edges] if len(edges) <= _MOST_RUNS else []
    return AxisErrors(int(is_wrong.sum()), runs, _cells(profile))


def _span(got: np.ndarray, wanted: np.ndarray) -> list[float]:
    """The range of both histograms. A few outliers must not squeeze all else into one bar."""
    sides = [finite for side in (got, wanted) if (finite := side[np.abs(side) < 1e300]).size]
    ends = [np.percentile(side, [_OUTLYING_PERCENT, 100 - _OUTLYING_PERCENT]) for side in sides] or [np.zeros(2)]
    low, high = float(np.min(ends)), float(np.max(ends))
    margin = 0 if high - low > 1e-12 * abs(high) else abs(high) or 1
    return [low - margin, high + margin]


def _distribution(elements: np.ndarray, at_worst: float, span: list[float]) -> Distribution:
    finite = elements[np.isfinite(elements)]
    bars = np.nan_to_num((finite - span[0]) / (span[1] - span[0]) * _BARS).clip(0, _BARS - 1).astype(int)
    summary = (finite.min(), finite.mean(), finite.max(), finite.std()) if finite.size else ()
    figures = {name: f"{figure:.4g}" for name, figure in zip(_FIGURES, summary, strict=False)}
    return Distribution(
        np.bincount(bars, minlength=_BARS).tolist(), figures, elements.size - finite.size, f"{at_worst:.8g}"
    )
