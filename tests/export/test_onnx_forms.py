"""The forms that are there for speed keep the source's numbers, also where onnxruntime's kernels have quirks."""

import json
import math

import numpy as np
import onnx
import pytest

import converter
from tests.fusion_patterns.patterns_support import assert_same, ints, normal, write_graph
from tests.support import cli, run_onnx

LOWEST = float(np.finfo(np.float32).min)
CONSTANTS = {"heads": ints(0, 0, -1, 8), "merged": ints(0, 0, -1), "zero": 0.0, "never": -math.inf, "lowest": LOWEST}
SPLIT = "".join(f"{x}r = Reshape({x}, heads); {x}t = Transpose<perm=[0,2,1,3]>({x}r);" for x in "qkv")
MERGE = "ot = Transpose<perm=[0,2,1,3]>(o); y = Reshape(ot, merged)"
SCORES = "kk = Transpose<perm=[0,1,3,2]>(kt); s = MatMul(qt, kk);"
PLAIN = "w = Softmax(z);"
ZEROED = "p = Softmax(z); nan = IsNaN(p); w = Where(nan, zero, p);"


def attention(masking, weights=PLAIN):
    return f"{SPLIT} {SCORES} {masking}; {weights} o = MatMul(w, vt); {MERGE}"


def projections(batch, length, dtype=np.float32, key_width=16):
    widths = {"q": 16, "k": key_width, "v": key_width}
    return {x: normal(batch, length, width, seed=ord(x), dtype=dtype) for x, width in widths.items()}


def converted(source, feeds, tolerance=2e-5, **options):
    """The ops of the export, whose result must be the source's."""
    folder = source.with_name("out")
    converter.convert(source, folder, emit="onnx", check=False, **options)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert_same(run_onnx(folder / "model.onnx", feeds)["y"], run_onnx(source, feeds)["y"], tolerance)
    return [node.op_type for node in onnx.load(folder / "model.onnx").graph.node]


def fast_ops(source):
    """Those that the export's functions run on ordinary inputs."""
    nodes = [node for function in onnx.load(source.with_name("out") / "model.onnx").functions for node in function.node]
    return [inner.op_type for node in nodes for a in node.attribute if a.name == "then_branch" for inner in a.g.node]


# For each entry of the batch: all lowest, all -inf, only these two, masked on the left, and not masked.
BIAS = np.array([[LOWEST] * 4, [-np.inf] * 4, [LOWEST, -np.inf] * 2, [LOWEST, LOWEST, 0, 1], [0, 1, 2, 3]], "f")
MASKS = {"bias": BIAS[:, None, None], "keep": (BIAS[::-1] >= 0)[:, None, None]}


@pytest.mark.parametrize(
    ("masking", "weights"),
    [
        ("z = Add(s, bias)", PLAIN),
        ("z = Add(s, bias)", ZEROED),
        ("z = Where(keep, s, lowest)", PLAIN),
        ("a = Add(s, bias); z = Where(keep, a, never)", ZEROED),
        ("a = Where(earlier, s, lowest); z = Add(a, bias)", PLAIN),
    ],
)
def test_fully_masked_rows_keep_their_results_on_the_standard_op(tmp_path, masking, weights):
    feeds = projections(5, 4) | {name: mask for name, mask in MASKS.items() if name in masking}
    earlier = np.tri(4, dtype=bool)
    source = write_graph(tmp_path, attention(masking, weights), feeds, symbolic=["batch"], earlier=earlier, **CONSTANTS)
    ops = converted(source, feeds)
    if (masking, weights) == ("z = Add(s, bias)", PLAIN):
        assert "Attention" in ops and "Transpose" not in ops
    else:
        assert "Attention" in fast_ops(source)


def test_rotated_heads_stay_merged_and_a_key_that_is_an_output_keeps_its_layout(tmp_path):
    rotated = "qe = RotaryEmbedding(qt, c, s); y = RotaryEmbedding(kt, c, s); o = Attention(qe, y, vt);"
    feeds = projections(2, 3, key_width=8) | {"c": normal(2, 3, 4), "s": normal(2, 3, 4, seed=1)}
    body = SPLIT + rotated + MERGE.replace("y =", "z =")
    source = write_graph(tmp_path, body, feeds, outputs="float y, float z", opset=23, **CONSTANTS)
    assert converted(source, feeds).count("Transpose") == 1
    assert_same(run_onnx(tmp_path / "out/model.onnx", feeds)["z"], run_onnx(source, feeds)["z"])


def test_float16_scores_that_the_source_widens_do_not_overflow(tmp_path):
    widen = "".join(f"{x}t = Cast<to=1>({x});" for x in "qkv")
    body = f"{widen} {SCORES} w = Softmax(s); o = MatMul(w, vt); y = Cast<to=10>(o)"
    feeds = {x: normal(1, 2, 3, 8, seed=ord(x), dtype=np.float16) * np.float16(300) for x in "qkv"}
    assert "Attention" in converted(write_graph(tmp_path, body, feeds, outputs="float16 y"), feeds, 1e-3)


def test_a_group_norm_far_from_zero_keeps_its_variance(tmp_path):
    body = "r = Reshape(x, groups); n = InstanceNormalization(r, ones, zeros); y = Reshape(n, back)"
    feeds = {"x": normal(1, 4, 8, 8) + 3000}
    constants = {"groups": ints(0, 2, -1), "back": ints(1, 4, 8, 8), "ones": np.ones(2, "f"), "zeros": np.zeros(2, "f")}
    assert converted(write_graph(tmp_path, body, feeds, **constants), feeds) == ["group_norm"]


