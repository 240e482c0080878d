"""Folders of models, and `convert-model inspect`."""

import json

import numpy as np
import pytest

from converter.graph.data import FileData
from tests.single_op import normal
from tests.support import EXAMPLE, ROOT, cli, save_model

RELU = "g (float[n] x) => (float[n] y) { y = Relu(x) }"
SCALED = "g (float[n] z, float k) => (float[n] y) { y = Mul(z, k) }"
FOREIGN = """<ir_version: 10, opset_import: ["": 18, "my": 1, "com.microsoft": 1], producer_name: "maker">
    g (float[n, 4] x) => (float[n, 4] y) {
    a = my.First(x)  b = my.First(a)  c = my.Second(b)  d = com.microsoft.QuickGelu<novel = 1>(c)  y = Add(d, w) }"""


def inspected(*arguments):
    ran = cli("inspect", *arguments, "--json")
    assert ran.status == 0, ran.text
    return json.loads(ran.text)


@pytest.fixture
def folder(tmp_path):
    for name, text in (("unet", RELU), ("vae", SCALED)):
        (tmp_path / "models" / name).mkdir(parents=True)
        save_model(tmp_path / "models" / name, text)
    return tmp_path / "models"


def test_each_model_gets_a_sub_folder_and_the_flags_that_name_its_inputs(folder, tmp_path):
    np.savez(tmp_path / "sample.npz", x=normal(3), other=normal(1))
    flags = ["--emit", "onnx", "--input-shape", "x:3", "--freeze", "k=2", "--inputs", tmp_path / "sample.npz"]
    # The second time, the outputs lie among the sources.
    for _ in range(2):
        ran = cli(folder, "-o", folder / "out", *flags)
        assert ran.status == 0 and "2 of 2 models" in ran.text
    found = inspected(folder / "out")["models"]
    assert [(each["inputs"], each["check"]) for each in found] == [
        ({"x": "float32[3]"}, "passed"),
        ({"z": "float32[n]"}, "passed"),
    ]


def test_a_bad_model_stops_no_other_and_gives_the_worst_status(tmp_path):
    (tmp_path / "a.onnx").write_bytes(b"")
    save_model(tmp_path, FOREIGN, weights={"w": normal(4)}, name="b.onnx")
    save_model(tmp_path, RELU, name="c.onnx")
    (tmp_path / "._c.onnx").write_bytes(b"\0")
    ran = cli(tmp_path, "-o", tmp_path / "out", "--no-check")
    assert ran.status == 3 and all(part in ran.text for part in ("it is empty", "my.First", "1 of 3 models"))
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["c"]
    assert [each["converts"] for each in inspected(tmp_path)["models"]] == [False, False, True]


@pytest.mark.parametrize("flags", [["--input-shape", "typo:3"], ["--out-nodes", "y"], ["--emit", "typo"]])
def test_flags_that_fit_no_model_convert_nothing(folder, tmp_path, flags):
    assert cli(folder, "-o", tmp_path / "out", *flags).status == 2
    assert not (tmp_path / "out").exists()


def test_inspect_lists_every_unsupported_op_and_reads_no_weight(tmp_path, monkeypatch):
    monkeypatch.delattr(FileData, "_read")
    found = inspected(save_model(tmp_path, FOREIGN, weights={"w": normal(2000, 4)}))
    assert (found["producer"], found["opsets"]["my"], found["ops"]["my.First"]) == ("maker", 1, 2)
    assert (found["inputs"], found["weight_bytes"]) == ({"x": "float32[n, 4]"}, {"float32": 32000})
    assert not found["converts"]
    assert [each["op"] for each in found["unsupported"]] == ["com.microsoft.QuickGelu", "my.First", "my.Second"]


def test_inspect_lists_unknown_ops_past_a_damaged_node(tmp_path):
    path = save_model(tmp_path, FOREIGN.replace("my.First(x)", "MatMul(x)"), weights={"w": normal(4)})
    assert all(part in cli("inspect", path).text for part in ("does not convert", "'B' is missing", "my.Second"))


def test_inspect_takes_what_was_written(tmp_path):
    assert "It converts to HLIR" in cli("inspect", EXAMPLE).text
    assert cli(EXAMPLE, "-o", tmp_path / "out", "--no-check").status == 0
    found = inspected(tmp_path / "out")
    assert (found["ops"]["hlir.layer_norm"], found["fused"]["layer_norm"], found["converts"]) == (5, 5, None)
    binary = inspected(next((ROOT / "tests/compatibility/version_1").rglob("*.bin")))
    assert binary["kind"] == "a compiled binary" and binary["inputs"] and binary["options"]["arch"]
