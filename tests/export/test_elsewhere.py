"""Runs the commands and the code of docs/elsewhere.md, each on its real consumer."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.single_op import normal
from tests.support import ROOT, cli, run_onnx, save_model

PAGE = (ROOT / "docs/elsewhere.md").read_text(encoding="utf-8")
MODEL = """g (float[batch, 8] x) => (float[batch, 24] y) {
    a = MatMul(x, w) b = LayerNormalization(a, scale) y = Gelu(b)
}"""
TOOLS = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture
def wanted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.DOTALL):
        Path(name).write_text(code)
    model = save_model(tmp_path, MODEL, opset=20, weights={"w": normal(8, 24), "scale": normal(24)})
    return run_onnx(model, {"x": np.ones((2, 8), np.float32)})["y"]


def run_commands(heading):
    for line in re.search(rf"## {heading}\n\n```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines():
        program, *arguments = shlex.split(line)
        if program == "convert-model":
            assert "Check passed" in cli(*arguments).text
        else:
            subprocess.run([program, *arguments], check=True, env=TOOLS)


@pytest.mark.parametrize(
    ("heading", "script"),
    [("LiteRT", "on_litert.py"), ("TensorFlow Serving", "on_tensorflow.py"), ("Portable StableHLO", "on_xla.py")],
)
def test_a_consumer_gives_the_values_of_the_source(wanted, heading, script):
    run_commands(heading)
    np.testing.assert_allclose(runpy.run_path(script)["y"], wanted, atol=1e-5)


def test_iree_runs_it_without_python(wanted):
    run_commands("IREE")
    np.testing.assert_allclose(np.load("y.npy"), wanted, atol=1e-5)


def test_fine_tuning_lowers_the_loss(wanted):
    run_commands("JAX")
    done = runpy.run_path("fine_tune.py")
    np.testing.assert_allclose(done["y"], wanted, atol=1e-5)
    tuned = done["model"].apply(done["weights"], {"x": done["x"]})["y"]
    assert ((tuned - 1) ** 2).mean() < 0.8 * ((wanted - 1) ** 2).mean()


def test_a_batch_is_sharded_over_host_devices(wanted):
    assert cli("model.onnx", "-o", "model.hlir", "--no-check").status == 0
    script = "from shard import *; np.save('shards.npy', [shard.data for shard in y.addressable_shards])"
    subprocess.run([sys.executable, "-c", script], check=True, env={**os.environ, "JAX_NUM_CPU_DEVICES": "4"})
    np.testing.assert_allclose(np.load("shards.npy"), [wanted] * 4, atol=1e-5, strict=True)
