"""Kernels inside compiled programs."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from converter import fused
from converter import kernel as k
from converter.dims import symbol
from converter.errors import InvalidOptionError, InvalidProgramError, ScopeFuseError
from converter.graph import FusedOp, fused_op, op
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Model
from converter.lowering import lower
from converter.runtime import CompiledProgram, Executor, KernelWarning, Program, RecompiledWarning, mlir
from converter.runtime.native import probe
from converter.runtime.npz import read_tensors, write_tensors
from converter.runtime.targets.xla import XlaTarget
from tests.support import cli, run_onnx, save_model

ATTENTION = """
attend (float[batch, n, 4, 16] q, float[batch, n, 2, 16] k, float[batch, n, 2, 16] v, float[n, n] bias)
    => (float[batch, n, 4, 16] y) {
    query = Transpose<perm = [0, 2, 1, 3]>(q)
    key = Transpose<perm = [0, 2, 1, 3]>(k)
    value = Transpose<perm = [0, 2, 1, 3]>(v)
    heads = Attention<is_causal = 1>(query, key, value, bias)
    y = Transpose<perm = [0, 2, 1, 3]>(heads)
}
"""
random = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("error::converter.runtime.KernelWarning")


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def feeds(n):
    return {"q": normal(2, n, 4, 16), "k": normal(2, n, 2, 16), "v": normal(2, n, 2, 16), "bias": normal(n, n)}


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attention")
    model = save_model(folder, ATTENTION, opset=23)
    assert cli(model, "-o", folder / "out", "--no-check").status == 0
    return model, folder / "out"


def assert_right(model, given, outputs):
    np.testing.assert_allclose(outputs["y"], run_onnx(model, given)["y"], 0, 4e-6)


@pytest.fixture(scope="module")
def compiled(converted):
    return Program.from_folder(converted[1]).compile(resource=2)


def test_attention_runs_on_its_kernel_for_the_shapes_that_it_takes(converted, compiled):
    model, folder = converted
    declined = Program.from_folder(folder).compile()
    for program, n, kernels in [(declined, 3, []), (compiled, 130, ["hlir.attention"])]:
        assert_right(model, given := feeds(n), Executor(program).run(given))
        assert program.native_kernels == kernels
    assert compiled.hlir == (folder / "model.mlir").read_text()


def test_no_kernels(converted, tmp_path):
    model, folder = converted
    write_tensors(tmp_path / "in.npz", given := feeds(130))
    assert cli("compile", folder, "-o", tmp_path / "bin", "--inputs", tmp_path / "in.npz", "--no-kernels").status == 0
    for program, flags in [(folder, ["--no-kernels"]), (tmp_path / "bin", [])]:
        ran = cli("run", program, "--inputs", tmp_path / "in.npz", "--save", tmp_path / "out.npz", *flags)
        assert (ran.status, "note" in ran.text) == (0, False)
        assert_right(model, given, read_tensors(tmp_path / "out.npz"))
    with pytest.raises(InvalidOptionError, match="on or off"):
        Program.from_folder(folder).compile("-kernels=some")


@pytest.mark.parametrize("llvmlite", [True, False])
def test_a_binary_loads_in_a_new_process(converted, compiled, tmp_path, llvmlite):
    model, _ = converted
    write_tensors(tmp_path / "in.npz", given := feeds(130))
    compiled.specialise({name: x.shape for name, x in given.items()})
    compiled.save(tmp_path / "bin")
    script = f"""
import sys
sys.modules.update(dict.fromkeys({["onnxruntime"] if llvmlite else ["onnxruntime", "llvmlite"]}))
from converter.cli import main
sys.exit(main(["run", {str(tmp_path / "bin")!r}, "--inputs", {str(tmp_path / "in.npz")!r}, "--save", sys.argv[1]]))
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "out.npz"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ("native kernels ran hlir.attention" in done.stderr, "compil" in done.stderr) == (llvmlite, not llvmlite)
    assert_right(model, given, read_tensors(tmp_path / "out.npz"))


