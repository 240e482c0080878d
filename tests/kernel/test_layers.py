"""Dense layers and convolutions on their kernels, and on XLA's rewritten code, against onnxruntime."""

import warnings

import numpy as np
import pytest

from converter.kernel import machine
from converter.kernel.library import epilogue
from converter.runtime import CompiledProgram, Executor, KernelWarning, Program, mlir
from converter.runtime.native import layers, packing
from converter.runtime.targets.xla_cpu import XlaCpu
from tests.support import cli, run_onnx, save_model

DENSE, CONVOLUTION = "stablehlo.dot_general", "stablehlo.convolution"


@pytest.fixture(autouse=True)
def small_models_use_kernels(monkeypatch):
    monkeypatch.setattr(packing, "_LEAST_WORK", 0)
    monkeypatch.setattr(layers, "_LEAST_DEPTHWISE_WORK", 0)
    warnings.simplefilter("error", KernelWarning)


@pytest.fixture
def left_to_xla(monkeypatch):
    """The text of the last module that XLA was given."""
    texts, compile_module = [], XlaCpu._compile_rewritten

    def recording(self, module, device):
        texts.append(mlir.text(module))
        return compile_module(self, module, device)

    monkeypatch.setattr(XlaCpu, "_compile_rewritten", recording)
    return lambda: texts[-1]


def normal(seed=0, **shapes):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def converted(folder, text, weights):
    model = save_model(folder, text, 20, weights)
    assert (ran := cli(model, "-o", folder / "out", "--no-check")).status == 0, ran.text
    return model, Program.from_folder(folder / "out")


def assert_agrees(model, compiled, feeds):
    found = Executor(compiled).run(feeds)
    for name, wanted in run_onnx(model, feeds).items():
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found[name], wanted, 0, 3e-6 * scale, err_msg=name, strict=True)


def random_convolutions(seed, count):
    """One graph of unrelated convolutions, so that all are compiled at once."""
    random, nodes, inputs, outputs, shapes, weights = np.random.default_rng(seed), [], [], [], {}, {}
    for n in range(count):
        rank = random.integers(1, 3)
        sizes, strides, dilations = (random.choice(each, rank) for each in ([1, 1, 2, 3, 5], [1, 1, 2, 3], [1, 1, 2]))
        pads = random.choice([0, 0, 1, 4], 2 * rank) * (n % 5 > 0)
        groups, reads, writes = [
            (1, random.choice([4, 17, 70]), random.choice([2, 16, 50, 401])),
            (random.choice([2, 5]), random.choice([4, 33]), random.choice([3, 20])),
            (random.choice([2, 43, 300]), 1, 1),
        ][n % 3]
        extents = (sizes - 1) * dilations + random.integers(1, 14, rank)
        shapes[f"x{n}"] = (random.integers(1, 4), groups * reads, *extents)
        weights[f"w{n}"] = (groups * writes, reads, *sizes)
        inputs.append(f"float[{', '.join(map(str, shapes[f'x{n}']))}] x{n}")
        outputs.append(f"float[{', '.join('?' * (rank + 2))}] y{n}")
        settings = f"strides={strides.tolist()}, dilations={dilations.tolist()}, pads={pads.tolist()}, group={groups}"
        nodes.append(f"y{n} = Conv<{settings}>(x{n}, w{n})")
    text = f"many ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"
    return text, normal(1, **weights), normal(2, **shapes)


@pytest.mark.parametrize("kernels", [True, False])
def test_random_convolutions(tmp_path, left_to_xla, kernels):
    text, weights, feeds = random_convolutions(seed=3, count=15)
    model, program = converted(tmp_path, text, weights)
    assert_agrees(model, program.compile(kernels=kernels), feeds)
    assert (CONVOLUTION in left_to_xla()) != kernels


@pytest.mark.parametrize("unit", [machine.AVX512, machine.NEON, machine.BASELINE], ids=lambda unit: unit.name)
def test_tile_shapes_of_other_processors(tmp_path, monkeypatch, left_to_xla, unit):
    monkeypatch.setattr(machine, "host_unit", lambda: unit)
    text, weights, feeds = random_convolutions(seed=4, count=3)
    model, program = converted(tmp_path, text, weights)
    assert_agrees(model, program.compile(), feeds)
    assert CONVOLUTION not in left_to_xla()


BLOCK = """block (float[n, 531] x) => (float[n, 531] y) {
    up = Gemm<transB=1>(x, w, b)
    hidden = Gelu(up)
    down = MatMul(hidden, v)
    less = Sub(x, down)
    y = Relu(less)
}"""
BLOCK_WEIGHTS = normal(w=(403, 531), b=(403,), v=(403, 531))


