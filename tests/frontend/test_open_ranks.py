"""Ranks that depend on the inputs, and branches that do not fit them."""

import re
import shlex

import numpy as np
import onnx
import pytest

import converter
from converter.errors import ScopeFuseError
from tests.single_op import normal
from tests.support import cli, run_hlir, run_onnx, save_model

WEIGHTS = {"w": normal(6, 2), "last": np.array([-1]), "one": np.array([1]), "zero": np.float32(0)}
SQUEEZE_LAST = """shape = Shape(x)  size = Gather(shape, last)  is_one = Equal(size, one)
    s = If(is_one) <then_branch = t () => (float[] a) { a = Squeeze(x, last) },
                    else_branch = e () => (float[] b) { b = Identity(x) }>"""
TWO_RATES = """g (float[b, t] x, int64 rate) => (float[b, 2] y) <int64 high = {16000}, float[1, 2] v = {1, 2}> {
    wide = Equal(rate, high)
    y = If(wide) <then_branch = t () => (float[] a) { a = MatMul(x, w) },
                  else_branch = e () => (float[] c) { c = MatMul(x, v) }> }"""


def converted(folder, text, **options):
    source = save_model(folder, text, weights=WEIGHTS)
    return source, converter.convert(source, folder / "out", **{"check": False, **options})


def assert_agrees(source, result, **feeds):
    got = run_hlir(result.output, feeds) if result.emit == "hlir" else run_onnx(result.output / "model.onnx", feeds)
    np.testing.assert_allclose(got["y"], run_onnx(source, feeds)["y"], atol=1e-5, strict=True)


@pytest.mark.parametrize("emit", ["hlir", "onnx"])
def test_the_only_rank_that_fits_is_taken_and_what_follows_is_fused(tmp_path, emit):
    head = 'd = Einsum<equation = "ij,jk">(s, w)  y = Softmax(d)'
    text = f"g (float[b, 6, t] x) => (float[b, 2] y) {{ {SQUEEZE_LAST}  {head} }}"
    source, result = converted(tmp_path, text, emit=emit)
    assert (result.outputs, result.notes, result.fusion_counts) == ({"y": "float32[b, 2]"}, [], {"softmax": 1})
    assert_agrees(source, result, x=normal(3, 6, 1))
    with pytest.raises(Exception, match=r"cannot run on these inputs|Dimension of input"):
        assert_agrees(source, result, x=normal(3, 6, 2))


def test_ranks_that_meet_again_are_all_kept(tmp_path):
    text = """g (float[n] x) => (float y) { m = Greater(x, zero)  n = NonZero(m)  t = Transpose(n)  i = Squeeze(t)
        found = Gather(x, i)  y = ReduceSum<keepdims = 0>(found) }"""
    source, result = converted(tmp_path, text)
    assert not result.notes
    for x in ([1, -2, 3], [-1, 2, -3], [-1, -2, -3]):
        assert_agrees(source, result, x=np.float32(x))


def test_a_rank_that_reaches_the_outputs_is_required(tmp_path):
    source, result = converted(tmp_path, "g (float[b, 6, 1] x) => (float[b, 2] y) { s = Squeeze(x)  y = MatMul(s, w) }")
    assert "only where b is not 1" in result.notes[0]
    assert_agrees(source, result, x=normal(2, 6, 1))
    with pytest.raises(ScopeFuseError, match="only where b is not 1"):
        run_hlir(result.output, {"x": normal(1, 6, 1)})
    assert_agrees(source, converter.convert(source, tmp_path / "onnx", emit="onnx", check=False), x=normal(1, 6, 1))


@pytest.mark.parametrize(
    ("declared", "example", "expected"),
    [("[b, 6]", None, "[b, 6]"), ("[b, 6, t]", None, "[b, 6, t]"), ("[b, 6]", (2, 6, 3), "[b, 6, t]")],
)
def test_the_example_and_else_the_file_choose_the_rank(tmp_path, declared, example, expected):
    text = f"g (float[b, 6, t] x) => (float{declared} y) {{ {SQUEEZE_LAST}  y = Relu(s) }}"
    _, result = converted(tmp_path, text, inputs=example and {"x": normal(*example)})
    assert result.outputs == {"y": f"float32{expected}"}


def test_a_branch_that_does_not_fit_pinned_shapes_gives_no_numbers(tmp_path):
    x, high, low = normal(1, 6), np.array(16000), np.array(8000)
    source, result = converted(tmp_path, TWO_RATES, input_shapes="x:1,6", check=True, inputs={"x": x, "rate": high})
    assert result.check.verdict == "passed" and "else_branch" in result.notes[0]
    assert np.isnan(run_hlir(result.output, {"x": x, "rate": low})["y"]).all()

    result = converter.convert(source, tmp_path / "onnx", input_shapes="x:1,6", emit="onnx", check=False)
    onnx.checker.check_model(result.output / "model.onnx", full_check=True)
    assert_agrees(source, result, x=x, rate=high)
    with pytest.raises(Exception, match="out of data bounds"):
        run_onnx(result.output / "model.onnx", {"x": x, "rate": low})


def test_a_damaged_branch_is_still_refused(tmp_path):
    with pytest.raises(ScopeFuseError, match="input 'B' is missing"):
        converted(tmp_path, TWO_RATES.replace("MatMul(x, v)", "MatMul(x)"))


def test_an_example_gives_a_rank_and_pins_nothing(tmp_path):
    source, result = converted(
        tmp_path, "g (float[] x) => (float[] y) { y = MatMul(x, w) }", inputs={"x": normal(2, 6)}
    )
    assert_agrees(source, result, x=normal(5, 6))
    assert cli("check", source, result.output).status == 0


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ('g (float[b, 4, c] "a x") => (float[] y) { y = DFT("a x") }', "--input-shape"),
        ("g (float[2, 6] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }", "--freeze"),
        ("g (float[2, 6] x) => (string[2, 6] y) { r = Relu(x)  y = Cast<to = 8>(r) }", "--out-nodes"),
        ("g (string[2, 6] x) => (float[2, 6] y) { r = Cast<to = 1>(x)  y = Relu(r) }", "--in-nodes"),
    ],
)
def test_a_refusal_names_a_flag_that_cures_it(tmp_path, text, flag):
    source, sample = save_model(tmp_path, text), tmp_path / "sample.npz"
    np.savez(sample, **{"a x": normal(2, 4, 1), "axes": np.array([1])})
    command = [source, "-o", tmp_path / "out", "--no-check", "--inputs", sample]
    refusal = cli(*command)
    assert refusal.status == 3
    assert cli(*command, *shlex.split(re.findall(rf'{flag} (?:"[^"]+"|axes)', refusal.text)[0])).status == 0


@pytest.mark.parametrize("spelled", ["rate=16000", "rate = 16_000"])
def test_a_frozen_value_can_be_typed(tmp_path, spelled):
    _, result = converted(tmp_path, TWO_RATES, freeze=spelled, check=True)
    assert (list(result.inputs), result.check.verdict) == (["x"], "passed")


@pytest.mark.parametrize("spelled", ["rate=high", "rate=0.5", "rate=[1, [2]]", "rate=", "rate=[1, 2]"])
def test_a_frozen_value_that_does_not_fit_is_refused(tmp_path, spelled):
    assert cli(save_model(tmp_path, TWO_RATES, weights=WEIGHTS), "--freeze", spelled, "-o", tmp_path / "o").status == 2