def test_the_probe_of_a_long_sequence_needs_no_onnxruntime(converted, tmp_path):
    write_tensors(tmp_path / "in.npz", feeds(800))
    script = "import sys; from converter.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "run", converted[1], "--inputs", tmp_path / "in.npz"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "native kernels ran" in done.stderr
    assert {"converter.fused", "onnxruntime"} & set(done.stdout.split()) == {"converter.fused"}


def test_converting_does_not_import_llvmlite(converted, tmp_path):
    script = "import sys, converter.kernel; from converter.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, converted[0], "-o", tmp_path / "out", "--no-check"]
    assert "llvmlite" not in subprocess.check_output(command, text=True).split()
    assert (tmp_path / "out" / "model.mlir").exists()


def program_of(build, dtype="f", /, **shapes):
    with GraphBuilder() as builder:
        results = build(*(builder.input(name, np.dtype(dtype), shape) for name, shape in shapes.items()))
        graph = builder.finish(results)
    return Program(lower(Model(graph, [f"y{i}" for i in range(len(results))])).builder.text)


def test_long_attention_never_holds_its_scores(monkeypatch):
    """Neither when it runs, nor in its probe."""
    n, largest = 4100, []
    program = program_of(lambda x: [fused.attention(x, x, x, scale=0.3, causal=True)], x=(1, 1, symbol("n"), 8))
    compiled = program.compile()
    compile_with_xla = XlaTarget._compile

    def watched(self, module, *how):
        largest.append(probe._largest_tensor(mlir.bytecode(module)))
        return compile_with_xla(self, module, *how)

    monkeypatch.setattr(XlaTarget, "_compile", watched)
    x = normal(1, 1, n, 8)
    found = Executor(compiled).run({"x": x})["y0"]
    assert len(largest) == 2
    assert max(largest) < 384**2
    weights = np.exp(x[0, 0, -50:].astype(float) @ x[0, 0].T * 0.3) * np.tri(50, n, n - 50)
    np.testing.assert_allclose(found[0, 0, -50:], weights @ x[0, 0] / weights.sum(1, keepdims=True), 0, 4e-6)


@fused_op
def split_scaled(x, shift=None, *, factor, axes=(0,)):
    scaled = x * factor if shift is None else x * factor + shift
    return op.Relu(scaled), op.Neg(scaled)


def kernel_of(formula, **how):
    @k.register_kernel(split_scaled, **how)
    def mine(positive, negated, x, shift=None, *, factor, axes):
        assert axes == (0,)
        if x.shape[0] < 2:
            return NotImplemented
        for i, j in k.parallel(*x.shape):
            scaled = formula(x[i, j], factor) + (0 if shift is None else shift[j])
            positive[i, j], negated[i, j] = k.maximum(scaled, 0), -scaled
        return None

    return mine


def chained(x, shift):
    first, second = split_scaled(op.Transpose(x, perm=[1, 0]), factor=3.0)
    return [op.Transpose(second, perm=[1, 0]), *split_scaled(first, shift, factor=-0.5)]


def run_chained(rows=5, **options):
    compiled = program_of(chained, x=(4, rows), shift=(4,)).compile(**options)
    x, shift = normal(4, rows), normal(4)
    scaled = np.maximum(x.T * 3, 0) * -0.5 + shift
    outputs = Executor(compiled).run({"x": x, "shift": shift})
    for found, wanted in zip(outputs.values(), [x * -3, np.maximum(scaled, 0), -scaled], strict=True):
        np.testing.assert_allclose(found, wanted, 0, 1e-6)
    return compiled


