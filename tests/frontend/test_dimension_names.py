"""A name that two axes share addresses both, and promises nothing about their sizes."""

import numpy as np
import onnx
import pytest

import converter
from converter.errors import ScopeFuseError
from tests.single_op import normal
from tests.support import run_hlir, run_onnx


def saved(folder, signature, body):
    text = f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g {signature} {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return folder / "model.onnx"


def dimensions(infos):
    return [[dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim] for info in infos]


@pytest.mark.parametrize(
    ("signature", "body", "shapes"),
    [
        ("(float[None, None] a) => (int64[2] y)", "y = Shape(a)", [(2, 3)]),
        ("(float[n] a, float[n] b) => (float[?] y)", "s = Shape(b) y = Expand(a, s)", [(1,), (3,)]),
        ("(float[n] a, float[n] b) => (float[?] y)", "y = Add(a, b)", [(1,), (3,)]),
        ("(float[n] a, float[n] b) => (int64 y)", "c = Concat<axis=0>(a, b) y = Size(c)", [(2,), (3,)]),
    ],
)
def test_namesakes_may_differ(tmp_path, signature, body, shapes):
    source = saved(tmp_path, signature, body)
    feeds = {name: normal(*shape) for name, shape in zip("ab", shapes, strict=False)}
    for emit in ("hlir", "onnx"):
        converter.convert(source, tmp_path / emit, emit=emit, check=False)
    for got in (run_hlir(tmp_path / "hlir", feeds), run_onnx(tmp_path / "onnx" / "model.onnx", feeds)):
        np.testing.assert_array_equal(got["y"], run_onnx(source, feeds)["y"], strict=True)


def test_sizes_that_an_op_requires_to_be_equal_are_still_demanded(tmp_path):
    source = saved(tmp_path, "(float[2, n] a, float[n, 2] b) => (float[2, 2] y)", "y = MatMul(a, b)")
    converter.convert(source, tmp_path / "out", check=False)
    with pytest.raises(ScopeFuseError):
        run_hlir(tmp_path / "out", {"a": normal(2, 3), "b": normal(4, 2)})


def test_the_outputs_keep_the_names_and_flags_address_every_axis(tmp_path):
    source = saved(tmp_path, "(float[n, m] a, float[n, m] b) => (float[n, m] y)", "y = Add(a, b)")
    for emit in ("hlir", "onnx"):
        converter.convert(source, tmp_path / emit, emit=emit, input_shapes={"a": [None, 4]}, check=False)
    graph = onnx.load(tmp_path / "onnx" / "model.onnx").graph
    assert dimensions([*graph.input, *graph.output]) == [["n", 4]] * 3
    assert (tmp_path / "hlir" / "model.mlir").read_text().count('hlir.dims = ["n", "4"]') == 3


def test_onnxruntimes_attention_takes_namesakes(tmp_path):
    heads = "com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>"
    signature = "(float[b, s, 8] q, float[b, s, 8] k, int32[b] ends) => (float[b, s, 8] y)"
    source = saved(tmp_path, signature, f"y = {heads}(q, k, k, , ends)")
    converter.convert(source, tmp_path / "out", check=False)
    feeds = {"q": normal(2, 3, 8), "k": normal(2, 3, 8, seed=1), "ends": np.int32([3, 2])}
    np.testing.assert_allclose(run_hlir(tmp_path / "out", feeds)["y"], run_onnx(source, feeds)["y"], atol=1e-5)
