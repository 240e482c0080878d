"""Plugins add transforms and formats with public names alone, and the check runs what they write."""

import json
import re
import zipfile

import numpy as np
import onnx
import pytest

import converter
from converter.errors import InternalError, InvalidOptionError, LibraryLoadError
from converter.export import HlirFormat, register_format
from converter.graph import op
from converter.transform import Transform, register_transform
from tests.support import EXAMPLE, ROOT, cli, run_onnx, save_model

PAGE = (ROOT / "docs/transforms-and-formats.md").read_text(encoding="utf-8")
WEIGHT = np.random.default_rng(0).normal(size=(3, 8)).astype(np.float32)
BRANCHING = """g (float[n, 3] x, bool c) => (float[n, 8] y) {
    y = If(c) <then_branch = t () => (float[n, 8] a) { p = MatMul(x, w) s = Sigmoid(p) a = Mul(p, s) },
               else_branch = e () => (float[n, 8] b) { b = MatMul(x, w) }>
}"""


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path, BRANCHING, weights={"w": WEIGHT})


@pytest.fixture
def plugins(tmp_path):
    """The examples of the docs, each in the file that its first line names."""
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.DOTALL):
        (tmp_path / name).write_text(code)
    return tmp_path


def test_a_transform_runs_when_its_flag_is_given_and_is_checked(model, plugins, tmp_path):
    out, plugin = tmp_path / "out", ["--plugin", plugins / "narrow_products.py"]
    ran = cli("--narrow-products", "float16", model, "-o", out, "--emit", "onnx", *plugin)
    assert "Check passed" in ran.text and "narrowed products: 2" in ran.text
    assert json.loads((out / "report.json").read_text())["details"] == {"narrowed products": 2}
    x = np.ones((1, 3), np.float32)
    got = run_onnx(out / "model.onnx", {"x": x, "c": np.array(False)})["y"]
    np.testing.assert_allclose(got, x @ WEIGHT.astype(np.float16), atol=2e-3)
    assert np.abs(got - x @ WEIGHT).max() > 1e-5
    assert cli("check", model, out, *plugin).status == 0
    assert cli("check", model, out, *plugin, "--rtol", "1e-7", "--atol", "0").status == 1
    assert "narrow_products.py: --narrow-products needs a plugin" in cli("check", model, out).text
    assert converter.convert(model, out, plugins=plugin[1], check=False).details == {}
    assert "--narrow-products" in cli("convert", *plugin, "--help").text


def test_a_transform_may_change_the_inputs_and_outputs(model, plugins, tmp_path):
    done = converter.convert(model, tmp_path / "out", emit="onnx", plugins=plugins / "columns.py")
    assert done.check.verdict == "passed"
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    got = run_onnx(done.output / "model.onnx", {"x": x.T.copy(), "c": np.array(False)})["y"]
    np.testing.assert_allclose(got, (x @ WEIGHT).T, rtol=1e-5, atol=1e-6)


def test_a_format_is_written_and_run_by_its_plugin(model, plugins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = cli(model, "--emit", "zip", "--zip-level", "9", "--plugin", "zipped.py")
    assert "Check passed" in ran.text and "model.zip on onnxruntime" in ran.text
    assert zipfile.ZipFile("model.zip/model.zip").namelist() == ["model.onnx"]
    assert "no faulty scope" in cli("check", model, "model.zip", "--plugin", "zipped.py").text
    assert "zipped.py: --emit: there is no format 'zip'" in cli("check", model, "model.zip").text
    assert "--zip-level needs --emit zip" in cli(model, "--zip-level", "9", "--plugin", "zipped.py").text


def test_a_transform_that_changes_nothing_keeps_the_ops_and_their_names(tmp_path):
    same = register_transform("same")(type("Same", (Transform,), {}))
    written = [
        converter.convert(EXAMPLE, tmp_path / name, emit="onnx", check=False, plugins=plugins).output / "model.onnx"
        for name, plugins in (("plain", []), ("copied", [same]))
    ]
    plain, copied = ([n.name for n in onnx.load(path).graph.node if n.op_type == "MatMul"] for path in written)
    assert plain and plain == copied
    plain, copied = (sorted(node.op_type for node in onnx.load(path).graph.node) for path in written)
    assert plain == copied


def test_the_check_pins_a_wrong_transform_on_its_scope(tmp_path):
    @register_transform("wrong")
    class Wrong(Transform):
        def on_node(self, node, inputs):
            return op.Sin(inputs[0]) if node.op_type == "Tanh" else None

    text = 'g (float[4] x) => (float[4] y) { ["/a/Exp"] e = Exp(x) ["/b/Tanh"] y = Tanh(e) }'
    done = converter.convert(save_model(tmp_path, text), tmp_path / "out", emit="onnx", plugins=[Wrong])
    assert not done.ok and [fault.scope for fault in done.check.localisation.faults] == ["/b"]


def format_with(name="mine", **members):
    return register_format(name)(type("Mine", (HlirFormat,), members))


@pytest.mark.parametrize(
    ("plugin", "options", "raised", "words"),
    [
        (format_with("onnx"), {}, InvalidOptionError, "two formats are named 'onnx'"),
        (format_with(transforms=["fold"]), {}, InvalidOptionError, "needs the transform 'fold'"),
        (format_with(), {"precison": 1}, InvalidOptionError, "--precison needs a plugin"),
        (format_with(__annotations__={"n": int}, n=1), {"n": "x"}, InvalidOptionError, "mine cannot take 'x'"),
        (format_with(write=lambda *_: 1 / 0), {}, InternalError, r"mine .* ZeroDivisionError.*formats.py, line"),
        (format_with(write=lambda *_: __import__("no_such")), {}, LibraryLoadError, "mine needs a library"),
    ],
)
def test_mistakes_name_their_cause_and_write_nothing(model, tmp_path, plugin, options, raised, words):
    with pytest.raises(raised, match=words):
        converter.convert(model, tmp_path / "out", emit="mine", plugins=[plugin], **options)
    assert list(tmp_path.iterdir()) == [model]


def test_an_installed_package_adds_its_format_and_flag(model, plugins, tmp_path, monkeypatch):
    (info := plugins / "zipped-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: zipped\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[scopefuse.formats]\nzip = zipped\n")
    monkeypatch.syspath_prepend(plugins)
    assert cli(model, "-o", tmp_path / "out", "--emit", "zip", "--zip-level=1", "--no-check").status == 0
    assert zipfile.is_zipfile(tmp_path / "out/model.zip")
