"""Compares one tensor with its reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from converter.accuracy.options import Tensors
from converter.accuracy.results import OutputResult, Verdict
from converter.accuracy.rounding import MOVING_OPS, Rounding, is_quantiser
from converter.agreement import tolerances
from converter.agreement.comparison import errors, part_scales
from converter.agreement.inputs import shaken
from converter.graph.ir import Value
from converter.graph.schemas import is_float

# Masks fill with -10000, -1e9 or a type's extremes. Such a value must not set the scale for the numbers beside it.
_ORDINARY_RANGE = (-5e3, 1e30)
_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
_MOST_STRAYS = 8
_LARGEST = np.finfo(np.float64).max
_BY_SEVERITY = (Verdict.PASSED, Verdict.NOT_CHECKED, Verdict.FAILED)


@dataclass(frozen=True)
class Limits:
    """An element passes if `|got - wanted| <= atol + rtol * |wanted|`. None stands for the default."""

    rounding: Rounding
    atol: float | None = None
    rtol: float | None = None
    top_k: int | None = None
    quantised: bool = False
    """Whether integers stand for real numbers, and so may be off by a little."""
    rounds_once: bool = False
    """Whether nothing was summed on the way, so that each element is as exact as its type, however small it is."""
    slack: float | None = None
    """If set, the same holds but for this absolute error."""
    ties: float | None = None
    """If set, only this share of the elements may differ by more than the floats on the way explain."""
    max_error: float | None = None
    """If set, the errors are judged together instead: as a share of the norm, or of the elements of integers."""


def limits_for(value: Value, rounding: Rounding) -> Limits:
    """The default limits for a value of a graph."""
    node = value.producer
    while node is not None and node.op_type in (*MOVING_OPS, "MaxPool", "Relu", "Clip"):
        node = node.operands[0].producer
    if node is not None and node.body is not None:
        return limits_for(node.body.outputs[0], rounding) if len(node.outputs) == 1 else Limits(rounding)
    return Limits(rounding, quantised=node is not None and (is_quantiser(node) or node.op_type in _INTEGER_PRODUCTS))


def type_text(tensor: Any) -> str:
    if isinstance(tensor, np.ndarray | np.generic):
        return f"{'string' if tensor.dtype.kind in 'OSU' else tensor.dtype.name}[{', '.join(map(str, tensor.shape))}]"
    return "nothing" if tensor is None else f"{'map' if isinstance(tensor, dict) else 'sequence'} of {len(tensor)}"


def compare(name: str, got: Any, wanted: Any, limits: Limits) -> OutputResult:
    result = OutputResult(name, type_text(wanted), narrowest_type=limits.rounding.narrowest_type)
    result.noise_floor = limits.rounding.noise_floor
    if type_text(got) != result.type:
        return _failed(result, f"it is {type_text(got)}, but the reference gives {result.type}")
    if wanted is None:
        return result
    if isinstance(wanted, dict):
        if got.keys() != wanted.keys():
            return _failed(result, "its keys differ from the reference's")
        ours, theirs = (np.array([side[key] for key in wanted], np.float32) for side in (got, wanted))
        return replace(compare(name, ours, theirs, limits), type=result.type)
    if not isinstance(wanted, np.ndarray | np.generic):
        members = [compare(name, one, other, limits) for one, other in zip(got, wanted, strict=True)]
        return replace(worst(members or [result]), type=result.type)
    if wanted.dtype.kind in "OSU":
        wrong = np.count_nonzero(got.astype(str) != wanted.astype(str))
        return _failed(result, f"{wrong} of {wanted.size} strings differ") if wrong else result
    return _compare_numbers(result, np.atleast_1d(got), np.atleast_1d(wanted), limits)


def worst(results: Sequence[OutputResult]) -> OutputResult:
    """The result with the gravest verdict, with each figure the worst of all."""

    def figures(field: str) -> list[Any]:
        return [figure for result in results if (figure := getattr(result, field)) is not None]

    gravest = max(results, key=lambda result: (_BY_SEVERITY.index(result.verdict), result.max_rel_error or 0))
    largest = {f: max(figures(f), default=None) for f in ("max_abs_error", "max_rel_error", "nan_count", "inf_count")}
    least = {f: min(figures(f), default=None) for f in ("cosine", "top_k_agreement")}
    if any(result.verdict is Verdict.FAILED and result.max_abs_error is None for result in results):
        largest["max_abs_error"] = largest["max_rel_error"] = least["cosine"] = None
    is_close = all(result.is_close for result in results)
    return replace(gravest, is_close=is_close, **largest, **least)  # type: ignore[arg-type]


def shake(tensors: Tensors, seed: int = 0) -> Tensors:
    """The same tensors, with the last bit of each float changed."""
    random = np.random.default_rng(seed)
    return {name: shaken(x, random) if isinstance(x, np.ndarray) else x for name, x in tensors.items()}


def share_of_ties(got: np.ndarray, wanted: np.ndarray, rounding: Rounding) -> float:
    """The share of the elements that a quantiser has moved, as it takes more than the floats' tolerance."""
    magnitude = np.abs(np.nan_to_num(wanted.astype(np.float64), posinf=0, neginf=0))
    allowed = math.sqrt(rounding.variance) * (magnitude + magnitude.max(initial=0))
    return np.count_nonzero(errors(wanted, got) > allowed) / (wanted.size or 1)