@pytest.mark.parametrize("strided", [False, True])
def test_a_plugins_kernel(strided, tmp_path):
    mine = kernel_of(lambda x, factor: x * factor, strided=strided)
    compiled = run_chained(plugins=[mine])
    assert compiled.native_kernels == ["hlir.split_scaled"]
    compiled.save(tmp_path / "bin")
    loaded = CompiledProgram.load(tmp_path / "bin", plugins=[mine])
    loaded.specialise({})
    assert (loaded.compilations, loaded.native_kernels) == (0, ["hlir.split_scaled"])
    with pytest.warns(RecompiledWarning, match="kernels mine@"):
        CompiledProgram.load(tmp_path / "bin")


def test_a_kernel_is_used_only_for_what_it_declares():
    assert run_chained(rows=1, plugins=[kernel_of(lambda x, factor: x * factor)]).native_kernels == []
    assert run_chained(plugins=[kernel_of(lambda x, factor: x * factor, types=[k.f64])]).native_kernels == []


@pytest.mark.parametrize(
    ("formula", "inputs"),
    [
        (lambda x, factor: x * factor * 1.0001, "ordinary inputs"),
        (lambda x, factor: k.minimum(x, 6) * factor, "inputs"),
        (lambda x, factor: k.minimum(x, 60) * factor, "inputs around (30|1e4)"),
        (lambda x, factor: k.maximum(x, -65504) * factor, "huge inputs"),
        (lambda x, factor: k.select(abs(x) < 0.003, 0, x) * factor, "inputs around 1e-3"),
        (lambda x, factor: k.select(abs(x) < 1e-9, 0, x) * factor, "inputs around 1e-14"),
        (lambda x, factor: x * x / x * factor, "zeros"),
        (lambda x, factor: (k.require(x < 6, "too large"), x * factor)[1], "inputs.*too large"),
    ],
)
def test_a_wrong_kernel_is_not_used(formula, inputs):
    with pytest.warns(KernelWarning, match=f"mine is not used for hlir.split_scaled: .*on .*{inputs}"):
        assert run_chained(plugins=[kernel_of(formula)]).native_kernels == []


@fused_op
def grown(x):
    return op.Exp(x) if x.dtype.kind == "f" else x + x


@pytest.mark.parametrize("element", [k.f32, k.i32])
@pytest.mark.parametrize(("limit", "kernels"), [(2**30, ["hlir.grown"]), (60, [])])
def test_a_limit_is_found_just_before_an_overflow_and_among_integers(element, limit, kernels):
    @k.register_kernel(grown, types=[element])
    def limited(y, x):
        for i in k.foreach(x.shape[0]):
            value = k.minimum(limit, x[i])
            y[i] = k.exp(value) if element == k.f32 else value * 2

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compiled = program_of(lambda x: [grown(x)], element.dtype, x=(4000,)).compile(plugins=limited)
    assert (compiled.native_kernels, len(caught)) == (kernels, 1 - len(kernels))


def test_a_kernel_that_lets_a_masked_nan_through_is_not_used():
    masked = FusedOp(lambda x, keep: op.Where(keep > 0, x, 0), "masked")

    @k.register_kernel(masked)
    def multiplied(y, x, keep):
        for i, j in k.foreach(*y.shape):
            y[i, j] = x[0, j] * k.cast(keep[i, j] > 0, k.f32)

    with pytest.warns(KernelWarning, match="on inputs with a NaN it gives nan for 0"):
        compiled = program_of(lambda x, keep: [masked(x, keep)], x=(1, 20), keep=(9, 20)).compile(plugins=multiplied)
    assert compiled.native_kernels == []