@pytest.mark.parametrize(
    ("axes", "factor", "kernel"),
    [((1,), (4, 1, 1), "LayerNormalization"), ((1, 2), (6,), "InstanceNormalization")],
)
def test_a_norm_over_inner_axes_is_a_function_around_the_standard_op(tmp_path, axes, factor, kernel):
    body = (
        "m = ReduceMean(x, axes); d = Sub(x, m); p = Mul(d, d); v = ReduceMean(p, axes); e = Add(v, eps); s = Sqrt(e);"
        "n = Div(d, s); a = Mul(n, g); y = Add(a, b)"
    )
    feeds = {"x": normal(2, 4, 5, 6)}
    constants = {"axes": ints(*axes), "eps": 0.01, "g": normal(*factor), "b": normal(*factor, seed=1)}
    converted(write_graph(tmp_path, body, feeds, symbolic=["batch"], **constants), feeds)
    (function,) = onnx.load(tmp_path / "out/model.onnx").functions
    assert kernel in [node.op_type for node in function.node]


@pytest.mark.parametrize(
    ("core", "length", "written"),
    [
        ("Attention(qt, kt, vt)", 1100, "MultiHeadAttention"),
        ("Attention(qt, kt, vt)", 9, "Attention"),
        ("Attention<softcap=2.0>(qt, kt, vt)", 1100, "Attention"),
        ("Attention(qt, kt, vt, keep)", 1100, "Attention"),
        ("Attention<is_causal=1, scale=0.5>(qt, kt, vt)", 700, "GroupQueryAttention"),
        ("Attention<is_causal=1, softcap=2.0>(qt, kt, vt)", 700, "GroupQueryAttention"),
    ],
)
def test_contrib_attention_on_long_sequences(tmp_path, core, length, written):
    feeds = projections(2, length, key_width=8 if "causal" in core else 16)
    keep = normal(length, length) > 0
    source = write_graph(tmp_path, f"{SPLIT} o = {core}; {MERGE}", feeds, opset=23, keep=keep, **CONSTANTS)
    assert written in converted(source, feeds, contrib_ops=True) + fast_ops(source)


def test_contrib_attention_of_unknown_length_also_takes_one_token(tmp_path):
    feeds = {"q": normal(2, 1, 16)}
    body = f"k = Neg(q); v = Abs(q); {SPLIT} o = Attention<is_causal=1>(qt, kt, vt); {MERGE}"
    source = write_graph(tmp_path, body, feeds, opset=23, symbolic=["batch", "length"], **CONSTANTS)
    assert "GroupQueryAttention" in converted(source, feeds, contrib_ops=True) + fast_ops(source)


def test_few_queries_on_many_keys_stay_with_the_standard_op(tmp_path):
    feeds = projections(1, 1100) | {"q": normal(1, 2, 16)}
    source = write_graph(tmp_path, f"{SPLIT} o = Attention(qt, kt, vt); {MERGE}", feeds, opset=23, **CONSTANTS)
    assert "Attention" in converted(source, feeds, contrib_ops=True)


def test_a_contrib_op_that_rejects_the_width_of_the_heads_is_not_written(tmp_path):
    feeds = projections(1, 400)
    body = f"{SPLIT} o = Attention<is_causal=1>(qt, kt, vt); {MERGE}"
    source = write_graph(tmp_path, body, feeds, opset=23, **CONSTANTS | {"heads": ints(0, 0, -1, 4)})
    assert "Attention" in converted(source, feeds, contrib_ops=True)


@pytest.mark.parametrize(("approximate", "written"), [("none", "BiasGelu"), ("tanh", "FastGelu")])
def test_the_flag_is_checked_and_recorded(tmp_path, approximate, written):
    body = f'a = Add(b, x); y = Gelu<approximate="{approximate}">(a)'
    feeds, bias = {"x": normal(2, 3, 8, dtype=np.float16)}, normal(8, dtype=np.float16)
    source = write_graph(tmp_path, body, feeds, outputs="float16 y", opset=20, b=bias)
    assert "Check passed" in cli(source, "-o", tmp_path / "out", "--emit", "onnx", "--contrib-ops").text
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["onnx_ops"] == {"gelu": {f"com.microsoft.{written}": 1}}
    assert "no faulty scope" in cli("check", source, tmp_path / "out").text


def test_mish_by_its_exponential_holds_at_both_ends(tmp_path):
    feeds = {"x": np.array([-1e30, -200, -80, -20, -1, 0, 1, 20, 50, 200, 1e30], "f")}
    source = write_graph(tmp_path, "y = Mish(x)", feeds)
    assert converted(source, feeds, contrib_ops=True) == ["mish"]
    x = feeds["x"].astype(np.float64)
    found = run_onnx(tmp_path / "out/model.onnx", feeds)["y"]
    np.testing.assert_allclose(found, x * np.tanh(np.logaddexp(0, x)), rtol=1e-6, atol=1e-37)


def test_the_flag_needs_onnx(tmp_path):
    ran = cli("model.onnx", "-o", tmp_path / "out", "--contrib-ops")
    assert (ran.status, "needs --emit onnx" in ran.text) == (2, True)