def is_within_noise(error: OutputResult, noise: OutputResult) -> bool:
    """Whether an error is no larger than the reference's answer to `shake`."""
    same_odd_ones = (error.nan_count, error.inf_count) == (noise.nan_count, noise.inf_count)
    return same_odd_ones and 0 < (error.max_rel_error or 0) <= tolerances.NOISE_MARGIN * (noise.max_rel_error or 0)


@np.errstate(all="ignore")
def _compare_numbers(result: OutputResult, got: np.ndarray, wanted: np.ndarray, limits: Limits) -> OutputResult:
    if got.dtype.kind == "c":
        got, wanted = (np.stack([side.real, side.imag], axis=-1) for side in (got, wanted))
    result.nan_count, result.inf_count = int(np.count_nonzero(np.isnan(got))), int(np.count_nonzero(np.isinf(got)))
    error, finite = errors(wanted, got), np.isfinite(got) & np.isfinite(wanted)
    if count := np.count_nonzero(error[~finite]):
        return _failed(result, f"NaN or infinity differs from the reference in {count} of {got.size} elements")
    if not finite.any():
        return result
    if limits.top_k and is_float(got.dtype):
        result.top_k_agreement = _top_k_agreement(got.astype(np.float64), wanted.astype(np.float64), limits.top_k)

    ours, theirs = got.astype(np.float64), wanted.astype(np.float64)
    if not finite.all():
        ours[~finite] = theirs[~finite] = 0
    # Two finite float64 numbers may be an infinity apart.
    error, magnitude = np.minimum(error, _LARGEST, out=error), np.abs(theirs)
    ordinary = (theirs > _ORDINARY_RANGE[0]) & (theirs < _ORDINARY_RANGE[1])
    scale = float(_among(magnitude, ordinary).max(initial=0))
    result.max_abs_error = float(error.max())
    # Fills are judged each by its own size.
    fills = (error[~ordinary] / magnitude[~ordinary]).max(initial=0)
    result.max_rel_error = float(min(max(_among(error, ordinary).max(initial=0) / (scale or 1), fills), _LARGEST))
    result.cosine = _cosine(ours.ravel(), theirs.ravel())
    result.is_close = _is_close(error, magnitude, ordinary)

    is_real = is_float(got.dtype) or limits.quantised
    if limits.max_error is not None:
        together = np.linalg.norm(error[ordinary]) / np.linalg.norm(magnitude[ordinary]) if scale else error.max()
        # Fills are left out of the norm, which they would swamp.
        share = max(together, fills) if is_real else np.count_nonzero(error) / error.size
        result.max_rel_error, result.rtol = float(share), limits.max_error
        advice = "Give --inputs like the real ones, --keep-float32 or a larger --max-error."
        return _failed(result, f"its error is {share:.1e}. {advice}") if share > limits.max_error else result
    result.rtol = (limits.rounding.tolerance if is_real else 0.0) if limits.rtol is None else limits.rtol
    result.atol = result.rtol * scale if limits.atol is None else limits.atol
    if limits.atol is None and limits.rtol is None:
        result = _by_default(result, error, magnitude, ordinary, got.dtype, limits)
        if limits.ties is None or result.reason:
            return result
        share = share_of_ties(got, wanted, limits.rounding)
        reason = f"{share:.0%} of the elements differ, which is more than ties would move"
        return _failed(result, reason) if share > limits.ties + 1 / got.size else result
    return _judged(result, error, magnitude)


