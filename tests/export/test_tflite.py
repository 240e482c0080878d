"""`--emit tflite`, on LiteRT's interpreter."""

from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from onnx import save

import converter
from converter.export.tflite import moves
from converter.export.tflite.graph import Graph, Tensor
from converter.export.tflite.writer import open_tflite
from tests.single_op import Fixed, case, levels, normal, one_node_model
from tests.support import EXAMPLE, cli, run_onnx, save_model

CODES = {number: name for name, number in vars(schema.BuiltinOperator).items()}
EDGES = np.array([np.nan, np.inf, -np.inf, 0, 1, -2.5, 1e-10, 1e10, 3e38], np.float32)
LARGE = np.array([1, -1, 7, -3, 2**31, -(2**53) - 1, 10**18 + 7, 2**63 - 1])


def main_ops(folder):
    model = schema.ModelT.InitFromPackedBuf((folder / "model.tflite").read_bytes())
    return [(CODES[model.operatorCodes[op.opcodeIndex].builtinCode], op) for op in model.subgraphs[0].operators]


def assert_matches(path, feeds, **options):
    done = converter.convert(path, path.with_suffix(".out"), emit="tflite", check=False, **options)
    got = open_tflite(done.output / "model.tflite").run(feeds)
    for name, wanted in run_onnx(path, feeds).items():
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got[name], wanted, rtol=2e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(got[name], wanted, strict=True)
    return done


