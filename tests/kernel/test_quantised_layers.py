"""Quantised models through their passes and on their kernels, against onnxruntime."""

import warnings
from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest

from converter import convert
from converter import kernel as k
from converter.kernel import machine
from converter.kernel.codegen import compiling
from converter.kernel.library import epilogue
from converter.runtime import Executor, KernelWarning, Program, mlir
from converter.runtime.native import layers, packing
from converter.runtime.targets.xla_cpu import XlaCpu
from tests import quantised_models as models
from tests.support import cli, run_onnx, save_model


@pytest.fixture(autouse=True)
def given_to_xla(monkeypatch):
    """The text of each module. Small models get kernels too."""
    monkeypatch.setattr(packing, "_LEAST_WORK", 0)
    warnings.simplefilter("error", KernelWarning)
    texts, compile_module = [], XlaCpu._compile
    monkeypatch.setattr(XlaCpu, "_compile", lambda *given: texts.append(mlir.text(given[1])) or compile_module(*given))
    return texts


def assert_close(got, wanted, step=0.0):
    """With `step`, a few results may have been rounded to the next level."""
    for name, expected in wanted.items():
        error = np.abs(got[name] - expected)
        assert np.mean(error > 3e-6 * np.abs(expected).max()) <= 0.02 * bool(step), name
        assert not step or error.max() <= 2.01 * step, name


BLOCKS = {
    "4 bits": models.n_bits,
    "4 bits with zeros, in long blocks": partial(models.n_bits, block=256, zeros=True, depth=512),
    "4 bits, too many to unpack on import": partial(models.n_bits, depth=1024, outputs=520),
    "4 bits with zeros, larger than any fold": partial(models.n_bits, zeros=True, depth=1024, outputs=1040),
    "2 bits": partial(models.n_bits, bits=2, block=16),
    "8 bits with zeros": partial(models.n_bits, bits=8, zeros=True),
    "int4": models.dequantised_blocks,
    "uint4 with zeros": partial(models.dequantised_blocks, dtype=ml_dtypes.uint4, zeros=True),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_stay_packed_and_lose_no_precision(tmp_path, name, given_to_xla):
    model, feeds = BLOCKS[name](tmp_path)
    conversion = convert(model, tmp_path / "out", check=False)
    assert conversion.fusion_counts == {"block_quantized_matmul": 1}
    program, source = Program.from_folder(conversion.output), onnx.load(model).graph.initializer[0]
    if "zeros" not in name:
        assert max(weight.nbytes for weight in program.weights.values()) == len(source.raw_data)
    executor = Executor(program.compile(pad=True))
    for rows in (19, 3, 1):
        own = {
            "x": feeds["x"][: 1 + (rows > 1), :rows] * np.float32(10) ** np.linspace(-3, 3, rows, dtype="f")[:, None]
        }
        got, wanted = executor.run(own)["y"], run_onnx(model, own)["y"]
        assert np.all(np.abs(got - wanted) <= 3e-6 * np.abs(wanted).max(-1, keepdims=True))
    assert "dot_general" not in given_to_xla[-1] and "shift" not in given_to_xla[-1]


def test_a_width_that_ends_inside_a_block_is_fused_and_right(tmp_path):
    model, feeds = models.n_bits(tmp_path, depth=410)
    conversion = convert(model, tmp_path / "out", inputs=feeds)
    assert (conversion.fusion_counts, conversion.check.verdict) == ({"block_quantized_matmul": 1}, "passed")


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 131)])
def test_dynamic_quantisation_with_padding(tmp_path, dtype, zero, given_to_xla):
    model, feeds = models.dynamic(tmp_path, dtype, zero)
    conversion = convert(model, tmp_path / "out", check=False)
    assert conversion.fusion_counts == {"dynamic_quantized_matmul": 2}
    compiled = Program.from_folder(conversion.output).compile(pad=True)
    assert_close(Executor(compiled).run(feeds), run_onnx(model, feeds))
    assert compiled.native_kernels == ["hlir.dynamic_quantize", "stablehlo.dot_general"]
    assert given_to_xla[-1].count("custom_call") == 3


