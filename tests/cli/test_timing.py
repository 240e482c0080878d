import json

import numpy as np
import pytest

from tests.support import cli, save_model

TEXT = """g (float[n, 256] x, int64[n] ids) => (float[n, 256] y) {
    ["/embed/Gather"] e = Gather(w, ids)  ["/embed/Add"] h = Add(x, e)
    ["/layer.0/<wide> é/MatMul"] a = MatMul(h, w)  ["/layer.1/<wide> é/MatMul"] y = MatMul(a, w)
}"""


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path, TEXT, weights={"w": np.random.default_rng(0).normal(size=(256, 256)).astype("f")})


def test_bench_converts_and_times_both_sides(model):
    ran = cli("bench", model, "--input-shape", "x:7,256", "--rounds", 1, "--json")
    result = json.loads(ran.text)
    assert result["inputs"] == {"x": [7, 256], "ids": [7]}
    ours, theirs = result["sides"]["ScopeFuse"], result["sides"]["onnxruntime"]
    assert result["ratio"] == pytest.approx(ours["median"] / theirs["median"])
    assert all(side["median"] <= side["p95"] and side["peak_megabytes"] > 10 for side in (ours, theirs))
    assert result["error"] < 1e-5


def test_profile_gives_each_scope_its_operations_and_writes_a_trace(model, tmp_path):
    flags = ["--input-shape", "x:64,256", "--runs", 3]
    result = json.loads(cli("profile", model, *flags, "--json", "--trace", tmp_path / "trace.json").text)
    layers = {each["name"]: each for each in result["scopes"]["children"]}
    assert [layers[f"layer.{n}"]["operations"] for n in (0, 1)] == [2 * 64 * 256 * 256] * 2
    assert all(layers[f"layer.{n}"]["seconds"] > 0 for n in (0, 1))
    assert sum(kind["seconds"] for kind in result["kinds"]["children"]) == pytest.approx(result["scopes"]["seconds"])
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "/layer.1/<wide> é/MatMul" in [event["name"] for event in events]
    text = cli("profile", model, *flags).text
    assert all(part in text for part in ("layer* (2)", "<wide> é", "GFLOP/s", "of the latency"))


def test_a_folder_without_its_source_is_timed_on_generated_inputs(model, tmp_path):
    assert cli(model, "-o", out := tmp_path / "out", "--no-check").status == 0
    model.unlink()
    assert "layer* (2)" in cli("profile", out, "--input-shape", "x:64,256;ids:64", "--runs", 1).text
    assert "median latency" in cli("run", out, "--repeat", 1).text
    assert cli("profile", out, "--input-shape", "z:1").status == 2
    assert cli("bench", out, "--disable", "gelu").status == 2


def test_run_takes_the_types_that_numpy_saves_by_default(model, tmp_path):
    cli(model, "-o", out := tmp_path / "out", "--no-check")
    np.savez(tmp_path / "in.npz", x=np.ones((1, 256)), ids=np.array([3], np.int32))
    assert cli("run", out, "--inputs", tmp_path / "in.npz").status == 0
    np.savez(tmp_path / "in.npz", x=np.ones((1, 256)), ids=np.array([3.5]))
    assert cli("run", out, "--inputs", tmp_path / "in.npz").status == 2