@pytest.fixture(scope="module")
def block(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("block"), BLOCK, BLOCK_WEIGHTS)


def test_one_kernel_serves_every_size_and_takes_the_ops_after_it(block, left_to_xla):
    model, program = block
    compiled = program.compile()
    for rows in (1, 2, 97, 200):
        assert_agrees(model, compiled, normal(x=(rows, 531)))
        assert not any(name in left_to_xla() for name in (DENSE, "erf", "subtract", "maximum", "transpose"))
    assert compiled.native_kernels == [DENSE]
    assert Executor(compiled).run(normal(x=(0, 531)))["y"].shape == (0, 531)


def test_nan_passes_a_relu_and_stays_in_its_row(block):
    _, program = block
    feeds = normal(x=(9, 531))
    feeds["x"][4, 0] = np.nan
    found = Executor(program.compile()).run(feeds)["y"]
    np.testing.assert_array_equal(np.isnan(found), np.broadcast_to(np.arange(9)[:, None] == 4, found.shape))


def test_a_depthwise_filter_that_is_not_finite_meets_the_padding(tmp_path):
    text = "g (float[1, 3, 4] x, float[3, 1, 3] w) => (float[1, 3, 4] y) { y = Conv<group=3, pads=[1, 1]>(x, w) }"
    model, program = converted(tmp_path, text, {})
    feeds = normal(x=(1, 3, 4), w=(3, 1, 3))
    feeds["w"][0, 0, 0], feeds["w"][1, 0, 2] = np.nan, np.inf
    assert_agrees(model, compiled := program.compile(), feeds)
    assert compiled.native_kernels == [CONVOLUTION]


def test_values_that_others_read_and_odd_broadcasts_end_the_epilogue(tmp_path):
    text = """reads (float[2, 5, 20] x, float[2, 5, 1] column, float[5, 20] table, float s, float[20] last)
        => (float[2, 5, 20] a, float[2, 5, 20] b, float[2, 5, 20] c, float[2, 5, 20] d, float[2, 100] e, float[20] f) {
        p = MatMul(x, w)  a = Add(p, bias)  t = Tanh(a)  b = Mul(t, p)
        q = MatMul(x, v)  r = Div(bias, q)  u = Add(r, column)  c = Sigmoid(u)
        m = MatMul(b, w)  n = Add(m, table)  d = Mul(n, s)
        g = MatMul(b, v)  h = MatMul(c, v)  i = Mul(g, h)  j = Reshape(i, flat)  e = Neg(j)
        f = MatMul(last, w)
    }"""
    weights = {name: np.abs(x) for name, x in normal(w=(20, 20), v=(20, 20), bias=(20,)).items()}
    model, program = converted(tmp_path, text, weights | {"flat": np.array([2, 100])})
    feeds = normal(1, x=(2, 5, 20), column=(2, 5, 1), table=(5, 20), s=(), last=(20,))
    assert_agrees(model, program.compile(), feeds | {"x": np.abs(feeds["x"])})


UNREAD = """module attributes {hlir.version = 1 : i32} {
  func.func public @main(%x: tensor<6x16xf32> {hlir.name = "x"}, %c: tensor<i1> {hlir.name = "c"},
      %v: tensor<16x24xf32> {hlir.weight = "v"}, %w: tensor<16x24xf32> {hlir.weight = "w"})
      -> (tensor<6x24xf32> {hlir.name = "a"}, tensor<2x3x24xf32> {hlir.name = "b"}) {
    %p = stablehlo.dot_general %x, %v, contracting_dims = [1] x [0]
      : (tensor<6x16xf32>, tensor<16x24xf32>) -> tensor<6x24xf32>
    %a = stablehlo.tanh %p : tensor<6x24xf32>
    %b = "stablehlo.if"(%c) ({
      %q = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
        : (tensor<6x16xf32>, tensor<16x24xf32>) -> tensor<6x24xf32>
      %unread = stablehlo.tanh %q : tensor<6x24xf32>
      %dropped = stablehlo.sine %unread : tensor<6x24xf32>
      %r = stablehlo.reshape %q : (tensor<6x24xf32>) -> tensor<2x3x24xf32>
      stablehlo.return %r : tensor<2x3x24xf32>
    }, {
      %zeros = stablehlo.constant dense<0.0> : tensor<2x3x24xf32>
      stablehlo.return %zeros : tensor<2x3x24xf32>
    }) : (tensor<i1>) -> tensor<2x3x24xf32>
    return %a, %b : tensor<6x24xf32>, tensor<2x3x24xf32>
  }
}"""


