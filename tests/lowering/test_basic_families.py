"""A row for each op, compared with onnxruntime, with static and with symbolic shapes."""

from functools import partial

import numpy as np
import onnx
import pytest

from tests.lowering.oracle import assert_agrees, assert_same, executor_of, floats, model_of
from tests.single_op import side_by_side
from tests.support import run_onnx

X = {"x": floats(2, 3, 4)}
IMAGE = {"x": floats(2, 8, 4, 6)}
EMPTY = {"x": floats(2, 0, 4)}
EXTREMES = {"x": np.float32([-np.inf, -200, -1, -0.0, 1e-20, 0.5, 2.5, 200, np.inf])}
INTEGERS = {"x": np.int32([-7, -1, 0, 4, 90]), "x2": np.int32([[3], [-2]])}
PAIR = X | {"x2": floats(3, 1)}
END = 2**63 - 1


def each(names, operands="x"):
    return "\n".join(f"y{index} = {name}({operands})" for index, name in enumerate(names.split()))


ROWS = [
    (each("Abs Neg Sign Floor Ceil Round Reciprocal IsInf IsNaN Exp"), EXTREMES),
    (each("Relu Sign Softplus HardSigmoid ReduceSum Elu") + " y9 = Max(x, `0.`)", {"x": np.float32([np.nan, -1])}),
    (each("Sin Cos Tan Atan Sinh Cosh Tanh Asinh Erf"), X),
    ("u = Sigmoid(x)\n" + each("Asin Acos Atanh Log Sqrt", "u"), X),
    (each("Relu LeakyRelu ThresholdedRelu Elu Selu Celu Sigmoid HardSigmoid Softplus"), EXTREMES),
    (each("HardSwish Softsign Mish Gelu Shrink<bias=0.2>") + '\ny9 = Gelu<approximate="tanh">(x)', X),
    (each("Add Sub Mul Div Max Min Sum Mean Less GreaterOrEqual", "x, x2"), PAIR),
    (each("Div Mod Mod<fmod=1> BitwiseAnd BitwiseXor Equal Pow", "x, x2"), INTEGERS | {"x": np.int32([-7, 1, 4])}),
    ("y = Pow(x, `2.`) y2 = Pow(x, `[[3]]`) y3 = PRelu(x, `[[.1], [.2], [.3]]`) y4 = Clip(x, `.5`, `-.5`)", X),
    ("y = Pow(x, i)", {"x": np.int64([-1, 1, 0]), "i": np.int64([65, 128, 64])}),
    ('y = BitShift<direction="RIGHT">(x, x)', {"x": np.uint8([1, 3, 0])}),
    ("c = Less(x, x2) n = Not(c) y = Where(n, x2, `1.`) y2 = Xor(c, n)", PAIR),
    ("q = Div(x, `3.`) y = Floor(q) r = Div(x, `7.`) y2 = Cast<to=7>(r)", {"x": np.arange(3000, dtype=np.float32)}),
    ("y = Cast<to=9>(x) h = Cast<to=10>(x) y2 = Cast<to=1>(h) b = Cast<to=16>(x) y3 = Cast<to=1>(b)", EXTREMES),
    ("e = Cast<to=17>(x) y = Cast<to=1>(e) f = Cast<to=19>(x) y2 = Cast<to=1>(f)", {"x": np.float32([0.3, 7e4, -500])}),
    ("a = Add(x, `1.5 * 2**23`) y = Sub(a, `1.5 * 2**23`)", X),
    ("m = Mul(x, `-3e38`) y = Div(m, `.5`) y2 = Mul(`2.`, m)", {"x": np.float32([0, 0.25])}),
    ("y = ScatterND(x, x2, u)", X | {"x2": [[1, -1]], "u": floats(1, 4)}),
    ("y = Cast<to=2>(x) y2 = Cast<to=3>(x)", {"x": np.float32([-3.7, 200.2, 300])}),
    (each("ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceLogSumExp", "x, `[0, -1]`"), X),
    (each("ReduceSum ReduceProd ReduceMax ReduceMin ReduceL2 ReduceSumSquare", "x, `[1]`"), EMPTY),
    (each("ReduceMean<keepdims=0> ReduceL2 ReduceMax ReduceSum<noop_with_empty_axes=1>"), {"x": INTEGERS["x"]}),
    (each("ArgMax ArgMin<axis=-1,keepdims=0> ArgMax<axis=1,select_last_index=1> Hardmax"), {"x": X["x"].round()}),
    (each("CumSum CumSum<exclusive=1> CumSum<exclusive=1,reverse=1>", "x, `-2`"), X),
    ("y = CumSum<exclusive=1>(x, `1`)", EMPTY),
    (each("Softmax LogSoftmax<axis=1> LpNormalization LpNormalization<p=1,axis=0>"), X),
    ("y, y2, y3 = LayerNormalization<axis=1>(x, `[1., 2, 3, 4]`, `[4., 3, 2, 1]`)", X),
    ("c = Abs(`[1., 2, 3]`) y = InstanceNormalization(x, c, c) y2 = BatchNormalization(x, c, c, c, c)", X),
    ("y, y2, y3 = BatchNormalization<training_mode=1>(x, c, c, c, c)", X | {"c": np.float32([1, 2, 3])}),
    ("y = LRN<size=3, alpha=0.5>(x)", IMAGE),
    ("y = MatMul(x, x2)", {"x": floats(2, 1, 3, 4), "x2": floats(5, 4, 2)}),
    (
        "y = MatMul(x, v) y2 = MatMul(w, x) y3 = MatMul(x, m)",
        X | {"v": floats(4), "w": floats(3), "m": floats(1, 4, 2)},
    ),
    ("y = MatMul(x, x2)", {"x": floats(3, 0), "x2": floats(0, 2)}),
    ("y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, x2, `[1., 2]`)", {"x": floats(4, 3), "x2": floats(4, 2)}),
    ('y = Einsum<equation="...ij, ...kj">(x, x) y2 = Einsum<equation="bij,bij,ik->kb">(x, x, x2)', PAIR),
    ('y = Einsum<equation="iij->ji">(x) y2 = Einsum<equation="cab">(x)', {"x": floats(3, 3, 2)}),
    ("y = Reshape(x, `[0, -1]`) y2 = Flatten<axis=-1>(x) u = Unsqueeze(x, `[-1, 1]`) y3 = Squeeze(u, `[1]`)", X),
    ("y = Reshape(x, s) y2 = Expand(x, e) y3 = Tile(x, t)", X | {"s": [-1, 0, 2], "e": [2, 1, 1, 4], "t": [2, 0, 1]}),
    ("s = Shape(x) y = ConstantOfShape(s) y2 = Expand(x2, s) y3 = Size(x) y4 = Tile(x, s) y5 = Transpose(x)", PAIR),
    ("y = Concat<axis=1>(x, x2, x)", EMPTY | {"x2": floats(2, 3, 4)}),
    ("y, y2 = Split<axis=1, num_outputs=2>(x) y3, y4 = Split<axis=-1>(x, s)", X | {"s": [0, 4]}),
    (each('DepthToSpace<blocksize=2> DepthToSpace<blocksize=2,mode="CRD"> SpaceToDepth<blocksize=2>'), IMAGE),
    ("y = ReverseSequence(x, n)", X | {"n": [2, 1, 2]}),
    (f"y = Slice(x, `[1, -3]`, `[{END}, -1]`, `[1, -1]`) y2 = Slice(x, `[-1]`, `[-{END}]`, `[2]`, `[-2]`)", X),
    (f"y = Slice(x, `[-1]`, `[-{END}]`, `[1]`, `[-1]`) y2 = Slice(x, `[1]`, `[5]`, `[1]`)", EMPTY),
    ("n = Shape<end=1>(x) m = Sub(n, `3`) y = Slice(x, m, `[9]`, `[2]`) y2 = Slice(x, n, m, `[1]`, `[-1]`)", X),
    (
        "y = Slice(x, a, b, `[1, 2]`) y2 = Slice(x, b, a, `[1, 2]`, s)",
        X | {"a": [1, -9], "b": [END, -1], "s": [-1, -2]},
    ),
    ("y = Pad(x, `[0, 1, -1, 1, 0, 2]`, `7.`) y2 = Pad(x, p, , `[-1]`)", X | {"p": [2, -1]}),
    (each('Pad<mode="reflect"> Pad<mode="edge"> Pad<mode="wrap">', "x, `[1, 2, -1, 0, 1, 2]`"), X),
    ("y = Gather<axis=1>(x, i) y2 = Gather<axis=-1>(x, `-1`) y3 = Gather(x, `[1]`)", X | {"i": [[-1, 0], [2, 1]]}),
    ("y = Gather<axis=1>(x, x2)", EMPTY | {"x2": np.zeros(0, np.int64)}),
    ("y = Slice(x, k, `[-9]`, `[1]`, `[-1]`)", EMPTY | {"k": [1]}),
    ("y = GatherElements<axis=1>(x, x2)", X | {"x2": np.int32([[[-1, 0], [2, 1]]])}),
    ("y = GatherND(x, i) y2 = GatherND<batch_dims=1>(x, i)", X | {"i": [[[1, -1]], [[0, 2]]]}),
    ('y = ScatterElements<axis=1, reduction="add">(x, i, u)', X | {"i": [[[-1, 0], [2, 0]]], "u": floats(1, 2, 2)}),
    (
        'y = ScatterND(x, i, u) y2 = ScatterND<reduction="max">(x, i, u)',
        X | {"i": [[1, -1], [0, 2]], "u": floats(2, 4)},
    ),
    ("n = Size(x) y = Range(n, `2`, `-5`) f = Cast<to=1>(n) y2 = Range(`.5`, f, `7.`)", X),
    ("y = Range(a, b, c)", {"a": np.int32(10), "b": np.int32(3), "c": np.int32(-3)}),
    ("y = Trilu(x) y2 = Trilu<upper=0>(x, k) y3 = EyeLike<k=-1, dtype=7>(x2)", PAIR | {"k": -1}),
    ("y = OneHot<axis=0>(x, `4`, `[2., 5]`) y2 = OneHot(x, n, `[2., 5]`)", {"x": np.int64([[-1, 0, 7]]), "n": 3}),
]