@pytest.mark.parametrize(
    ("op_type", "inputs", "how"),
    [
        *(case(name, EDGES) for name in ("Exp", "Log", "Sqrt", "Sin", "Cos", "Relu", "Erf", "Softplus", "Sigmoid")),
        *(case("Pow", EDGES, Fixed(np.float32(exponent))) for exponent in (3, 4, 13)),
        *(case(name, EDGES[:, None], EDGES) for name in ("Add", "Mul", "Div", "Max", "Min")),
        *(case(name, LARGE[:, None], LARGE) for name in ("Div", "Mod", "Mul", "Less")),
        case("Add", levels(9), levels(9, seed=1)),
        case("Cast", normal(9) * 1e5, to=10),
        case("Add", normal(40, dtype=np.float16), Fixed(normal(40, dtype=np.float16, seed=1))),
        case("Less", normal(2, 1, 2, 1, 2, 1), normal(1, 2, 1, 2, 1, 2)),
        case("Transpose", normal(2, 3, 1, 2, 2, 3, 2), perm=[5, 6, 0, 1, 2, 4, 3]),
        case("Slice", normal(2, 3, 2, 3, 2, 3), *map(Fixed, ([2, 1], [0, 3], [1, 5], [-1, 1]))),
        case("Pad", normal(2, 3) > 0, Fixed([1, -1, 0, 2])),
        case("Concat", normal(2, 0), normal(2, 3), axis=1),
        case("Gather", normal(3, 4, 2), np.array([[-1, 0], [2, 2]]), axis=1),
        case("GatherElements", normal(3, 4), np.array([[2, 0, -1, 1]])),
        case("ScatterND", normal(4, 2), np.array([[3], [0]]), normal(2, 2)),
        case("ScatterElements", np.full(3, -np.inf, "f"), np.array([0, 1, 1]), EDGES[2:5], reduction="max"),
        case("TopK", np.array([[2, -7, 2, -7, 1]], np.float32), Fixed([4]), outputs=2, largest=0),
        case("CumSum", normal(3, 4), Fixed(1), reverse=1),
        case("MatMul", normal(2, 1, 3, 2, 4), normal(2, 3, 4, 5)),
        case("MatMulInteger", levels(3, 600), Fixed(levels(600, 5))),
        case("Conv", normal(1, 4, 9), Fixed(normal(6, 2, 3)), group=2, dilations=[2], pads=[1, 2]),
        case("Conv", normal(1, 3, 6, 6), Fixed(normal(6, 1, 3, 3)), group=3, strides=[2, 2], pads=[1] * 4),
        case("Conv", normal(1, 2, 3, 4, 5), Fixed(normal(3, 2, 2, 2, 2))),
        case("ConvTranspose", normal(1, 2, 3, 4), Fixed(normal(2, 3, 3, 2)), strides=[2, 3], pads=[1, 0, 0, 1]),
        case("ConvTranspose", normal(1, 2, 4), Fixed(normal(2, 1, 3)), strides=[2], group=2),
        case("MaxPool", -abs(normal(1, 2, 6, 6)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        case("MaxPool", normal(1, 2, 12), kernel_shape=[5], dilations=[2]),
        case("AveragePool", normal(1, 2, 5, 5), kernel_shape=[3, 3], pads=[1] * 4),
        case(
            "LSTM",
            normal(4, 2, 3),
            Fixed(normal(2, 8, 3)),
            Fixed(normal(2, 8, 2)),
            hidden_size=2,
            direction="bidirectional",
        ),
    ],
)
def test_an_op_matches_onnxruntime(tmp_path, op_type, inputs, how):
    model, feeds = one_node_model(op_type, inputs, **how)
    save(model, tmp_path / "model.onnx")
    assert_matches(tmp_path / "model.onnx", feeds)


def test_a_transformer_has_the_composites_of_litert(tmp_path):
    done = converter.convert(EXAMPLE, tmp_path / "out", emit="tflite", input_shapes="input_ids:2,9;attention_mask:2,9")
    assert done.check.verdict == "passed"
    ops = main_ops(done.output)
    composites = [op.builtinOptions2 for code, op in ops if code == "STABLEHLO_COMPOSITE"]
    assert Counter(each.name for each in composites) == {b"odml.group_norm": 5, b"odml.scaled_dot_product_attention": 2}
    norm = flexbuffers.Loads(bytes(composites[0].compositeAttributes))
    assert (norm["num_groups"], norm["sub_type"], norm["channel_axis"]) == (1, 1, 2)
    codes = Counter(code for code, _ in ops)
    assert (codes["GELU"], codes["TRANSPOSE"]) == (2, 0)


def test_a_convolutional_net_is_transposed_only_at_its_ends(tmp_path):
    text = """g (float[1, 4, 8, 8] x) => (float[1, 8, 4, 4] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w, bias) b = Relu(a) c = Conv <pads = [1, 1, 1, 1]> (b, w) d = HardSwish(c)
        mean = GlobalAveragePool(d) gate = Sigmoid(mean) e = Mul(d, gate) f = Concat <axis = 1> (e, b)
        y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (f)
    }"""
    path = save_model(tmp_path, text, weights={"w": normal(4, 4, 3, 3) / 6, "bias": normal(4)})
    codes = [code for code, _ in main_ops(assert_matches(path, {"x": normal(1, 4, 8, 8)}).output)]
    assert codes[:4] == ["TRANSPOSE", "CONV_2D", "CONV_2D", "HARD_SWISH"]
    assert [at for at, code in enumerate(codes) if code == "TRANSPOSE"] == [0, len(codes) - 1]


def test_a_transpose_sinks_through_a_reshape_that_keeps_its_runs_apart():
    data = normal(2, 3, 1, 4, 2)
    for order, shape in product(permutations(range(5)), [(2, 24), (6, 4, 2), (2, 1, 2, 3, 4), (4, 2, 6, 1), (3, 16)]):
        x = Tensor(data.shape, data.dtype)
        y, array = moves.reshape(moves.transpose(x, order), shape), data
        for op in Graph("", (x,), (y,)).ops():
            array = (np.transpose if op.code == "TRANSPOSE" else np.reshape)(array, op.inputs[1].read())
        np.testing.assert_array_equal(array, data.transpose(order).reshape(shape), strict=True)
    patches = moves.reshape(moves.transpose(Tensor((1, 4, 4, 8), data.dtype), [0, 3, 1, 2]), [1, 8, 16])
    assert [op.code for op in Graph("", (), (moves.transpose(patches, [0, 2, 1]),)).ops()] == ["RESHAPE"]


@pytest.mark.parametrize("keeps", [np.array([[[[1, 1, 0]]]], bool), np.tril(np.ones((3, 3), bool))])
def test_a_masked_key_stays_hidden_where_it_is_nan(tmp_path, keeps):
    text = f"""g (float[1, 2, 3, 4] q, float[1, 2, 3, 4] k, float[1, 2, 3, 4] v, bool{list(keeps.shape)} keeps)
        => (float[1, 2, 3, 4] y) <float low = {{-inf}}> {{
        t = Transpose <perm = [0, 1, 3, 2]> (k) s = MatMul(q, t)
        m = Where(keeps, s, low) p = Softmax(m) y = MatMul(p, v)
    }}"""
    feeds = {name: normal(1, 2, 3, 4, seed=seed) for seed, name in enumerate("qkv")}
    feeds["k"][:, :, 2] = np.nan
    done = assert_matches(save_model(tmp_path, text), feeds | {"keeps": keeps})
    assert done.fusion_counts == {"attention": 1} and ("mapped to litert" in done.details) == (keeps.ndim == 4)


@pytest.mark.parametrize("taken", [True, False])
def test_branches_and_plain_outputs(tmp_path, taken):
    text = """g (float[2] x, bool c, float unused) => (float[2] y, float[2] x, float[2] k) <float[2] k = {4, 5}> {
        y = If(c) <then_branch = t () => (float[2] a) { a = Add(x, k) },
                   else_branch = e () => (float[2] b) { b = Identity(k) }>
    }"""
    assert_matches(save_model(tmp_path, text), {"x": normal(2), "c": np.array(taken), "unused": normal()})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("g (int32[2] x) => (int32[2] y) { [bits] y = BitwiseAnd(x, x) }", "stablehlo.and: 1, such as 'bits'"),
        ("g (double[2] x) => (double[2] y) { [wide] y = Exp(x) }", "'wide' (LiteRT does not compute in float64)"),
        ("g (float[2] x) => (int64[1, n] y) { [find] y = NonZero(x) }", "'find' (a size depends on data)"),
        ("g (float[n] x) => (float[n] y) { y = Exp(x) }", '--input-shape "x:16"'),
    ],
)
def test_what_litert_lacks_is_refused_by_name(tmp_path, text, said):
    ran = cli(save_model(tmp_path, text), "-o", tmp_path / "out", "--emit", "tflite")
    assert ran.status == 3 and said in " ".join(ran.text.split())
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_an_attention_op_keeps_nan_in_the_rows_that_it_does_not_hide(tmp_path):
    text = """g (float[1, 2, 3, 4] q, float[1, 2, 3, 4] k, float[1, 2, 3, 4] v, float[3, 3] b) => (y) {
        y = Attention(q, k, v, b)
    }"""
    feeds = {name: normal(1, 2, 3, 4, seed=seed) for seed, name in enumerate("qkv")} | {"b": normal(3, 3)}
    feeds["q"][0, 0, :2], feeds["b"][0] = np.nan, -np.inf
    assert "mapped to litert" in assert_matches(save_model(tmp_path, text, opset=24), feeds).details