def test_an_op_that_nothing_reads_is_no_part_of_the_epilogue():
    """The first layer has the kernel with a tanh probed already, so the probe could not catch the second."""
    weights, x = normal(v=(16, 24), w=(16, 24)), normal(1, x=(6, 16))["x"]
    compiled = Program(UNREAD, weights).compile()
    found = Executor(compiled).run({"x": x, "c": np.array(True)})["b"]
    np.testing.assert_allclose(found.reshape(6, 24), x @ weights["w"], 0, 1e-5)
    assert compiled.native_kernels == [DENSE]


NETWORK = """network (float[n, 4, 9, 12] x) => (float[n, 5] y, float[n, 12, 3, 5] z, float[n, 3, 12] t) {
    a = Conv<pads=[1, 0, 1, 2]>(x, w, b)
    r = Relu(a)
    p = MaxPool<kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 0, 1]>(r)
    d = Conv<group=6, pads=[1, 1, 1, 1]>(p, depthwise)
    s = Add(d, p)
    c = Concat<axis=1>(s, p)
    padded = Pad(c, pads)
    z = Slice(padded, starts, ends, axes)
    across = ReduceMax<keepdims=0>(z, last)
    t = Transpose<perm=[0, 2, 1]>(across)
    pooled = AveragePool<kernel_shape=[900, 700], strides=[900, 700], ceil_mode=1>(z)
    flat = Flatten(pooled)
    y = MatMul(flat, v)
}"""


@pytest.mark.parametrize("options", ["", "-kernels=off", "-hlir=plain -kernels=off"])
def test_what_lies_between_convolutions(tmp_path, options):
    lists = {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "starts": [1, 1], "ends": [4, 6], "axes": [2, 3], "last": [3]}
    weights = normal(w=(6, 4, 3, 3), b=(6,), depthwise=(6, 1, 3, 3), v=(12, 5)) | lists
    model, program = converted(tmp_path, NETWORK, weights)
    assert_agrees(model, program.compile(options), normal(x=(2, 4, 9, 12)))


def test_weights_stay_packed_after_a_size_that_depends_on_data(tmp_path, left_to_xla):
    text = """late (float[n, 16] x, bool[n] keep) => (float[?, 24] y) {
        kept = Compress<axis=0>(x, keep)
        y = MatMul(kept, w)
    }"""
    model, program = converted(tmp_path, text, normal(w=(16, 24)))
    assert_agrees(model, program.compile(), normal(x=(7, 16)) | {"keep": np.arange(7) % 2 == 0})
    assert DENSE not in left_to_xla()


def test_only_a_large_depthwise_convolution_gets_its_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "_LEAST_DEPTHWISE_WORK", 2**16)
    monkeypatch.setattr(layers, "_problems", {})
    text = "filter (float[1, 64, n] x) => (float[1, 64, ?] y) { y = Conv<group=64>(x, w) }"
    model, program = converted(tmp_path, text, normal(w=(64, 1, 3)))
    compiled = program.compile()
    for length, kernels in ((20, []), (400, [CONVOLUTION])):
        assert_agrees(model, compiled, normal(x=(1, 64, length)))
        assert compiled.native_kernels == kernels


def test_a_binary_holds_the_kernels(block, tmp_path):
    model, program = block
    program.compile(shapes=[{"x": (5, 531)}]).save(tmp_path / "block.bin")
    loaded = CompiledProgram.load(tmp_path / "block.bin")
    assert_agrees(model, loaded, normal(x=(5, 531)))
    assert (loaded.compilations, loaded.native_kernels) == (0, [DENSE])


def test_a_kernel_that_fails_its_probe_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setitem(epilogue.OPERATIONS, "minimum", epilogue.OPERATIONS["maximum"])
    monkeypatch.setattr(layers, "_compiled", layers._compiled.__wrapped__)
    text = "least (float[3, 16] x, float[3, 24] cap) => (float[3, 24] y) { p = MatMul(x, w) y = Min(p, cap) }"
    model, program = converted(tmp_path, text, normal(w=(16, 24)))
    with pytest.warns(KernelWarning, match="product is not used for stablehlo.dot_general: on ordinary inputs"):
        compiled = program.compile()
    assert_agrees(model, compiled, normal(x=(3, 16), cap=(3, 24)))
    assert compiled.native_kernels == []
