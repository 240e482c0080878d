import errno
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import converter
from converter.errors import InvalidParameterError, InvalidProgramError, OutOfMemoryError, StorageError
from converter.export import publishing, weights
from converter.transform import Transform, register_transform
from tests.support import ROOT, cli, save_model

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
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (OSError(errno.ENOSPC, "No space left"), StorageError),
        (MemoryError(), OutOfMemoryError),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), OutOfMemoryError),
    ],
)
def test_an_interruption_or_a_full_disk_or_memory_changes_nothing(tmp_path, model, monkeypatch, fault, raised):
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


@pytest.mark.parametrize("has_origin", [True, False])
def test_a_default_folder_is_replaced_only_from_the_same_source(tmp_path, monkeypatch, has_origin):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        Path(name).mkdir()
        save_model(name, TEXT)
    assert cli("a/model.onnx", "--no-check").status == 0
    if not has_origin:
        report = json.loads(Path("model.hlir/report.json").read_text())
        Path("model.hlir/report.json").write_text(json.dumps({k: v for k, v in report.items() if k != "origin"}))
    before = snapshot(tmp_path)
    ran = cli("b/model.onnx", "--no-check")
    assert ran.status == 2 and "a/model.onnx" in ran.text and "-o model.hlir" in ran.text
    assert snapshot(tmp_path) == before
    assert cli(tmp_path / "b/../a", "--no-check").status == 0
    assert cli("b/model.onnx", "--no-check", "-o", "model.hlir").status == 0


# Each child is killed after one more of the steps that change a folder, until one gets through.
KILLED = """
import itertools, os, pathlib, signal, sys
import converter
from converter.export import publishing

model, root, exchanges = sys.argv[1], pathlib.Path(sys.argv[2]), sys.argv[3] == "True"

def fatal(function):
    def call(*arguments, **keywords):
        result = function(*arguments, **keywords)
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    return call

for fatal_step in itertools.count():
    out = converter.convert(model, root / str(fatal_step) / "out", check=False).output
    (out / "notes.txt").write_text("mine")
    if not os.fork():
        steps = itertools.count()
        os.rename, os.unlink, os.rmdir = map(fatal, (os.rename, os.unlink, os.rmdir))
        publishing._exchange = fatal(publishing._exchange if exchanges else lambda *_: False)
        converter.convert(model, out, emit="onnx", check=False)
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and folders that can be exchanged")
@pytest.mark.parametrize("exchanges", [True, False])
def test_a_kill_at_any_step_of_publishing_loses_nothing(tmp_path, model, exchanges):
    subprocess.run([sys.executable, "-c", KILLED, model, tmp_path / "runs", str(exchanges)], cwd=ROOT, check=True)
    old, new = ["model.mlir", "report.json", "weights.safetensors"], ["model.onnx", "report.json"]
    states = set()
    for run in (tmp_path / "runs").iterdir():
        assert (run / "out").exists() or not exchanges
        converter.convert(model, run / "other", check=False)
        assert names(run) == ["other", "out"]
        assert (run / "out/notes.txt").read_text() == "mine"
        states.add(tuple(name for name in names(run / "out") if name != "notes.txt"))
    assert states == {tuple(old), tuple(new)}


def test_a_draft_in_use_stays_until_it_is_a_day_old(tmp_path, model):
    with publishing.drafting(tmp_path / "slow") as draft:
        converter.convert(model, tmp_path / "out", check=False)
        assert draft.exists()
        os.utime(draft.parent, (0, time.time() - 25 * 3600))
        converter.convert(model, tmp_path / "out", check=False)
        assert not draft.exists()


@pytest.mark.parametrize("file", ["model.onnx", "data"])
@pytest.mark.parametrize("change", ["same size and time", "cut short", "removed"])
def test_a_source_that_changes_during_the_conversion_is_refused(tmp_path, file, change):
    text = "g (float[4096] x) => (float[4096] y) { y = Add(x, w) }"
    source = save_model(tmp_path, text, weights={"w": np.ones(4096, np.float32)})
    if file == "data":
        onnx.save(onnx.load(source), source, save_as_external_data=True, location=file)
    path, status = tmp_path / file, (tmp_path / file).stat()

    @register_transform("meanwhile")
    class Meanwhile(Transform):
        def apply(self, model):
            twos = path.read_bytes().replace(np.float32(1).tobytes(), np.float32(2).tobytes())
            path.write_bytes(twos[:100] if change == "cut short" else twos)
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
            if change == "removed":
                path.unlink()
            return model

    with pytest.raises(InvalidProgramError, match=f"{file} changed while it was being converted"):
        converter.convert(source, tmp_path / "out", plugins=[Meanwhile], check=False)
    assert set(names(tmp_path)) <= {"model.onnx", "data"}


def test_a_failed_allocation_in_any_command_is_said_to_be_one(tmp_path, model, monkeypatch):
    monkeypatch.setattr("converter.frontend.load", lambda *_: np.empty(1 << 60, np.uint8))
    ran = cli("scopes", model)
    assert ran.status == 4 and "out of memory (Unable to allocate" in ran.text and "foreseen" not in ran.text
