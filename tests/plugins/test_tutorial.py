"""Runs the code of docs/plugins.md and of the example package."""

import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest

import converter
from converter import frontend, match, scope
from converter.fusion import fuse
from converter.graph.evaluate import evaluate
from converter.testing import assert_fuses, assert_refuses
from tests.support import EXAMPLE as TRANSFORMER
from tests.support import ROOT, cli, run_hlir, save_model

EXAMPLE = ROOT / "examples" / "snake-plugin"


@pytest.fixture
def tutorial(tmp_path, monkeypatch):
    """A folder with each Python block of the tutorial, in the file that its first line names."""
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/plugins.md").read_text("utf-8"), re.S):
        (tmp_path / name).write_text(code, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def load_model(path):
    return frontend.load(path, frontend.ImportOptions())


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


SCALED = ["u = Div(x, cap)", "u = Mul(x, inverse)", "u = Mul(inverse, x)"]
TANH = [
    "t = Tanh(u)",
    "d = Mul(u, two)  e = Exp(d)  a = Sub(e, one)  b = Add(one, e)  t = Div(a, b)",
    "n = Neg(u)  e = Exp(u)  f = Exp(n)  a = Sub(e, f)  b = Add(e, f)  t = Div(a, b)",
    "d = Add(u, u)  e = Exp(d)  b = Add(e, one)  q = Div(two, b)  t = Sub(one, q)",
    "d = Mul(two, u)  s = Sigmoid(d)  w = Mul(s, two)  t = Sub(w, one)",
]
SPELLINGS = [
    *(f"{scaled}  {tanh}  y = Mul(t, cap)" for scaled in SCALED for tanh in TANH),
    "u = Div(x, cap)  t = Tanh(u)  y = Mul(cap, t)",
    "u = Mul(x, inverse)  t = Tanh(u)  y = Div(t, inverse)",
    "u = Div(x, half)  s = Sigmoid(u)  c = Sub(s, centre)  y = Mul(c, twice)",
]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("cap", [30, 0.3])
def test_the_soft_cap_fuses_in_any_spelling(tutorial, cap, named):
    assert len((tutorial / "soft_cap.py").read_text().splitlines()) <= 20
    numbers = {"cap": cap, "inverse": 1 / cap, "half": cap / 2, "twice": cap * 2, "one": 1, "two": 2, "centre": 0.5}
    weights, x = {name: np.float32(number) for name, number in numbers.items()}, np.float32([[-4, -0.1, 0, 2]]) * cap
    passes = scope.load_passes([tutorial / "soft_cap.py"])
    for spelling in SPELLINGS:
        body = re.sub(r"(\w+) = ", r'["/head/\1"] \1 = ' if named else r"\1 = ", spelling)
        model = load_model(save_model(tutorial, f"g (float[n, 4] x) => (float[n, 4] y) {{ {body} }}", weights=weights))
        log = fuse(model, passes)
        assert len(log.fusions) == 1, (spelling, log.refusals)
        fusion = log.fusions[0]
        assert (fusion.scope, fusion.op) == ("/head" if named else "/soft_cap", "soft_cap"), spelling
        assert len(model.graph.nodes) == 1 and fusion.attributes["cap"] == pytest.approx(cap, rel=1e-6), spelling
        np.testing.assert_allclose(evaluate(model.graph, [x])[0], cap * np.tanh(x / cap), rtol=1e-5)


def test_residual_branches(tutorial):
    conversion = converter.convert(TRANSFORMER, tutorial / "out", emit="onnx", plugins=tutorial / "residual.py")
    branches = [{node.op_type for node in fusion.before} for fusion in conversion.fusions if fusion.op == "residual"]
    assert sum("gelu" in branch for branch in branches) == 2 and conversion.check.verdict.name == "PASSED"


def test_soft_cap_kernel(tutorial):
    run_tests_in(tutorial / "test_soft_cap_kernel.py")


def test_the_assertions_fail_with_the_reason(tutorial):
    given = runpy.run_path(str(tutorial / "test_soft_cap.py"))
    good, bad, soft_cap = given["MODEL"].replace("OUTER", "30"), given["MODEL"].replace("OUTER", "31"), given["SoftCap"]
    with pytest.raises(AssertionError, match=r"0 fusions, not at least 1\n.*declined.*curve of soft_cap.*off by 0.03"):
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


@pytest.mark.parametrize("package", [scope, match])
def test_the_reference_names_the_whole_api(package):
    reference = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("scope-api.md", "matching.md"))
    assert [name for name in package.__all__ if not re.search(rf"\b{name}\b", reference)] == []
