import errno
import json
from pathlib import Path

import numpy as np
import pytest

import converter
from converter.errors import InvalidParameterError, StorageError
from converter.export import weights
from tests.support import cli, save_model

TEXT = "g (float[n, 64] x) => (float[] y) { e = Exp(x)  y = ReduceSum<keepdims=0>(e) }"


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path, TEXT)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_an_earlier_output_is_replaced_but_not_the_files_added_to_it(tmp_path, model):
    out = converter.convert(model, tmp_path / "a" / "out", check=False).output
    assert names(out) == ["model.mlir", "report.json", "weights.safetensors"]
    assert json.loads((out / "report.json").read_text())["version"] == 1
    (out / "notes.txt").write_text("mine")
    converter.convert(model, out, emit="onnx", check=False)
    assert {"model.onnx", "notes.txt"} <= set(names(out))
    assert "model.mlir" not in names(out)
    assert names(out.parent) == ["out"]


@pytest.mark.parametrize("file", ["notes.txt", "report.json"])
def test_a_folder_of_someone_else_is_not_written(tmp_path, model, file):
    (out := tmp_path / "out").mkdir()
    (out / file).write_text("{}")
    with pytest.raises(InvalidParameterError, match="left as it is"):
        converter.convert(model, out, check=False)
    assert names(out) == [file]


def test_the_source_is_never_overwritten(tmp_path, model):
    out = converter.convert(model, tmp_path / "out", emit="onnx", check=False).output
    before = snapshot(tmp_path)
    for source, target in ((out / "model.onnx", out), (model, model), (model, tmp_path)):
        assert cli(source, "-o", target, "--emit", "onnx").status == 2
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), StorageError)],
)
def test_an_interruption_or_a_full_disk_changes_nothing(tmp_path, model, monkeypatch, fault, raised):
    converter.convert(model, tmp_path / "out", check=False)
    before = snapshot(tmp_path)

    def fail(*arguments):
        raise fault

    monkeypatch.setattr(weights, "write_weights", fail)
    with pytest.raises(raised):
        converter.convert(model, tmp_path / "out", input_shapes={"x": [1, 64]}, check=False)
    assert snapshot(tmp_path) == before
    assert names(tmp_path) == ["model.onnx", "out"]


def test_a_failed_check_leaves_the_earlier_output(tmp_path, model):
    out = converter.convert(model, tmp_path / "out").output
    before = snapshot(out)
    failed = converter.convert(model, out, inputs={"x": np.zeros((1, 64), np.float32)}, expect={"y": np.float32(1)})
    assert not failed.ok
    assert failed.output == tmp_path / "out.failed"
    assert snapshot(out) == before


def test_the_default_output_is_named_after_the_model(tmp_path, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert converter.convert(model, check=False).output == Path("model.hlir")
