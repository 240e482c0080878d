import json
import re

import numpy as np
import pytest

from converter import convert
from tests.support import EXAMPLE, cli, run_hlir, run_onnx, save_model

RANDOM = np.random.default_rng(0)


def matrix(scale=1.0, rows=32, columns=32):
    return (RANDOM.normal(size=(rows, columns)) * scale / np.sqrt(rows)).astype("f")


def factor_types(folder):
    text = (folder / "model.mlir").read_text()
    return re.findall(r"dot_general.*: \(tensor<[^>]*?(b?f\d+)>.*-> tensor<[^>]*?(b?f\d+)>", text)


def error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def chain(folder, middle, weights):
    """Dense layers in scopes of their own, around the lines of `middle`, which make `b` of `a`."""
    layers = [f'["/layer{n}/MatMul"] h{n + 1} = MatMul({"b" if n == 3 else f"h{n}"}, w{n})' for n in range(8)]
    layers.insert(3, f"a = Identity(h3) {middle}")
    text = f"m (float[n, 32] h0) => (float[n, 32] h8) {{ {' '.join(layers)} }}"
    return save_model(folder, text, weights={f"w{n}": matrix() for n in range(8)} | weights)


@pytest.mark.parametrize(("precision", "half"), [("fp16", "f16"), ("bf16", "bf16")])
def test_products_and_weights_are_half_and_the_interface_is_not(tmp_path, precision, half):
    whole = convert(EXAMPLE, tmp_path / "whole", check=False)
    narrow = convert(EXAMPLE, tmp_path / "half", precision=precision, max_error=2e-2)
    assert narrow.check.verdict == "passed"
    assert 0 < narrow.check.outputs[0].max_rel_error < 2e-2
    assert set(factor_types(narrow.output)) == {(half, "f32")}
    sizes = [(each.output / "weights.safetensors").stat().st_size for each in (narrow, whole)]
    assert sizes[0] < 0.6 * sizes[1]


@pytest.mark.parametrize("options", [{"emit": "onnx"}, {"enable": "layers"}])
def test_other_forms_take_it_too(tmp_path, options):
    conversion = convert(EXAMPLE, tmp_path / "out", precision="fp16", **options)
    assert conversion.check.verdict == "passed"
    assert conversion.details["kept in float32"] == {}
    assert 1e-5 < conversion.check.outputs[0].max_rel_error < 1e-2


def test_exactly_the_scope_that_overflows_is_kept(tmp_path):
    middle = '["/big/Up"] up = MatMul(a, large) ["/big/Down"] b = MatMul(up, small)'
    model = chain(tmp_path, middle, {"large": matrix(3e4), "small": matrix(1 / 3e4)})
    conversion = convert(model, tmp_path / "out", precision="fp16")
    assert conversion.check.verdict == "passed"
    kept = json.loads((conversion.output / "report.json").read_text())["details"]["kept in float32"]
    assert list(kept) == ["/big"]
    assert "too much for float16" in kept["/big"]
    assert [factors for factors, _ in factor_types(conversion.output)].count("f32") == 2


def test_exactly_the_scope_that_cancels_its_digits_is_kept_after_few_runs(tmp_path):
    middle = '["/lossy/Add"] up = Add(a, offset) ["/lossy/Sub"] b = Sub(up, offset)'
    conversion = convert(chain(tmp_path, middle, {"offset": np.float32(1000)}), tmp_path / "out", precision="fp16")
    assert conversion.check.verdict == "passed"
    assert list(conversion.details["kept in float32"]) == ["/lossy"]
    assert int(re.search(r"(\d+) runs", conversion.details["precision"])[1]) <= 10


