"""Runs ONNX's node tests, and reads and writes the list of those that do not pass."""

import csv
import warnings
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from converter.backend.adapter import Backend
from converter.errors import ScopeFuseError

_REFUSAL_STATUS = 3
_ANY_DIFFERENCE = 1e30
_RANDOM_OPS = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


class Failure(NamedTuple):
    """`random` is a result of the right type and shape, where the test expects the very numbers that NumPy drew."""

    test: str
    kind: Literal["refused", "random", "wrong", "crashed"]
    reason: str


@cache
def node_tests() -> list[TestCase]:
    """ONNX computes the expected results when this is first called, which takes a while."""
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def run_test(case: TestCase) -> Failure | None:
    """None if it passes at its own tolerances."""
    assert case.model is not None and case.data_sets
    is_random = any(node.op_type in _RANDOM_OPS for node in case.model.graph.node)
    try:
        prepared = Backend.prepare(case.model)
        runs = [(list(map(_array, wanted)), prepared.run(given)) for given, wanted in case.data_sets]
    except ScopeFuseError as error:
        return Failure(case.name, "refused" if error.exit_status == _REFUSAL_STATUS else "crashed", _cause(error))
    except Exception as error:
        return Failure(case.name, "crashed", f"{type(error).__name__}: {_cause(error)}")
    try:
        for wanted, got in runs:
            Runner.assert_similar_outputs(wanted, got, case.rtol, _ANY_DIFFERENCE if is_random else case.atol)
    except AssertionError as error:
        return Failure(case.name, "wrong", " ".join(str(error).split()))
    return Failure(case.name, "random", "ONNX does not define the generator") if is_random else None


def read_failures(path: Path) -> list[Failure]:
    with path.open(encoding="utf-8", newline="") as file:
        return [Failure(**row) for row in csv.DictReader(file, dialect="excel-tab")]  # type: ignore[arg-type]


def write_failures(path: Path, failures: Iterable[Failure]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, dialect="excel-tab", lineterminator="\n").writerows([Failure._fields, *failures])


def _array(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def _cause(error: Exception) -> str:
    """The message on one line, without the temporary file at its start and the advice at its end."""
    return " ".join(str(error).split()).rpartition("model.onnx: ")[2].partition(" Use --emit")[0]