@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_a_network_runs_from_bytes_to_bytes(tmp_path, types, given_to_xla):
    model, feeds = models.residual_network(tmp_path, *types)
    conversion = convert(model, tmp_path / "out", check=False)
    assert conversion.fusion_counts == {"quantized_conv": 3, "quantized_matmul": 1}
    assert [fusion.scope for fusion in conversion.fusions] == ["/stem", "/grouped", "/down", "/head"]
    assert_close(Executor(Program.from_folder(conversion.output).compile()).run(feeds), run_onnx(model, feeds), 0.03)
    calls = [line for line in given_to_xla[-1].splitlines() if "custom_call" in line]
    assert [line.endswith("i8>") for line in calls] == [True] * 4
    assert "reduce_window" not in given_to_xla[-1]


@pytest.mark.parametrize(
    ("make", "fusions"),
    [
        (models.qlinear, {"quantized_conv": 1, "quantized_matmul": 1}),
        (models.embedding, {"quantized_embedding": 2}),
    ],
)
@pytest.mark.parametrize("emit", ["hlir", "onnx"])
def test_other_spellings_pass_their_check(tmp_path, make, fusions, emit):
    model, feeds = make(tmp_path)
    conversion = convert(model, tmp_path / "out", inputs=feeds, emit=emit)
    assert (conversion.fusion_counts, conversion.check.verdict) == (fusions, "passed")


@pytest.mark.parametrize(
    "lines",
    [
        "d = DequantizeLinear<axis = 0>(w, s)  y = MatMul(x, d)",
        "d = DequantizeLinear<axis = 1>(w, s)  y = Gemm<alpha = 2.0>(x, d)",
        "q, qs, qz = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w) "
        "f = Cast<to = 1>(i)  b = Mul(qs, s)  y = Mul(f, b)",
    ],
)
def test_near_misses_stay_unfused_and_right(tmp_path, lines):
    weights = {"w": models.drawn(np.int8, 24, 24) // 2, "s": models.scales(0.01, 24)}
    model = save_model(tmp_path, f"g (float[5, 24] x) => (float[5, 24] y) {{ {lines} }}", 21, weights)
    conversion = convert(model, tmp_path / "out")
    assert (conversion.fusion_counts, conversion.check.verdict) == ({}, "passed")


def test_the_shapes_of_avx2_and_a_folder_from_before_the_passes(tmp_path, monkeypatch, given_to_xla):
    monkeypatch.setattr(machine, "host_unit", lambda: machine.AVX2)
    for make, step in ((models.n_bits, 0), (models.residual_network, 0.03)):
        model, feeds = make(tmp_path)
        assert cli(model, "-o", tmp_path / "out", "--no-check", "--disable", "quantized").status == 0
        feeds = {"x": feeds["x"][:1]}
        assert_close(Executor(Program.from_folder(tmp_path / "out").compile()).run(feeds), run_onnx(model, feeds), step)
        assert "dot_general" not in given_to_xla[-1]


def test_a_kernel_that_rounds_wrongly_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setitem(epilogue.QUANTISING, "round_nearest_even", k.floor)
    monkeypatch.setattr(layers, "_compiled", layers._compiled.__wrapped__)
    model, feeds = models.qlinear(tmp_path)
    program = Program.from_folder(convert(model, tmp_path / "out", check=False).output).compile()
    with pytest.warns(KernelWarning, match="results differ"):
        assert_close(Executor(program).run(feeds), run_onnx(model, feeds), 0.03)


@pytest.mark.parametrize("without", ["", "vnni", "vnni avx2 avx512bw"])
def test_products_of_bytes_never_saturate(monkeypatch, without):
    host = compiling.host()
    features = [each for each in host.features.split(",") if not any(map(each.endswith, without.split()))]
    monkeypatch.setattr(compiling, "host", lambda: host._replace(features=",".join(features)))
    lanes = machine.host_unit().lanes

    @k.function(k.memref(k.u8, [1, lanes, 4]), k.memref(k.i8, [1, lanes, 4]), k.memref(k.i32, [1, lanes]))
    def dot(a, b, c):
        k.store_tile(k.dot_bytes(*(k.load_tile(x, 0, 0, (1, lanes)) for x in (k.words(a), k.words(b), c))), c, 0, 0)

    a, b, c = (
        models.drawn(np.uint8, 1, lanes, 4),
        models.drawn(np.int8, 1, lanes, 4, seed=1),
        np.full((1, lanes), 7, "i"),
    )
    a[0, :2], b[0, 0], b[0, 1] = 255, -128, 127
    dot(a, b, c)
    np.testing.assert_array_equal(c, (a.astype(int) * b).sum(-1) + 7)
