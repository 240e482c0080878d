import math
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest

import converter
from converter.errors import ScopeFuseError
from tests.fusion_patterns.patterns_support import assert_same, ints, normal, write_graph
from tests.support import EXAMPLE, run_onnx, save_model

X = {"x": normal(2, 4, 5, 6)}
KEEP = normal(2, 1, 1, 5) > 0
KEEP[0] = False
WEIGHTS = {"axes": ints(-1), "eps": 0.01, "g": normal(6), "c": normal(4), "zero": 0.0, "never": -math.inf}
STANDARDISED = "m = ReduceMean(x, axes); d = Sub(x, m); p = Mul(d, d); v = ReduceMean(p, axes); e = Add(v, eps);"
SCORES = "kt = Transpose<perm=[0,1,3,2]>(x); s = MatMul(x, kt);"
GUARDED = "p = Softmax(z); nan = IsNaN(p); w = Where(nan, zero, p); y = MatMul(w, x)"
ROTATED = (
    "a, b = Split<axis=-1, num_outputs=2>(x); n = Neg(b); r = Concat<axis=3>(n, a); cos = Cos(angles);"
    "sin = Sin(angles); u = Mul(x, cos); w = Mul(r, sin); y = Add(u, w)"
)


def exported(source, folder, **options):
    converter.convert(source, folder, emit="onnx", check=False, **options)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return folder / "model.onnx"


def outline(path):
    model = onnx.load(path, load_external_data=False)
    nodes = [(node.name, node.op_type, node.overload, [*node.attribute]) for node in model.graph.node]
    return nodes, [*model.functions], [*model.graph.input], [*model.graph.output]


@pytest.mark.parametrize("symbolic", [(), ("batch",)])
@pytest.mark.parametrize(
    ("body", "more", "last"),
    [
        (f"{STANDARDISED} s = Sqrt(e); y = Div(d, s)", {}, "LayerNormalization"),
        (f"{STANDARDISED.replace('axes', 'second')} s = Sqrt(e); y = Div(d, s)", {}, "layer_norm"),
        ("p = Mul(x, x); v = ReduceMean(p, axes); s = Sqrt(v); n = Div(x, s); y = Mul(n, g)", {}, "RMSNormalization"),
        ("y = InstanceNormalization(x, c, c)", {}, "InstanceNormalization"),
        ("y = GroupNormalization<num_groups=2>(x, c, c)", {}, "group_norm"),
        ("y = LpNormalization(x)", {}, "LpNormalization"),
        ("n = ReduceL2(x, axes); m = Max(n, eps); y = Div(x, m)", {}, "l2_norm"),
        ('y = Gelu<approximate="tanh">(x)', {}, "Gelu"),
        ("s = Sigmoid(x); y = Mul(s, x)", {}, "silu"),
        ("s = Softplus(x); t = Tanh(s); y = Mul(t, x)", {}, "Mish"),
        ("y = HardSwish(x)", {}, "HardSwish"),
        ("y = LogSoftmax(x)", {}, "LogSoftmax"),
        (f"{SCORES} p = Softmax(s); y = MatMul(p, x)", {}, "Attention"),
        (f"{SCORES} z = Where(keep, s, never); {GUARDED}", {"keep": KEEP}, "attention"),
        (f"{SCORES} z = Where(keep, s, never); p = Softmax(z); y = MatMul(p, x)", {"keep": KEEP}, "attention"),
        (f"{SCORES} z = Where(keep, s, eps); p = Softmax(z); y = MatMul(p, x)", {"keep": KEEP}, "attention"),
        (f"{SCORES} z = Add(s, bias); {GUARDED}", {"bias": np.where(KEEP, 0, np.finfo("f").min)}, "attention"),
        (f"{SCORES} z = Add(s, bias); p = Softmax(z); y = MatMul(p, x)", {"bias": KEEP * np.float32(-9)}, "Attention"),
        (f"angles = Concat<axis=-1>(f, f); {ROTATED}", {"f": normal(2, 1, 5, 3)}, "RotaryEmbedding"),
        (ROTATED, {"angles": normal(2, 1, 5, 6)}, "rotary_embedding"),
    ],
)
def test_standard_ops_where_they_agree_and_functions_elsewhere(tmp_path, body, more, last, symbolic):
    feeds = X | more
    source = write_graph(tmp_path, body, feeds, opset=21, symbolic=symbolic, second=ints(1), **WEIGHTS)
    once = exported(source, tmp_path / "once")
    node = onnx.load(once).graph.node[-1]
    assert (node.op_type, node.domain) == (last, "hlir" if last.islower() else "")
    assert_same(run_onnx(once, feeds)["y"], run_onnx(source, feeds)["y"])
    assert outline(exported(once, tmp_path / "twice")) == outline(once)


def test_the_example_passes_its_check_and_converts_to_itself(tmp_path):
    assert converter.convert(EXAMPLE, tmp_path / "once", emit="onnx").ok
    once = tmp_path / "once" / "model.onnx"
    assert outline(exported(once, tmp_path / "twice")) == outline(once)


def test_equal_composites_share_a_function_and_variants_are_overloads(tmp_path):
    unit = "n{0} = ReduceL2({1}, axes); m{0} = Max(n{0}, {2}); {3} = Div({1}, m{0});"
    body = unit.format(0, "x", "eps", "a") + unit.format(1, "a", "eps", "b") + unit.format(2, "b", "big", "y")
    model = onnx.load(exported(write_graph(tmp_path, body, X, big=2.0, **WEIGHTS), tmp_path / "out"))
    assert [node.overload for node in model.graph.node] == ["0", "0", "1"]
    assert [function.name for function in model.functions] == ["l2_norm", "l2_norm"]


