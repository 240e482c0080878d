"""`convert-model run` and `convert-model compile`, on converted models."""

import re
import shutil
import subprocess
import sys
import zlib

import numpy as np
import pytest
import safetensors.numpy

from converter.runtime import CompiledProgram, Executor
from tests.support import cli, save_model

WEIGHT = np.random.default_rng(0).normal(size=(32, 40)).astype(np.float32)


def converted(folder, text, **weights):
    assert cli(save_model(folder, text, weights=weights), "-o", folder / "out", "--no-check").status == 0
    return folder / "out"


def feeds(batch):
    return {"x": np.ones((batch, 32), np.float32), "shift": np.arange(batch, dtype=np.float32)[:, None]}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    np.savez(folder / "in.npz", **feeds(4))
    text = (
        "g (float[batch, 32] x, float[batch, 1] shift) => (float[batch, 40] y) { p = MatMul(x, w)  y = Add(p, shift) }"
    )
    return converted(folder, text, w=WEIGHT).parent


@pytest.fixture
def out(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path, dirs_exist_ok=True) / "out"


def assert_saved(path):
    np.testing.assert_allclose(np.load(path)["y"], WEIGHT.sum(0) + feeds(4)["shift"], atol=1e-5)


def test_a_folder_runs(out, tmp_path):
    np.savez(tmp_path / "more.npz", label=1, **feeds(4))
    ran = cli("run", out, "--inputs", tmp_path / "more.npz", "--save", tmp_path / "got.npz")
    assert ran.status == 0
    assert "y: float32[4, 40]" in ran.text
    assert "no such input: 'label'" in ran.text
    assert_saved(tmp_path / "got.npz")


def test_a_binary_runs_in_a_process_without_reference_runtimes_or_iree(out, tmp_path):
    assert cli("compile", out, "-o", tmp_path / "m.bin", "--dim", "batch=1,4,8").status == 0
    script = (
        "import sys; sys.modules.update(onnxruntime=None, tensorflow=None, onnx=None, iree=None);"
        "from converter.cli import main; main(['run', 'out', '--arch', 'iree']);"
        "sys.exit(main())"
    )
    arguments = ["run", "m.bin", "--inputs", "in.npz", "--save", "got.npz", "--repeat", "3"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    (refusal,) = done.stderr.splitlines()
    assert (done.returncode, "pip install 'scopefuse[iree]'" in refusal) == (0, True)
    assert re.search(r"^median latency: [\d.]+ ms$", done.stdout, re.MULTILINE)
    assert_saved(tmp_path / "got.npz")


@pytest.mark.parametrize(
    "flags", [["--dim", "batch=1, 4", "--dim", "batch=8"], [f"--input-shape=x:{size},32" for size in (1, 4, 8)]]
)
def test_one_binary_holds_several_shapes(out, tmp_path, flags):
    assert cli("compile", out, "-o", tmp_path / "m.bin", *flags).status == 0
    program = CompiledProgram.load(tmp_path / "m.bin")
    assert [len(Executor(program).run(feeds(batch))["y"]) for batch in (1, 4, 8)] == [1, 4, 8]
    assert program.compilations == 0
    np.savez(tmp_path / "two.npz", **feeds(2))
    assert "no code for these shapes" in cli("run", tmp_path / "m.bin", "--inputs", tmp_path / "two.npz").text


def test_an_example_compiles_the_stages_that_depend_on_data(tmp_path):
    out = converted(tmp_path, "g (float[4] x) => (int64[1, n] y) { y = NonZero(x) }")
    np.savez(tmp_path / "in.npz", x=np.array([0, 5, 0, 7], np.float32))
    assert "compiled when it first runs" in cli("compile", out, "-o", tmp_path / "m.bin").text
    assert "note" not in cli("compile", out, "-o", tmp_path / "m.bin", "--inputs", tmp_path / "in.npz").text
    ran = cli("run", tmp_path / "m.bin", "--inputs", tmp_path / "in.npz", "--save", tmp_path / "got.npz")
    assert "note" not in ran.text
    assert np.load(tmp_path / "got.npz")["y"].tolist() == [[1, 3]]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("run absent", 2, "absent does not exist"),
        ("run ..", 2, "has no model.mlir"),
        ("run .", 2, "holds an ONNX model, not HLIR"),
        ("run model.onnx", 2, "Convert it first"),
        ("run in.npz", 2, "not a binary"),
        ("run out/weights.safetensors", 2, "not a binary"),
        ("run out", 2, "Give it with --inputs"),
        ("run out --inputs in.npz --save in.npz", 2, "would be lost"),
        ("run out --inputs in.npz --save out", 2, "not a regular file"),
        ("run out --inputs in.npz --arch tpu", 2, "xla-cpu, xla-cuda"),
        ("run out --inputs in.npz --device cpu:99", 3, "Present: cpu:0"),
        ("compile out -o m.bin", 2, "--dim batch=SIZES"),
        ("compile out -o m.bin --dim bacth=1", 2, "Did you mean 'batch'"),
        ("compile out -o m.bin --dim batch=x", 2, "like batch=1,4,8"),
        ("compile out -o m.bin --input-shape x:1,33", 2, "takes float32[batch, 32]"),
        ("compile out -o m.bin --input-shape x:1~4,32", 2, "exact sizes"),
        ("compile out -o out/model.mlir --dim batch=1", 2, "would be lost"),
        ("compile out -o model.onnx --dim batch=1", 2, "is not a binary"),
    ],
)
def test_mistakes_are_explained(out, monkeypatch, arguments, status, message):
    monkeypatch.chdir(out.parent)
    ran = cli(*arguments.split())
    assert (ran.status, message in ran.text) == (status, True), ran.text
    assert not (out.parent / "m.bin").exists()


def test_a_changed_weight_is_found_by_its_checksum(out, tmp_path):
    path, run = out / "weights.safetensors", ["run", out, "--inputs", tmp_path / "in.npz"]
    weights = {name: weight.copy() for name, weight in safetensors.numpy.load_file(path).items()}
    safetensors.numpy.save_file(weights, path)
    ran = cli(*run, "--verify")
    assert (ran.status, "no checksum" in ran.text) == (0, True)

    (weight,) = weights.values()
    safetensors.numpy.save_file(weights, path, {"crc32": f"{zlib.crc32(weight.tobytes()):08x}"})
    ran = cli(*run, "--verify")
    assert (ran.status, "checksum" in ran.text) == (0, False)

    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    compile_ = ["compile", out, "-o", tmp_path / "m.bin", "--dim", "batch=1"]
    for command, status in (([*run, "--verify"], 2), (compile_, 2), (["check", tmp_path / "model.onnx", out], 1)):
        ran = cli(*command)
        assert (ran.status, "weights.safetensors is damaged" in " ".join(ran.text.split())) == (status, True), ran.text
    assert not (tmp_path / "m.bin").exists()


def test_a_damaged_folder_is_explained(out, tmp_path):
    for name, message in (("weights.safetensors", "damaged or cut short"), ("model.mlir", "line ")):
        clean = (out / name).read_bytes()
        (out / name).write_bytes(clean[: len(clean) // 2])
        ran = cli("run", out, "--inputs", tmp_path / "in.npz")
        assert (ran.status, name in ran.text, message in ran.text) == (2, True, True), ran.text
        (out / name).write_bytes(clean)