def test_positions_statistics_and_fills_survive_lengths_beyond_the_samples(tmp_path):
    text = """m (float[n, 32] x, bool[n, 1] seen) => (float[n, 32] y) {
        length = Shape<end = 1>(x)  count = Squeeze(length)  steps = Range(zero, count, one)
        positions = Cast<to = 1>(steps)  column = Unsqueeze(positions, last)
        angles = MatMul(column, frequencies)  turns = Sin(angles)
        h = MatMul(x, w)  turned = Mul(h, turns)
        squares = Mul(h, h)  total = ReduceSum(squares, first)  mean = Div(total, total)  scaled = Mul(turned, mean)
        masked = Where(seen, h, fill)  top = ReduceMax(masked, first)  shifted = Sub(scaled, top)
        y = MatMul(shifted, v)
    }"""
    weights = {"zero": 0, "one": 1, "first": [0], "last": [1], "fill": np.float32(-1e9), "w": matrix(), "v": matrix()}
    model = save_model(tmp_path, text, weights=weights | {"frequencies": matrix(rows=1)})
    short = {"x": RANDOM.normal(size=(6, 32)).astype("f"), "seen": np.arange(6)[:, None] < 4}
    conversion = convert(model, tmp_path / "out", precision="fp16", inputs=short, check=False)
    assert [factors for factors, _ in factor_types(conversion.output)] == ["f32", "f16", "f16"]
    long = {"x": RANDOM.normal(size=(70_000, 32)).astype("f") * 100, "seen": np.arange(70_000)[:, None] < 4}
    assert error(run_hlir(conversion.output, long)["y"], run_onnx(model, long)["y"]) < 2e-3


def test_products_in_branches_and_in_a_plugins_group_are_half(tmp_path):
    middle = """positive = Greater(total, zero)  b = If(positive) <
        then_branch = yes () => (float[n, 32] p) { ["/yes/MatMul"] p = MatMul(a, u) },
        else_branch = no () => (float[n, 32] q) { ["/no/MatMul"] q = MatMul(a, v) }>"""
    weights = {"u": matrix(), "v": matrix(), "zero": np.float32(0)}
    model = chain(tmp_path, f"total = ReduceSum<keepdims = 0>(h0) {middle}", weights)
    (plugin := tmp_path / "group.py").write_text(cli("scopes", model, "--template", "layer5").text)
    conversion = convert(model, tmp_path / "out", precision="fp16", plugins=plugin)
    assert conversion.check.verdict == "passed"
    assert conversion.fusions
    assert set(factor_types(conversion.output)) == {("f16", "f32")}


def test_the_user_keeps_scopes_by_name(tmp_path):
    model, out = chain(tmp_path, "b = Relu(a)", {}), tmp_path / "out"
    ran = cli(model, "-o", out, "--precision", "fp16", "--keep-float32", "layer[12]", "--keep-float32", "layer7")
    assert (ran.status, ran.text.count(": --keep-float32")) == (0, 3)
    assert "".join(factors[1] for factors, _ in factor_types(out)) == "13311113"
    assert cli("check", model, out).status == 0


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        ("--precision bf16 --max-error 1e-6", 1, "cannot be met"),
        ("--precision bf16 --emit onnx", 3, "does not run bfloat16"),
        ("--precision fp16 --keep-float32 layr1", 2, "fits no scope"),
        ("--precision fp16 --max-error nan", 2, "finite number"),
        ("--max-error 0.1", 2, "need --precision"),
    ],
)
def test_refusals_write_nothing(tmp_path, flags, status, said):
    ran = cli(chain(tmp_path, "b = Relu(a)", {}), "-o", tmp_path / "out", *flags.split())
    assert ran.status == status
    assert said in ran.text
    assert not (tmp_path / "out").exists()


def test_the_check_fails_where_other_inputs_overflow(tmp_path):
    model, out = chain(tmp_path, "b = Relu(a)", {}), tmp_path / "out"
    convert(model, out, precision="fp16", check=False)
    np.savez(tmp_path / "large.npz", h0=np.full((2, 32), 1e6, "f"))
    assert cli("check", model, out, "--inputs", tmp_path / "large.npz").status == 1


def test_a_half_source_keeps_half_factors_and_sums_in_float32(tmp_path):
    text = """m (float16[4, 32] x) => (float16[4, 4] y) {
        a = MatMul(x, w)  b = Gemm<transB = 1, alpha = 0.001>(a, w)  y = Einsum<equation = "ik,jk->ij">(b, b)
    }"""
    conversion = convert(save_model(tmp_path, text, weights={"w": matrix(100).astype("e")}), tmp_path / "out")
    assert conversion.check.verdict == "passed"
    assert factor_types(conversion.output) == [("f16", "f32")] * 3
