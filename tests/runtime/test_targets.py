"""Targets from plugins. The one here runs modules on StableHLO's reference interpreter."""

import re

import numpy as np
import pytest

from converter.errors import InvalidOptionError
from converter.runtime import CompiledProgram, CompileOptions, Executor, Program, Target, register_target
from tests.support import ROOT, cli, run_onnx, save_model

SOURCE = re.search(r"## Adding a target.*?```python\n(.*?)```", (ROOT / "docs/runtime.md").read_text("utf-8"), re.S)[1]
NETWORK = """network (float[n, 4] x, bool[n] keep) => (float[?, 3] y) {
    kept = Compress<axis = 0>(x, keep)
    sums = MatMul(kept, w)
    y = Softmax(sums)
}"""
RANDOM = np.random.default_rng(0)
FEEDS = {"x": RANDOM.standard_normal((3, 4), np.float32), "keep": np.array([True, False, True])}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("targets")
    (folder / "reference.py").write_text(SOURCE)
    model = save_model(folder, NETWORK, weights={"w": RANDOM.standard_normal((4, 3), np.float32)})
    assert cli(model, "-o", folder / "out", "--no-check", "--plugin", folder / "reference.py").status == 0
    np.savez(folder / "in.npz", **FEEDS)
    return folder


def assert_right(folder, outputs):
    np.testing.assert_allclose(outputs["y"], run_onnx(folder / "model.onnx", FEEDS)["y"], 1e-6, strict=True)


def test_a_target_from_a_file_runs_and_makes_binaries(folder, monkeypatch):
    monkeypatch.chdir(folder)
    given = ["--inputs", "in.npz", "--plugin", "reference.py"]
    assert cli("compile", "out", "-o", "m.bin", "--arch", "ref", *given).status == 0
    ran = cli("run", "m.bin", "--save", "got.npz", *given)
    assert (ran.status, "note" in ran.text) == (0, False)
    assert_right(folder, np.load("got.npz"))

    loaded = CompiledProgram.load("m.bin", plugins=["reference.py"])
    assert (loaded.options.arch, type(loaded._target).__name__) == ("reference", "Reference")
    with pytest.raises(InvalidOptionError, match=r"Unknown arch 'reference'.*--plugin"):
        CompiledProgram.load("m.bin")
    with pytest.warns(UserWarning, match="built for target reference, not xla-cpu"):
        assert_right(folder, Executor(CompiledProgram.load("m.bin", arch="cpu")).run(FEEDS))


def test_a_target_of_an_installed_package(folder, tmp_path, monkeypatch):
    (tmp_path / "installed_reference.py").write_text(SOURCE)
    (info := tmp_path / "reference-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: reference\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[scopefuse.targets]\nreference = installed_reference\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert_right(folder, Executor(Program.from_folder(folder / "out").compile(arch="reference")).run(FEEDS))


def test_mistakes_in_a_target(tmp_path):
    with pytest.raises(InvalidOptionError, match="with `compile` and `load`"):
        register_target("idle")(type("Idle", (Target,), {}))
    with pytest.raises(InvalidOptionError, match=r"write @register_target\(NAME\)"):
        register_target(Target)
    (tmp_path / "twin.py").write_text(SOURCE.replace('"ref"', '"cpu"'))
    with pytest.raises(InvalidOptionError, match="two targets are named 'cpu'"):
        CompileOptions(plugins=tmp_path / "twin.py")