@pytest.fixture(scope="module", params=[False, True], ids=["static", "dynamic"])
def table(request, tmp_path_factory):
    feeds = [{name: np.asarray(array) for name, array in arrays.items()} for _, arrays in ROWS]
    rows = [(model_of(text, feed, dynamic=request.param), feed) for (text, _), feed in zip(ROWS, feeds, strict=True)]
    return rows, side_by_side(rows, partial(executor_of, folder=tmp_path_factory.mktemp("rows")))


@pytest.mark.parametrize("index", range(len(ROWS)), ids=[f"{i}-{row[0].split()[2][:20]}" for i, row in enumerate(ROWS)])
def test_op_agrees_with_onnxruntime(tmp_path, table, index):
    rows, outputs = table
    model, feeds = rows[index]
    onnx.save(model, tmp_path / "case.onnx")
    assert_same(outputs(index), run_onnx(tmp_path / "case.onnx", feeds))


def test_two_symbols_broadcast_either_way(tmp_path):
    feeds = [{"x": floats(a), "x2": floats(b)} for a, b in [(3, 1), (1, 3), (3, 3), (0, 1)]]
    assert_agrees(tmp_path, "y = Add(x, x2)", *feeds, dynamic=True)


def test_half_precision_accumulates_in_float32(tmp_path):
    text = "y = ReduceMean(x) y2 = MatMul(x, x) y3 = Softmax(x)"
    assert_agrees(tmp_path, text, {"x": np.full(5000, 0.7, np.float16)}, rtol=1e-3)


