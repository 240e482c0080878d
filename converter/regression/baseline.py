"""The results that a run is held to. The file has one fact a line, so that its diffs say something."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from converter.errors import InvalidParameterError
from converter.regression.jobs import Result, Status
from converter.runtime.storage.files import reading, replacing

_FORMAT = "scopefuse.baseline"
_VERSION = 1
_NOISE_FACTOR = 3
TIME_NOISE_FACTOR = 1.5
_MOST_NAMED = 5


class Recorded(BaseModel):
    status: Status
    errors: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = {}
    """The largest relative error of each output."""
    fusions: dict[str, list[str]] = {}
    seconds: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = {}
    """Of the conversion and of one run. They depend on the machine, so they are shown and never judged."""


@dataclass(frozen=True)
class Change:
    kind: Literal["regression", "improvement", "note"]
    text: str
    scopes: tuple[str, ...] = ()
    """Where fusions were lost or gained."""
    brief: str = ""
    """The text, for a place that lists those scopes after it."""
    output: str | None = None
    """The output whose error changed."""


def read_baseline(path: Path) -> dict[str, Recorded]:
    advice = "Restore it, or delete it and run with --update-baseline."
    with reading(path):
        contents = path.read_bytes()
    try:
        document = json.loads(contents)
        if document["format"] != _FORMAT:
            raise KeyError
        if document["version"] <= _VERSION:
            return TypeAdapter(dict[str, Recorded]).validate_python(document["models"])
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidParameterError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}. {advice}") from None
    except ValueError as error:
        raise InvalidParameterError(f"{path} is not valid JSON ({error}). {advice}") from None
    except (KeyError, TypeError, AttributeError):
        raise InvalidParameterError(f"{path} is not a baseline of ScopeFuse. Name another with --baseline.") from None
    raise InvalidParameterError(f"{path} has version {document['version']}, which needs a newer ScopeFuse")


def write_baseline(path: Path, results: Iterable[Result], earlier: Mapping[str, Recorded]) -> None:
    """An error or time within noise of the earlier one keeps that figure, so the file changes only for a reason."""
    models = {}
    for result in results:
        kept = earlier[result.key].errors if result.key in earlier else {}
        errors = {
            name: kept[name] if name in kept and _trend(kept[name], error, floor) == 0 else _rounded(error)
            for name, error, floor in _errors(result)
        }
        fusions = {op: sorted(scopes) for op, scopes in (result.fusions or {}).items()}
        timed = earlier[result.key].seconds if result.key in earlier else {}
        seconds = {
            name: timed[name]
            if 1 / TIME_NOISE_FACTOR < timed.get(name, 0) / time < TIME_NOISE_FACTOR
            else _rounded(time)
            for name, time in result.times.items()
        }
        recorded = Recorded(status=result.status, errors=errors, fusions=fusions, seconds=seconds)
        models[result.key] = recorded.model_dump(mode="json", exclude_defaults=True)
    document = {"format": _FORMAT, "version": _VERSION, "models": dict(sorted(models.items()))}
    for fields in models.values():
        fields |= {name: dict(sorted(fields[name].items())) for name in ("errors", "fusions") if name in fields}
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=2) + "\n", newline="\n")


def changes(result: Result, before: Recorded) -> Iterator[Change]:
    if result.status != before.status:
        is_better = result.status is Status.PASSED or (result.status.is_good and not before.status.is_good)
        text = f"was {before.status}, is now {result.status}"
        if (before.status, result.status) == (Status.FAILED, Status.NOT_CHECKED):
            yield Change("note", text)
        else:
            yield Change("improvement" if is_better else "regression", text)
    elif not result.status.is_good:
        yield Change("note", f"a known failure: the baseline says {before.status} too")

    errors = list(_errors(result))
    for name, error, floor in errors:
        if name in before.errors and (trend := _trend(before.errors[name], error, floor)):
            text = (
                f"the error of {name!r} {'grew' if trend > 0 else 'fell'} from {before.errors[name]:.1e} to {error:.1e}"
            )
            yield Change("regression" if trend > 0 else "improvement", text, output=name)
    # Baselines of release 0.1.0 have the error 0 for a failure by NaN.
    if result.status is Status.PASSED or (result.status == before.status and any(before.errors.values())):
        reasons = {output["name"]: output.get("reason") for output in result.outputs}
        for name in sorted(before.errors.keys() - {name for name, _, _ in errors}):
            text = ": ".join(filter(None, [f"the output {name!r} is no longer compared", reasons.get(name)]))
            yield Change("regression", text, output=name)

    for op in sorted(before.fusions.keys() | result.fusions.keys()) if result.fusions is not None else ():
        old, new = Counter(before.fusions.get(op, ())), Counter((result.fusions or {}).get(op, ()))
        counts = f"({old.total()} before, {new.total()} now)"
        if lost := old - new:
            yield Change("regression", f"lost {op} in {_some(lost)} {counts}", tuple(lost), f"lost {op} {counts} in")
        if gained := new - old:
            text = f"gained {op} in {_some(gained)} {counts}"
            yield Change("improvement", text, tuple(gained), f"gained {op} {counts} in")


def _errors(result: Result) -> Iterator[tuple[str, float, float]]:
    measured = (output for output in result.outputs if output["max_rel_error"] is not None)
    return ((output["name"], output["max_rel_error"], output["noise_floor"]) for output in measured)


def _rounded(error: float) -> float:
    return float(f"{min(error, 1e308):.1e}")


def _trend(old: float, new: float, floor: float) -> int:
    """1 if an error grew beyond noise, -1 if it fell beyond noise, else 0."""
    return (new > max(old * _NOISE_FACTOR, floor)) - (old > max(new * _NOISE_FACTOR, floor))


def _some(scopes: Counter[str]) -> str:
    more = f" and {len(scopes) - _MOST_NAMED} more" if len(scopes) > _MOST_NAMED else ""
    return ", ".join(list(scopes)[:_MOST_NAMED]) + more
