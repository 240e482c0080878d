"""ONNX's node tests. They are run in shards, so that collecting them does not have to generate them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from converter.runtime import mlir
from converter.runtime.targets.xla import XlaTarget
from scripts import op_table
from tests.backend.conformance import node_tests, read_failures, run_test

EXPECTED = read_failures(Path(__file__).with_name("expected_failures.tsv"))
SHARDS = 32
# For programs this small, splitting the code between threads costs more than it saves.
QUICK_COMPILING = [("xla_cpu_parallel_codegen_split_count", 1)]
NOISY_INVERSE_DFTS = ("test_dft_inverse", "test_dft_inverse_opset19")


@pytest.fixture
def shared_compilations(monkeypatch):
    """Neighbouring cases often differ only in their data and their names, or in being written expanded."""
    compile_module, compiled = XlaTarget._compile, {}

    def compile_once(target, module, device, flags=()):
        main = mlir.main_function(module)
        others = [str(function) for function in module.body.operations if function.operation != main]
        key = str(mlir.attribute(main, "function_type")), str(mlir.body(main)), *others
        if key not in compiled:
            compiled[key] = compile_module(target, module, device, [*flags, *QUICK_COMPILING])
        return compiled[key]

    monkeypatch.setattr(XlaTarget, "_compile", compile_once)


def failure_of(case):
    """Two tests expect 1.9e-7 where the exact result is 0, within 1e-7: the rounding of NumPy's float32 transform.

    Some releases of XLA round the same way and others give 0, so the exact result passes too, at the same tolerances.
    """
    failure = run_test(case)
    if not failure or case.name not in NOISY_INVERSE_DFTS:
        return failure
    ((inputs, _),) = case.data_sets
    exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    return run_test(replace(case, data_sets=[(inputs, [np.stack([exact.real, exact.imag], -1).astype(np.float32)])]))


@pytest.mark.parametrize("shard", range(SHARDS))
def test_exactly_the_listed_ones_fail(shard, shared_compilations):
    cases = node_tests()[len(node_tests()) * shard // SHARDS : len(node_tests()) * (shard + 1) // SHARDS]
    names = {case.name for case in cases}
    found = {failure.test: failure for failure in map(failure_of, cases) if failure}
    listed = {failure.test: failure for failure in EXPECTED if failure.test in names}
    kinds = [{name: failure.kind for name, failure in failures.items()} for failures in (found, listed)]
    news = [failure for name, failure in found.items() if name not in listed]
    assert kinds[0] == kinds[1], f"{news}\nIf this is as it should be, run scripts/node_tests.py --update"


def test_the_list_excuses_no_wrong_result():
    assert {failure.kind for failure in EXPECTED} <= {"refused", "random"}
    assert all(failure.reason for failure in EXPECTED)
    assert {failure.test for failure in EXPECTED} <= {case.name for case in node_tests()}
    assert len(EXPECTED) <= 0.15 * len(node_tests())


def test_the_table_of_ops_is_current():
    assert op_table.PAGE.read_text(encoding="utf-8") == op_table.page(), "Run scripts/op_table.py"
