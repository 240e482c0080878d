"""Runs the code of docs/plugins.md and of the example package."""

import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest

import converter
from converter import scope
from converter.testing import assert_fuses, assert_refuses
from tests.support import ROOT, cli, run_hlir, save_model

EXAMPLE = ROOT / "examples" / "snake-plugin"


@pytest.fixture
def tutorial(tmp_path, monkeypatch):
    """A folder with each Python block of the tutorial, in the file that its first line names."""
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/plugins.md").read_text("utf-8"), re.S):
        (tmp_path / name).write_text(code, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def run_tests_in(path):
    tests = [item for name, item in runpy.run_path(str(path)).items() if name.startswith("test_")]
    assert len(tests) == 2
    for test in tests:
        test()


@pytest.mark.parametrize(("first", "second", "count"), [("gate", "up", 1), ("up", "gate", 0)])
def test_gated_mlp(tutorial, first, second, count):
    text = f"""g (float[n, 4] x) => (float[n, 4] y) {{
        ["/l.0/mlp/{first}_proj/MatMul"] a = MatMul(x, w1)
        ["/l.0/mlp/act_fn/Sigmoid"] s = Sigmoid(a)
        ["/l.0/mlp/act_fn/Mul"] g = Mul(a, s)
        ["/l.0/mlp/{second}_proj/MatMul"] b = MatMul(x, w2)
        ["/l.0/mlp/Mul"] h = Mul(g, b)
        ["/l.0/mlp/down_proj/MatMul"] y = MatMul(h, w3)
    }}"""
    shapes = {"w1": (4, 6), "w2": (4, 6), "w3": (6, 4)}
    generator = np.random.default_rng(0)
    model = save_model(tutorial, text, weights={k: generator.normal(size=v).astype("f") for k, v in shapes.items()})
    for emit in ("hlir", "onnx"):
        conversion = converter.convert(model, tutorial / emit, emit=emit, plugins=tutorial / "gated_mlp.py")
        assert (conversion.fusion_counts["gated_mlp"], conversion.check.verdict.name) == (count, "PASSED")
    assert [refusal.stage for refusal in conversion.refusals] == ["probe"] * (1 - count)
    assert 'composite "hlir.silu"' in (tutorial / "hlir/model.mlir").read_text()
    assert "gated_mlp" not in converter.convert(model, tutorial / "next", check=False).fusion_counts


def test_soft_cap(tutorial):
    run_tests_in(tutorial / "test_soft_cap.py")


def test_soft_cap_kernel(tutorial):
    run_tests_in(tutorial / "test_soft_cap_kernel.py")


def test_the_assertions_fail_with_the_reason(tutorial):
    given = runpy.run_path(str(tutorial / "test_soft_cap.py"))
    good, bad, soft_cap = given["MODEL"].replace("OUTER", "30"), given["MODEL"].replace("OUTER", "31"), given["SoftCap"]
    with pytest.raises(AssertionError, match=r"0 fusions, not at least 1\n.*probe.*relative error"):
        assert_fuses(bad, soft_cap)
    with pytest.raises(AssertionError, match="an anchor: Tanh"):
        assert_fuses(good.replace("Tanh", "Sin"), soft_cap, check=False)
    with pytest.raises(AssertionError, match="1 fusions, not 2"):
        assert_fuses(good, soft_cap, count=2, check=False)
    with pytest.raises(AssertionError, match="fused /soft_cap"):
        assert_refuses(good, soft_cap, check=False)
    with pytest.raises(AssertionError, match="not refused at the stage 'guard'"):
        assert_refuses(bad, soft_cap, stage="guard", check=False)
    with pytest.raises(AssertionError, match="accuracy check did not pass"):
        assert_fuses(good, soft_cap, inputs={"x": np.ones((1, 8), "f")}, expect={"y": np.zeros((1, 8), "f")})
    with pytest.raises(AssertionError, match="raised an exception"):
        assert_refuses(good, type("Broken", (soft_cap,), {"generate_fusion_result": lambda *_: 1 / 0}), check=False)


def test_lowering_of_a_custom_op(tutorial):
    text = """<ir_version: 10, opset_import: ["": 18, "com.example": 1]>
    g (float[2] x) => (float[2] y) { y = com.example.Triple<offset = 0.5>(x) }"""
    model, out = save_model(tutorial, text), tutorial / "out"
    assert cli(model, "-o", out, "--plugin", tutorial / "triple.py").status == 0
    assert run_hlir(out, {"x": np.array([1, 2], np.float32)})["y"].tolist() == [3.5, 6.5]
    assert cli(model, "-o", out).status == 3


def test_the_example_package_is_installed_and_discovered(tmp_path, monkeypatch):
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path, EXAMPLE]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, env={**os.environ, "PIP_NO_CACHE_DIR": "1"})
    assert "snake" not in cli("passes").text
    monkeypatch.syspath_prepend(tmp_path)
    assert re.search(r"snake +on +package scopefuse-snake", cli("passes").text)
    run_tests_in(EXAMPLE / "tests" / "test_snake.py")


def test_the_reference_names_the_whole_api():
    reference = (ROOT / "docs/scope-api.md").read_text("utf-8")
    assert [name for name in scope.__all__ if not re.search(rf"\b{name}\b", reference)] == []