def test_a_fused_op_with_more_inputs_than_its_function_is_refused(tmp_path):
    body = "n = ReduceL2(x, axes); m = Max(n, eps); y = Div(x, m)"
    model = onnx.load(path := exported(write_graph(tmp_path, body, X, **WEIGHTS), tmp_path / "out"))
    model.graph.node[0].input.append("x")
    onnx.save(model, path)
    with pytest.raises(ScopeFuseError, match="more inputs or outputs than its function"):
        converter.convert(path, tmp_path / "again")


def test_names_scopes_dimensions_and_metadata_are_kept(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 18], doc_string: "about", metadata_props: ["licence": "MIT"]>
    net (float[batch, 4] x) => (float[rows, 4] y) {
        ["/block/act/Sigmoid"] s = Sigmoid(x)
        ["/block/act/Mul"] a = Mul(x, s)
        ["/block/Concat"] y = Concat<axis=0>(a, x)
    }"""
    model = onnx.load(exported(save_model(tmp_path, text), tmp_path / "out"))
    assert [node.name.strip("/") for node in model.graph.node] == ["block/act/silu", "block/Concat"]
    assert [(v.name, v.type.tensor_type.shape.dim[0].dim_param) for v in (*model.graph.input, *model.graph.output)] == [
        ("x", "batch"),
        ("y", "rows"),
    ]
    assert (model.doc_string, model.graph.name, model.metadata_props[0].value) == ("about", "net", "MIT")


def test_ops_without_a_lowering_pass_through(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 18, "acme": 3]>
    g (float[2, 4] x, string[2] words) => (float[2, 4] y, string[2] same) <float[2, 4] a> {
        a = acme.Twist<turns=2>(x)
        s = Sigmoid(a)
        y = Mul(a, s)
        same = StringNormalizer(words)
    }"""
    once = exported(save_model(tmp_path, text), tmp_path / "once")
    model = onnx.load(once)
    assert [node.op_type for node in model.graph.node] == ["Twist", "silu", "StringNormalizer"]
    assert model.graph.node[0].attribute[0].i == 2
    assert ("acme", 3) in [(entry.domain, entry.version) for entry in model.opset_import]
    assert outline(exported(once, tmp_path / "twice")) == outline(once)


def test_ops_that_onnxruntime_runs_only_up_to_opset_21(tmp_path):
    body = (
        "noise = RandomNormalLike<scale=1e-9>(x); a = Add(x, noise); p = Mul(a, a); v = ReduceMean(p, axes);"
        "s = Sqrt(v); n = Div(a, s); y = Softmax(n)"
    )
    source = write_graph(tmp_path, body, X, **WEIGHTS)
    once = exported(source, tmp_path / "once")
    assert [node.op_type for node in onnx.load(once).graph.node[-2:]] == ["rms_norm", "Softmax"]
    assert_same(run_onnx(once, X)["y"], run_onnx(source, X)["y"])
    assert outline(exported(once, tmp_path / "twice")) == outline(once)


def test_composites_in_a_branch(tmp_path):
    text = """g (float[2, 4] x, bool c) => (float[2, 4] y) {
        y = If(c) <then_branch = t () => (float[2, 4] a) { s = Sigmoid(x) a = Mul(x, s) },
                   else_branch = e () => (float[2, 4] b) { p = Softplus(x) h = Tanh(p) b = Mul(x, h) }>
    }"""
    source = save_model(tmp_path, text)
    once = exported(source, tmp_path / "out")
    assert {a.g.node[0].op_type for a in onnx.load(once).graph.node[0].attribute} == {"silu", "Mish"}
    for condition in (True, False):
        feeds = {"x": normal(2, 4), "c": np.array(condition)}
        assert_same(run_onnx(once, feeds)["y"], run_onnx(source, feeds)["y"])


def test_weights_narrower_than_a_byte_are_packed(tmp_path):
    weight = (np.arange(4097) % 15 - 7).astype(ml_dtypes.int4)
    text = "g (float s) => (float[4097] y) { y = DequantizeLinear(w, s) }"
    once = exported(save_model(tmp_path, text, 21, {"w": weight}), tmp_path / "out")
    np.testing.assert_array_equal(run_onnx(once, {"s": np.array(2, "f")})["y"], weight.astype("f") * 2)


def test_weights_are_streamed(tmp_path):
    weight = np.resize(normal(1001), (4096, 4096))
    source = save_model(tmp_path, "g (float[1, 4096] x) => (float[1, 4096] y) { y = MatMul(x, w) }", 18, {"w": weight})
    tracemalloc.start()
    try:
        converter.convert(source, tmp_path / "out", emit="onnx", check=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < weight.nbytes * 0.6
    assert (tmp_path / "out" / "model.onnx.data").read_bytes() == weight.tobytes()


def test_bernoulli_loads(tmp_path):
    text = "g (float[2, 50] x) => (float[2, 50] y) { p = Sigmoid(x)  y = Bernoulli(p) }"
    result = converter.convert(save_model(tmp_path, text), tmp_path / "out", emit="onnx", check=False)
    x = np.float32([[-100] * 50, [100] * 50])
    y = run_onnx(result.output / "model.onnx", {"x": x})["y"]
    np.testing.assert_array_equal(y, run_onnx(tmp_path / "model.onnx", {"x": x})["y"], strict=True)
