import tracemalloc
from zlib import crc32

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file

from converter.export import HlirFormat
from converter.graph import op
from converter.graph.builder import GraphBuilder
from converter.graph.data import CHUNK_BYTES, FileData
from converter.graph.ir import Model, Value
from converter.runtime import Executor, Program


def write(folder, compute):
    with GraphBuilder(simplify=False) as graph:
        outputs = compute(graph.input("x", np.float32, ()))
        HlirFormat().write(Model(graph.finish(outputs), [f"y{index}" for index in range(len(outputs))]), folder)
    return load_file(folder / "weights.safetensors")


def test_a_model_without_weights_has_an_empty_file(tmp_path):
    assert write(tmp_path, lambda x: [x + 1]) == {}


def test_each_weight_is_stored_once_under_a_key_of_its_own(tmp_path):
    tied, namesake, odd = (
        Value.of(np.arange(17, dtype=np.float32) * factor, name)
        for factor, name in enumerate(["w", "w", "__metadata__"], 1)
    )
    stored = write(tmp_path, lambda x: [x * tied + tied, x * namesake + odd])
    assert sorted(array[1] for array in stored.values()) == [1, 2, 3]
    got = Executor(Program.from_folder(tmp_path).compile()).run({"x": np.float32(10)})
    assert [got["y0"][1], got["y1"][1]] == [11, 23]


def test_types_that_numpy_lacks_are_stored_as_unsigned_integers(tmp_path):
    arrays = {name: (np.arange(19) % 7 - 3).astype(name) for name in ("int4", "bfloat16", "float8_e4m3fn", "bool")}
    stored = write(tmp_path, lambda x: [x * op.Cast(Value.of(a, name), to=np.float32) for name, a in arrays.items()])
    assert [stored[name].dtype for name in arrays] == [np.uint8, np.uint16, np.uint8, np.bool_]
    got = Executor(Program.from_folder(tmp_path).compile()).run({"x": np.float32(1)})
    assert [y.tolist() for y in got.values()] == [array.astype(np.float32).tolist() for array in arrays.values()]


def test_a_large_weight_is_never_in_memory(tmp_path):
    with (tmp_path / "source").open("wb") as file:
        file.truncate(8 * CHUNK_BYTES)
    weight = Value.of(FileData(np.dtype(np.float32), (2 * CHUNK_BYTES,), tmp_path / "source", 0), "large")
    with GraphBuilder() as graph:
        model = Model(graph.finish([graph.input("x", np.float32, ()) * weight]), ["y"])
    tracemalloc.start()
    try:
        HlirFormat().write(model, tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * CHUNK_BYTES < (tmp_path / "weights.safetensors").stat().st_size


def test_the_weights_record_their_checksum(tmp_path):
    write(tmp_path, lambda x: [x * Value.of(np.arange(300_000, dtype=np.float32), "w"), x + np.ones(99, np.float32)])
    stored = (tmp_path / "weights.safetensors").read_bytes()
    with safe_open(tmp_path / "weights.safetensors", "numpy") as file:
        assert file.metadata() == {"crc32": f"{crc32(stored[8 + int.from_bytes(stored[:8], 'little') :]):08x}"}