def _among(numbers: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Nearly always all are chosen, and a copy would take longer than what is done with it."""
    return numbers if chosen.all() else numbers[chosen]


def _is_close(error: np.ndarray, magnitude: np.ndarray, ordinary: np.ndarray) -> bool:
    strays = np.count_nonzero(error > tolerances.CLOSE * np.maximum(part_scales(magnitude * ordinary), magnitude))
    # Small parts need not be slices: flattening mixes them with the large ones.
    useless = np.count_nonzero(error > tolerances.LOOSEST * magnitude)
    # A few elements and short slices are near zero by chance.
    return bool(strays <= min(error.size // 200, _MOST_STRAYS) and useless <= error.size // 10)


def _by_default(
    result: OutputResult,
    error: np.ndarray,
    magnitude: np.ndarray,
    ordinary: np.ndarray,
    dtype: np.dtype,
    limits: Limits,
) -> OutputResult:
    """The rules that hold unless the user gives a tolerance."""
    tolerance, scale = limits.rounding.tolerance, float(_among(magnitude, ordinary).max(initial=0))
    if not is_float(dtype) and not limits.quantised:
        return _judged(result, error, magnitude, int(tolerances.share_of_flips(tolerance) * error.size))
    if not is_float(dtype):
        result.atol = max(tolerance * scale, float(tolerance > 0))
        if limits.rounds_once and (count := np.count_nonzero(error)) > 1 + tolerances.MOST_TIES * error.size:
            return _failed(result, f"{count} of {error.size} elements are rounded otherwise")
        return _judged(result, error, magnitude)

    # XLA flushes subnormal numbers to zero.
    result.atol = max(tolerance * scale, float(np.finfo(np.float64 if dtype.itemsize == 8 else np.float32).tiny))
    if limits.rounds_once or limits.slack is not None:
        slack = tolerances.of_op(np.dtype(np.float32)) * scale if limits.slack is None else limits.slack
        result.atol = min(result.atol, slack + float(ml_dtypes.finfo(dtype).smallest_normal))
    result = _judged(result, error, magnitude)
    # A few outliers can make `atol` larger than most elements, so the errors must also be small taken together.
    overall = np.linalg.norm(_among(error, ordinary)) / np.linalg.norm(_among(magnitude, ordinary))
    if not result.reason and scale > (result.atol or 0) and overall > max(tolerance, tolerances.LEAST_OVERALL):
        result = _failed(result, f"the errors together are {overall:.0%} of the output's norm")
    if result.reason and limits.rounding.saturates and error.max() <= tolerances.SATURATED:
        reason = (
            "it lies so far in the tail of an activation that the reference has too few digits. Try other --inputs."
        )
        return replace(result, verdict=Verdict.NOT_CHECKED, reason=reason)
    return result


def _judged(result: OutputResult, error: np.ndarray, magnitude: np.ndarray, flips: int = 0) -> OutputResult:
    beyond = np.count_nonzero(error > (result.atol or 0) + (result.rtol or 0) * magnitude)
    return _failed(result, f"{beyond} of {error.size} elements are beyond the tolerance") if beyond > flips else result


def _cosine(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Scales both in place, so that no square overflows."""
    one, other = (np.divide(side, max(side.max(), -side.min()) or 1, out=side) for side in (ours, theirs))
    norms = np.linalg.norm(one) * np.linalg.norm(other)
    return float(np.clip(one @ other / norms, -1, 1)) if norms else float(np.array_equal(one, other))


def _top_k_agreement(ours: np.ndarray, theirs: np.ndarray, k: int) -> float | None:
    """An element that ties with the reference's k-th counts as one of its k."""
    if not ours.size or ours.shape[-1] <= k:
        return None
    ours, theirs = np.nan_to_num(ours), np.nan_to_num(theirs)
    chosen = np.take_along_axis(theirs, np.argpartition(ours, -k)[..., -k:], axis=-1)
    return float((chosen >= np.partition(theirs, -k)[..., -k, None]).mean())


def _failed(result: OutputResult, reason: str) -> OutputResult:
    return replace(result, verdict=Verdict.FAILED, reason=reason)
