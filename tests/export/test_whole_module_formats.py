"""The formats that hand the module to another compiler: SavedModel, IREE and portable StableHLO."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, save

import converter
from converter.errors import InvalidOptionError, InvalidParameterError, UnsupportedDeviceError, UnsupportedOpError
from converter.export import portable
from converter.export.formats.savedmodel import SavedModelFormat
from converter.runtime import Executor, Program
from tests.single_op import normal
from tests.support import ROOT, cli, run_onnx, save_model

TOOLS = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
PLAIN = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
# No processor has both XOP, which this one brings, and the instruction sets of the last ten years.
OTHER_PROCESSOR = "iree-cpu:bdver4"
x86_only = pytest.mark.skipif(os.uname().machine != "x86_64", reason="names a processor of x86")


@pytest.mark.parametrize("emit", ["savedmodel", "iree"])
def test_a_size_that_depends_on_data_is_refused(tmp_path, emit):
    model = save_model(tmp_path, "g (float[n] x) => (int64[1, m] y) { [find] y = NonZero(x) }")
    ran = cli(model, "-o", tmp_path / "out", "--emit", emit)
    assert ran.status == 3 and "'find' (a size depends on data)" in " ".join(ran.text.split())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("emit", "narrow"), [("savedmodel", ml_dtypes.int4), ("iree", ml_dtypes.float8_e4m3fn)])
def test_weights_of_narrow_types_keep_their_values(tmp_path, emit, narrow):
    text = """g (float[20] x) => (float[20] y) <float one = {1}> {
        a = DequantizeLinear(small, one) b = DequantizeLinear(bytes, one) c = Add(a, b) y = Where(keeps, c, x)
    }"""
    steps = np.arange(20)
    weights = {"small": (steps % 16 - 8).astype(narrow), "bytes": (steps * 13).astype(np.uint8)}
    model = save_model(tmp_path, text, opset=21, weights=weights | {"keeps": steps % 5 > 0})
    assert converter.convert(model, tmp_path / "out", emit=emit).check.verdict == "passed"


def test_a_saved_model_offers_the_names_of_the_source(tmp_path):
    import tensorflow as tf

    names = ["input:0", "onnx::Gemm_0", "0", "input_0", "self"]
    declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"]) for name in [*names, "sum/y:0"]]
    graph = helper.make_graph([helper.make_node("Sum", names, ["sum/y:0"])], "g", declared[:-1], declared[-1:])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), tmp_path / "m.onnx")
    done = converter.convert(tmp_path / "m.onnx", tmp_path / "out", emit="savedmodel")
    renamed = json.loads((done.output / "report.json").read_text())["details"]["renamed inputs"]
    assert done.check.verdict == "passed" and renamed == {"input_0": "input_0_", "self": "self_"}
    loaded = tf.saved_model.load(str(done.output))
    got = loaded.signatures["serving_default"](**{renamed.get(name, name): tf.ones(7) for name in names})
    assert got["sum/y:0"].numpy().tolist() == [5] * 7


def test_a_saved_model_refuses_sizes_that_its_module_takes_for_equal(tmp_path):
    model = save_model(tmp_path, "g (float[n, n] x) => (float[n, n] y) { t = Transpose(x) y = Add(x, t) }")
    run = SavedModelFormat().open(converter.convert(model, tmp_path / "out", emit="savedmodel", check=False).output).run
    assert run({"x": np.ones((3, 3), np.float32)})["y"].sum() == 18
    with pytest.raises(InvalidParameterError, match="TensorFlow"):
        run({"x": np.ones((3, 2), np.float32)})


def test_tensorflow_cannot_take_branches_of_different_shapes(tmp_path):
    text = """g (float[n] x, bool c) => (float[m] y) { [choice] y = If(c) <
        then_branch = t () => (float[k] a) { a = Concat <axis = 0> (x, x) },
        else_branch = e () => (float[n] b) { b = Neg(x) }>
    }"""
    with pytest.raises(UnsupportedOpError, match=r"stablehlo\.if: 1, such as 'choice'"):
        converter.convert(save_model(tmp_path, text), tmp_path / "out", emit="savedmodel")


def test_the_oldest_artifact_keeps_composites_and_has_no_chlo(tmp_path):
    text = "g (float[n, 4] x) => (float[n, 4] y) { a = Gelu(x) b = Softmax(a) y = Tan(b) }"
    model = save_model(tmp_path, text, opset=20)
    done = converter.convert(model, tmp_path / "out", emit="stablehlo", stablehlo_version=portable.OLDEST)
    artifact = (done.output / "model.mlirbc").read_bytes()
    module = portable.deserialised(artifact)
    assert done.check.verdict == "passed" and f"StableHLO_v{portable.OLDEST}".encode() in artifact
    assert '"hlir.gelu"' in module and "axes = array<i64: 1>" in module and "chlo." not in module


@pytest.mark.parametrize("version", ["0.9.0", "99.0.0", "1.0", "latest", ""])
def test_an_unknown_version_is_refused(tmp_path, version):
    with pytest.raises(InvalidOptionError, match=r"from 0\.19\.0 to"):
        converter.convert(save_model(tmp_path, PLAIN), tmp_path / "out", emit="stablehlo", stablehlo_version=version)


def test_a_type_that_is_newer_than_the_version_is_refused(tmp_path):
    model = save_model(tmp_path, "g (float[2] x) => (float[2] y) { a = Cast <to = 23> (x) y = Cast <to = 1> (a) }", 24)
    with pytest.raises(UnsupportedOpError, match=r"StableHLO 1\.0\.0 cannot hold .*f4E2M1FN"):
        converter.convert(model, tmp_path / "out", emit="stablehlo")


def test_the_example_runs_on_iree_which_tests_the_sizes_and_exits_quietly(tmp_path):
    text = """g (int64[b, s] ids, int64[b, s] mask, int64[b, s] kinds) => (float[b, s, 4] y) <int64[1] zero = {0}> {
        some = Add(ids, mask) all = Add(some, kinds) words = Gather(table, all) length = Shape <start = 1> (ids)
        places = Slice(table, zero, length, zero) y = Add(words, places)
    }"""
    model, out = save_model(tmp_path, text, weights={"table": normal(20, 4)}), tmp_path / "out"
    command = [sys.executable, "-c", "from converter.cli.app import run; run()", model, "-o", out, "--emit", "iree"]
    converted = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert "Check passed" in converted.stdout and converted.stderr == ""

    def embed(ids):
        script = [ROOT / "examples/iree/embed.sh", out, " ".join(map(str, ids)), f"--output=@{tmp_path}/y.npy"]
        return subprocess.run(script, capture_output=True, text=True, env=TOOLS)

    for ids in ([7], [3, 1, 4]):
        feeds = {"ids": np.array([ids]), "mask": np.ones((1, len(ids)), int), "kinds": np.zeros((1, len(ids)), int)}
        assert embed(ids).returncode == 0
        np.testing.assert_allclose(np.load(tmp_path / "y.npy"), run_onnx(model, feeds)["y"], atol=1e-6)
    assert "the sizes must satisfy" in embed([1] * 21).stderr


@x86_only
def test_code_for_another_processor_is_written_and_refuses_to_load(tmp_path):
    done = converter.convert(save_model(tmp_path, PLAIN), tmp_path / "out", emit="iree", arch=OTHER_PROCESSOR)
    assert done.check.verdict == "not checked" and "which this one lacks" in done.check.reason
    command = ["iree-run-module", f"--module={done.output}/model.vmfb", "--function=main", "--input=2xf32=1"]
    ran = subprocess.run(command, capture_output=True, text=True, env=TOOLS)
    assert ran.returncode > 0 and "which this one lacks" in ran.stderr


@x86_only
def test_the_runtime_refuses_such_code_too(tmp_path):
    program = Program.from_folder(converter.convert(save_model(tmp_path, PLAIN), tmp_path / "out", check=False).output)
    with pytest.raises(UnsupportedDeviceError, match="which this one lacks"):
        Executor(program.compile(arch=OTHER_PROCESSOR)).run({"x": normal(2)})


def test_iree_takes_only_its_own_targets(tmp_path):
    with pytest.raises(InvalidOptionError, match="iree-cpu or iree-cuda, not 'xla-cpu'"):
        converter.convert(save_model(tmp_path, PLAIN), tmp_path / "out", emit="iree", arch="xla-cpu")
