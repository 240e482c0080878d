import json
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

from converter import convert
from converter.accuracy import Verdict, references
from converter.errors import InvalidOptionError, InvalidParameterError
from converter.scope import register_lowering
from tests.support import cli, save_model

TWO_STEPS = "g (float[n, 4] x, float[4] b) => (float[n, 4] y) { [first] h = Tanh(x) [second] y = Add(h, b) }"
X, B = np.linspace(-2, 2, 8, dtype=np.float32).reshape(2, 4), np.arange(4, dtype=np.float32)


@register_lowering("", "Add")
def slightly_wrong_add(a, b):
    return a + b * 1.001


@pytest.fixture
def check(tmp_path):
    def run(text, weights=None, opset=18, **options):
        return convert(save_model(tmp_path, text, opset, weights), tmp_path / "out", **options).check

    return run


@pytest.mark.parametrize(
    "options",
    [{}, {"emit": "onnx"}, {"out_nodes": "first"}, {"in_nodes": "h"}, {"freeze": "b", "inputs": {"b": B}}],
)
def test_a_right_conversion_passes(check, options):
    result = check(TWO_STEPS, **options)
    assert result.verdict is Verdict.PASSED and result.localisation is None
    assert result.outputs[0].max_rel_error < 1e-6


@pytest.mark.parametrize("options", [{}, {"in_nodes": "h"}, {"freeze": "b", "inputs": {"b": B}}])
def test_a_sabotaged_lowering_fails(check, options):
    result = check(TWO_STEPS, plugins=[slightly_wrong_add], **options)
    assert result.verdict is Verdict.FAILED
    assert [fault.node for fault in result.localisation.faults] == ["second"]


def test_tolerances_can_be_given(check):
    assert check(TWO_STEPS, plugins=[slightly_wrong_add], rtol=0.01).verdict is Verdict.PASSED
    with pytest.raises(InvalidOptionError, match="--atol"):
        check(TWO_STEPS, atol=float("nan"))


def test_recorded_outputs_replace_the_reference(check):
    inputs, right = {"x": X, "b": B}, np.tanh(X.astype(np.float64)) + B
    assert check(TWO_STEPS, inputs=inputs, expect={"y": right}).verdict is Verdict.PASSED
    wrong = check(TWO_STEPS, inputs=inputs, expect={"y": right + 0.01})
    assert wrong.verdict is Verdict.FAILED and not wrong.localisation.faults
    assert "Check the --expect file" in wrong.localisation.notes[0]
    with pytest.raises(InvalidParameterError, match="no output 'z'"):
        check(TWO_STEPS, inputs=inputs, expect={"z": right})
    with pytest.raises(InvalidOptionError, match="lacks 'b'"):
        check(TWO_STEPS, inputs={"x": X}, expect={"y": right})


def test_a_random_output_is_not_checked_but_its_neighbour_is(check):
    text = "g (float[9] x) => (float[9] noisy, float[9] y) { noisy = RandomNormalLike(x) y = Add(x, x) }"
    result = check(text)
    assert [output.verdict for output in result.outputs] == [Verdict.NOT_CHECKED, Verdict.PASSED]
    assert result.reason == "1 of 2 outputs went unchecked"
    assert check(text, plugins=[slightly_wrong_add]).verdict is Verdict.FAILED


def test_an_output_of_nothing_but_nan_proves_nothing(check):
    text = "g (float[9] x) => (float[9] y) { e = Exp(x) n = Neg(e) y = Sqrt(n) }"
    assert check(text).verdict is Verdict.NOT_CHECKED


def test_an_output_that_is_only_rounding_noise_is_not_called_wrong(check):
    text = "g (float[64, 999] x) => (y) { m = ReduceMean(x, a) d = Sub(x, m) y = ReduceMean(d, a) }"
    result = check(text, {"a": np.array([1])})
    assert result.verdict is Verdict.NOT_CHECKED and "last bit" in result.reason


def test_a_float_mask_does_not_make_a_fault_look_like_noise(check):
    text = """
    g (float[1, 9] x, float[1, 9] mask) => (y) <float one = {1}, float fill = {-1e9}> {
        hidden = Sub(one, mask)
        bias = Mul(hidden, fill)
        scores = Add(bias, x)
        y = Softmax(scores)
    }"""
    assert check(text, plugins=[slightly_wrong_add]).verdict is Verdict.FAILED


def test_a_model_that_no_reference_runs_says_why(check):
    result = check("g (double[3] x) => (double[3] y) { y = Atanh(x) }")
    assert result.verdict is Verdict.NOT_CHECKED
    assert "Atanh" in result.reason and "--expect" in result.reason


