import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from converter import dims, frontend
from converter.frontend import ImportOptions
from converter.graph.data import FileData
from converter.graph.evaluate import evaluate
from tests.support import run_onnx, save_model

X = np.random.default_rng(0).normal(size=(2, 4, 5, 6)).astype(np.float32)
WEIGHT = np.random.default_rng(1).normal(size=(6, 400)).astype(np.float32)
DENSE = "g (float[2, 4, 5, 6] x) => (float[] y) { y = MatMul(x, w) }"


def assert_same_results(path, feeds):
    model = frontend.load(path)
    got = evaluate(model.graph, [feeds[value.name] for value in model.graph.inputs])
    for array, wanted in zip(got, run_onnx(path, feeds).values(), strict=True):
        np.testing.assert_allclose(array, wanted, rtol=1e-6, atol=1e-6, strict=True)
    return model


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=-2>(x)"),
        (11, "y = Hardmax<axis=0>(x)"),
        (12, "y = ReduceSum<axes=[1, -1], keepdims=0>(x)"),
        (17, "y = ReduceMax(x)"),
        (11, "u = Unsqueeze<axes=[0, -1]>(x)  y = Squeeze<axes=[0]>(u)"),
        (10, "y = Clip<max=0.5>(x)"),
        (10, "y = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0>(x)"),
        (9, "y = Slice<starts=[1], ends=[-1], axes=[2]>(x)"),
        (9, "y, i = TopK<k=2>(x)"),
        (11, "a, y = Split<axis=2, split=[2, 3]>(x)"),
        (13, "y, b = Split<axis=1>(x)"),
        (7, "y, mask = Dropout<ratio=0.5>(x)"),
        (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 1.5]>(x)"),
        (10, "s = Constant<value=float[4] {1, 1, 0.6, 1.7}>()  y = Resize(x, s)"),
        (10, 's = Constant<value=float[4] {1, 1, 0.6, 1.7}>()  y = Resize<mode="linear">(x, s)'),
        (11, "e = Constant<value=float[0] {}>()  s = Constant<value=int64[4] {2, 4, 3, 9}>()  y = Resize(x, e, e, s)"),
        (16, "g = Constant<value=float[2, 1, 1, 2] {0.1, 0.2, -0.7, 0.4}>()  y = GridSample(x, g)"),
        (17, "n = Constant<value=int64 {9}>()  y = HammingWindow(n)"),
        (18, "s = Constant<value=float[2] {2, 3}>()  y = GroupNormalization<num_groups=2>(x, s, s)"),
    ],
)
def test_older_opsets_keep_their_meaning(tmp_path, opset, body):
    assert_same_results(save_model(tmp_path, f"g (float[n, 4, 5, 6] x) => (float[] y) {{ {body} }}", opset), {"x": X})


def test_names_need_not_be_utf8(tmp_path):
    path = save_model(tmp_path, 'g (float[n, 4, 5, 6] x) => (float[] y) { ["/QQ/Neg"] QQ = Neg(x)  y = Exp(QQ) }')
    path.write_bytes(path.read_bytes().replace(b"QQ", "层".encode("gbk")))
    assert assert_same_results(path, {"x": X}).graph.nodes[0].scope == ("\\xb2\\xe3",)


def test_nodes_may_be_out_of_order(tmp_path):
    path = save_model(tmp_path, "g (float[n, 4, 5, 6] x) => (float[] y) { y = Add(b, a)  b = Exp(a)  a = Neg(x) }")
    assert [node.op_type for node in assert_same_results(path, {"x": X}).graph.nodes] == ["Neg", "Exp", "Add"]


def test_local_functions_are_inlined_as_scopes_with_their_attributes(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[n, 4, 5, 6] x) => (float[] y) { a = local.Leak<slope=0.5>(x)  y = local.Leak(a) }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope: float = 0.1> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    model = assert_same_results(save_model(tmp_path, text), {"x": X})
    assert len({node.scope for node in model.graph.nodes}) == 2


@pytest.mark.parametrize("storage", ["raw", "floats", "external", "hub cache"])
def test_a_weight_stays_in_its_file(tmp_path, storage):
    path = save_model(tmp_path, DENSE, weights={"w": WEIGHT})
    model = onnx.load(path)
    if storage == "floats":
        model.graph.initializer[0].CopyFrom(
            helper.make_tensor("w", onnx.TensorProto.FLOAT, WEIGHT.shape, WEIGHT.ravel())
        )
    onnx.save(model, path, save_as_external_data=storage in ("external", "hub cache"), location="w.data")
    if storage == "hub cache":
        (tmp_path / "snapshot").mkdir()
        for name in ("w.data", "model.onnx"):
            (path := tmp_path / "snapshot" / name).symlink_to(f"../{name}")
    weight = frontend.load(path).graph.nodes[0].inputs[1]
    assert isinstance(weight.data, FileData)
    np.testing.assert_array_equal(weight.constant, WEIGHT)


def test_a_sparse_initializer(tmp_path):
    path = save_model(tmp_path, DENSE)
    model = onnx.load(path)
    values, indices = (
        numpy_helper.from_array(np.float32([2, 3]), "w"),
        numpy_helper.from_array(np.int64([[0, 1], [5, 0]])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [6, 2]))
    onnx.save(model, path)
    assert_same_results(path, {"x": X})


def test_an_initializer_that_is_an_input_is_a_weight_until_it_is_given_a_shape(tmp_path):
    path = save_model(
        tmp_path, "g (float[2] x, float[2] w) => (float[] y) { y = Add(x, w) }", weights={"w": X.flat[:2]}
    )
    assert [value.name for value in frontend.load(path).graph.inputs] == ["x"]
    assert [value.name for value in frontend.load(path, ImportOptions({"w": [2]})).graph.inputs] == ["x", "w"]


def test_a_named_dimension_is_pinned_or_bounded_in_every_input(tmp_path):
    path = save_model(tmp_path, "g (float[b, n] x, float[b, n] z) => (float[] y) { y = Add(x, z) }")
    shapes = [value.shape for value in frontend.load(path, ImportOptions({"x": [3, (1, 8)]})).graph.inputs]
    assert [tuple(map(dims.labelled, shape)) for shape in shapes] == [(3, dims.symbol("n", 1, 8))] * 2


def test_a_model_is_cut_by_tensor_or_node_names(tmp_path):
    text = 'g (float[n] x) => (float[] y) { ["first"] a = Neg(x)  ["second"] b = Exp(a)  y = Abs(b) }'
    model = frontend.load(save_model(tmp_path, text), ImportOptions(in_nodes=["a"], out_nodes=["second:0"]))
    assert [(value.name, value.type_text) for value in model.graph.inputs] == [("a", "float32[n]")]
    assert (model.output_names, [node.op_type for node in model.graph.nodes]) == (["b"], ["Exp"])