def test_tensor_scatter_wraps_around(tmp_path):
    arrays = X | {"u": floats(2, 2, 4), "i": [2, 0]}
    assert_agrees(tmp_path, 'y = TensorScatter<mode="circular">(x, u, i)', arrays, dynamic=True, opset=24)


@pytest.mark.parametrize(
    ("data", "updates", "means"),
    [([END, -1, 5], [END, END - 3, -2], [END - 1, -2, 5]), ([1.0, -1, 5], [2.0, 6, -2], [3, -1.5, 5])],
)
def test_scatters_average_without_overflow(tmp_path, data, updates, means):
    text = """y = ScatterElements<reduction="mean">(x, `[0, 0, 1]`, u)
        y2 = ScatterND<reduction="mean">(x, `[[0], [0], [1]]`, u)"""
    arrays = {"x": np.array(data), "u": np.array(updates)}
    got = executor_of(model_of(text, arrays, opset=29), tmp_path).run(arrays)
    assert got["y"].tolist() == got["y2"].tolist() == means


def test_gemm_of_a_stack_and_small_log_probabilities(tmp_path):
    arrays = X | {"w": floats(3, 5), "v": np.float32([0, -20])}
    got = executor_of(model_of("y = Gemm<transA=1>(x, w) y2 = LogSoftmax(v)", arrays, opset=29), tmp_path).run(arrays)
    np.testing.assert_allclose(got["y"], arrays["x"].swapaxes(1, 2) @ arrays["w"], rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(got["y2"], [-np.exp(-20), -20], rtol=1e-5)


def test_a_long_chain_of_slices_keeps_its_sizes_small(tmp_path):
    steps = [f"v{i + 1} = Slice(v{i}, `[-2]`, `[0]`, `[0]`, `[-1]`)" for i in range(40)]
    assert_agrees(tmp_path, " ".join(["v0 = Neg(x)", *steps, "y = Neg(v40)"]), {"x": floats(90)}, dynamic=True)