def test_bfloat16_goes_in_and_comes_out(check):
    text = "g (bfloat16[5] x) => (bfloat16[5] y) { w = Cast<to=1>(x) e = Exp(w) y = Cast<to=16>(e) }"
    result = check(text, inputs={"x": np.arange(5).astype(ml_dtypes.bfloat16)})
    assert (result.verdict, result.outputs[0].narrowest_type) == (Verdict.PASSED, "bfloat16")


def test_nodes_may_share_a_name(check):
    assert check(TWO_STEPS.replace("second", "first")).verdict is Verdict.PASSED


@pytest.mark.parametrize("linked", [False, True])
def test_a_cut_model_reads_its_external_data_in_place(tmp_path, linked):
    text = "g (float[n, 64] x) => (y) { h = MatMul(x, w) a = Add(h, h) y = Relu(a) }"
    model = onnx.load(save_model(tmp_path, text, weights={"w": np.eye(64, dtype=np.float32)}))
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    onnx.save(model, tmp_path / "blobs/model.onnx", save_as_external_data=True, location="weights.bin")
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    path = tmp_path / ("snapshot" if linked else "blobs") / "model.onnx"
    assert convert(path, tmp_path / "whole").check.verdict is Verdict.PASSED
    assert convert(path, tmp_path / "cut", out_nodes="a").check.verdict is Verdict.PASSED


GRAPH_DEF = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: -1 } dim { size: 4 } } } } }
node { name: "one/tanh" op: "Tanh" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
node { name: "two/add" op: "AddV2" input: "x" input: "one/tanh" attr { key: "T" value { type: DT_FLOAT } } }
"""


@pytest.fixture
def graph_def(tmp_path):
    (tmp_path / "graph.pbtxt").write_text(GRAPH_DEF)
    return tmp_path / "graph.pbtxt"


def test_tensorflow_is_the_reference_where_it_is_installed(graph_def, tmp_path):
    pytest.importorskip("tensorflow")
    result = convert(graph_def, tmp_path / "out").check
    assert (result.verdict, result.reference, result.notes) == (Verdict.PASSED, "TensorFlow", [])


def test_without_tensorflow_the_importer_is_said_to_be_unchecked(graph_def, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    result = convert(graph_def, tmp_path / "out").check
    assert (result.verdict, result.notes) == (Verdict.PASSED, [references.IMPORTER_UNCHECKED])
    sabotaged = convert(graph_def, tmp_path / "bad", plugins=[slightly_wrong_add]).check
    assert [fault.scope for fault in sabotaged.localisation.faults] == ["/two"]


def test_an_nhwc_network_is_localised_layer_by_layer(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    window = "".join(f'attr {{ key: "{key}" value {{ list {{ i: [1, 2, 2, 1] }} }} }}' for key in ("ksize", "strides"))
    pool = f'op: "MaxPool" {window} attr {{ key: "padding" value {{ s: "VALID" }} }}'
    text = f"""
    node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
           attr {{ key: "shape" value {{ shape {{ dim: [{{size: 1}}, {{size: 8}}, {{size: 8}}, {{size: 3}}] }} }} }} }}
    node {{ name: "one/pool" input: "x" {pool} }}
    node {{ name: "two/add" op: "AddV2" input: ["one/pool", "one/pool"] }}
    node {{ name: "three/pool" input: "two/add" {pool} }}
    """
    (tmp_path / "graph.pbtxt").write_text(text)
    result = convert(tmp_path / "graph.pbtxt", tmp_path / "out", plugins=[slightly_wrong_add]).check
    assert [fault.scope for fault in result.localisation.faults] == ["/two"]


def test_the_command_checks_with_the_recorded_settings(tmp_path):
    model = save_model(tmp_path, TWO_STEPS)
    assert cli(model, "-o", tmp_path / "out", "--out-nodes", "h", "--input-shape", "x:3,4", "--no-check").status == 0
    ran = cli("check", model, tmp_path / "out", "--json")
    result = json.loads(ran.text)
    assert (ran.status, result["verdict"], result["samples"][0]) == (0, "passed", {"x": "float32[3, 4]"})


def test_the_command_refuses_another_models_folder(tmp_path):
    assert cli(save_model(tmp_path, TWO_STEPS), "-o", tmp_path / "out", "--no-check").status == 0
    other = save_model(tmp_path, "g (float[2] a) => (float[2] y) { y = Relu(a) }", name="other.onnx")
    ran = cli("check", other, tmp_path / "out")
    assert ran.status == 2 and "converted from another model" in ran.text
    assert cli("check", other, tmp_path).status == 2


def test_files_that_do_not_run_fail(tmp_path):
    model = save_model(tmp_path, TWO_STEPS)
    assert cli(model, "-o", tmp_path / "out", "--no-check").status == 0
    (tmp_path / "out/model.mlir").write_text("module {")
    ran = cli("check", model, tmp_path / "out")
    assert ran.status == 1 and "the written files do not run" in ran.text
    assert ran.text.count("blame") == 1 and "/ (model), blame: files" in ran.text