@pytest.mark.parametrize("definition", [lambda query, key, value, *, scale: key * scale, lambda a, b, c, *, size: -a])
def test_another_op_of_a_known_name_keeps_its_decomposition(definition):
    attention = FusedOp(definition, "attention")
    attributes = dict.fromkeys(attention.attributes, 2.0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compiled = program_of(lambda x: [attention(x, x, x, **attributes)], x=(1, 2, 128, 8)).compile()
    assert (compiled.native_kernels, [each.category for each in caught]) == ([], [KernelWarning])


def test_a_check_that_fails_in_a_run_is_an_error():
    mine = kernel_of(lambda x, factor: (k.require(x < 1e6, "out of range"), x * factor)[1])
    executor = Executor(run_chained(plugins=[mine]))
    with pytest.raises(ScopeFuseError, match=r"test_attached.py:\d+: out of range"):
        executor.run({"x": np.full((4, 5), 1e7, "f"), "shift": normal(4)})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda a, b, x, shift=None, *, factor, axes: k.store(1, x, 0, 0), "writes to its operand 'x'"),
        (lambda a, b, x, shift=None, *, axes: None, "unexpected keyword argument 'factor'"),
        (lambda a, b, x, shift=None, *, factor, axes: k.store(1, a, 9, 0), r"test_attached.py:\d+: .*outside axis 0"),
        (lambda a, b, x, shift=None, *, factor, axes: x.shape[2], r"IndexError.*test_attached.py:\d+"),
    ],
)
def test_mistakes_in_a_plugins_kernel(body, message):
    with pytest.raises(InvalidProgramError, match=f"The kernel of hlir.split_scaled: .*{message}"):
        run_chained(plugins=[k.register_kernel(split_scaled)(body)])


LOOP = """
func.func @main(%x: tensor<?xf32> {hlir.name = "x"}, %by: tensor<f32> {hlir.name = "by"})
    -> (tensor<?xf32> {hlir.name = "y"}) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %end:2 = stablehlo.while(%i = %zero, %v = %x) : tensor<i32>, tensor<?xf32> cond {
    %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %w:2 = stablehlo.composite "my.double" %v, %by {decomposition = @double}
        : (tensor<?xf32>, tensor<f32>) -> (tensor<?xf32>, tensor<f32>)
    stablehlo.return %next, %w#0 : tensor<i32>, tensor<?xf32>
  }
  return %end#1 : tensor<?xf32>
}
func.func private @double(%x: tensor<?xf32>, %by: tensor<f32>) -> (tensor<?xf32>, tensor<f32>) {
  %y = stablehlo.add %x, %x : tensor<?xf32>
  return %y, %by : tensor<?xf32>, tensor<f32>
}
"""


@pytest.mark.parametrize("size", [0, 5000])
def test_a_named_composite_in_a_loop_from_many_threads(size):
    @k.register_kernel("my.double")
    def double(y, same, x, by):
        same[()] = by[()]
        for i in k.parallel(x.shape[0]):
            y[i] = x[i] * 2

    compiled = Program(LOOP).compile(plugins=double, resource=3)
    executor, inputs = Executor(compiled), normal(200, size)
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(lambda x: executor.run({"x": x, "by": 1.0})["y"], inputs))
    np.testing.assert_array_equal(outputs, inputs * 8)
    assert compiled.native_kernels == ["my.double"]


def test_a_nan_stays_in_the_rows_that_the_mask_of_an_attention_op_does_not_hide(converted):
    model, folder = converted
    for n, options in [(3, {"kernels": False}), (70, {}), (3, {"pad": True}), (70, {"pad": True})]:
        given = feeds(n)
        given["q"][0, :2], given["bias"][0] = np.nan, -np.inf
        y = Executor(Program.from_folder(folder).compile(**options)).run(given)["y"]
        assert (y[:, 0] == 0).all() and np.isnan(y[0, 1]).all()
        assert_right(model, given, {"y": y})


def test_a_kernel_of_attention_need_not_know_keep_nan():
    @k.register_kernel("attention")
    def older(result, query, key, value, *, scale, zero_masked_rows):
        result[0] = value[0]

    one = k.memref(k.f32, [1])
    assert older.build([one], [one] * 3, None, {"scale": 1.0, "zero_masked_rows": True, "keep_nan": True})
