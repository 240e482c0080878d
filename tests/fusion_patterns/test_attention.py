import math
from functools import partial

import numpy as np
import pytest

from converter import convert
from converter.errors import ScopeFuseError
from tests.fusion_patterns.patterns_support import fused_and_checked, ints, normal
from tests.support import save_model

KEEP = normal(2, 1, 5, 7) > 0
KEEP[0, 0, 1], KEEP[1, 0, 2] = False, True
QKV = {"q": normal(2, 4, 5, 6), "k": normal(2, 4, 7, 6), "v": normal(2, 4, 7, 3)}
MASKS = {"keep": KEEP, "also": normal(2, 1, 1, 7) > -1, "bias": normal(1, 4, 5, 7)}
LOWEST = float(np.finfo(np.float32).min)

PRODUCT = "kt = Transpose<perm=[0,1,3,2]>(k); s = MatMul(q, kt);"
WEIGHTED = "p = Softmax(z); y = MatMul(p, v)"
GUARDED = "p = Softmax(z); nan = IsNaN(p); w = Where(nan, zero, p); y = MatMul(w, v)"


@pytest.fixture
def fuse(tmp_path):
    numbers = {"zero": 0.0, "one": 1.0, "half": 0.5, "cap": 3.0, "mild": -5.0, "lowest": LOWEST, "never": -math.inf}
    return partial(fused_and_checked, tmp_path, **numbers)


@pytest.mark.parametrize("symbolic", [(), ("batch",)])
@pytest.mark.parametrize(
    ("body", "scale"),
    [
        (f"{PRODUCT} z = Identity(s);", 1),
        (f"{PRODUCT} z = Div(s, cap);", 1 / 3),
        ("a = Mul(half, q); kt = Transpose<perm=[0,1,3,2]>(k); b = Mul(kt, half); z = MatMul(a, b);", 0.25),
        ('s = Einsum<equation="bhkd,bhqd->bhqk">(k, q); z = Mul(s, half);', 0.5),
        ('z = Einsum<equation="...id, ...jd -> ...ij">(q, k);', 1),
        ("qt = Transpose<perm=[0,1,3,2]>(q); s = MatMul(k, qt); z = Transpose<perm=[0,1,3,2]>(s);", 1),
    ],
)
def test_the_scale_anywhere(fuse, body, scale, symbolic):
    result = fuse(body + WEIGHTED, QKV, symbolic=symbolic)
    assert result.ops == ["attention"]
    assert result.attrs("attention", "scale") == (pytest.approx(scale),)


@pytest.mark.parametrize(
    ("steps", "tail", "expected"),
    [
        ("z = Add(s, bias);", WEIGHTED, {"operands": ("query", "key", "value", "bias")}),
        ("z = Where(keep, s, mild);", WEIGHTED, {"operands": ("query", "key", "value", "mask"), "mask_value": -5}),
        ("n = Not(keep); z = Where(n, lowest, s);", WEIGHTED, {"mask_value": LOWEST}),
        ("z = Where(keep, s, never);", WEIGHTED, {"zero_masked_rows": False}),
        ("m = Where(keep, zero, never); z = Add(m, s);", GUARDED, {"zero_masked_rows": True}),
        ("a = Div(s, cap); t = Tanh(a); u = Mul(t, cap); z = Add(u, bias);", WEIGHTED, {"softcap": pytest.approx(3)}),
        ("a = Add(s, bias); w = Where(keep, a, mild); z = Mul(w, half);", WEIGHTED, {"mask_value": -2.5}),
        ("w = Where(keep, s, mild); z = Sub(w, bias);", WEIGHTED, {"bias_after_mask": True}),
        ("a = Add(s, bias); w = Where(keep, a, mild); z = Add(w, bias);", WEIGHTED, {"bias_after_mask": True}),
        ("w = Where(keep, s, mild); z = Where(also, w, lowest);", WEIGHTED, {"mask_value": 0}),
        ("w = Where(keep, s, mild); z = Where(also, w, mild);", WEIGHTED, {"mask_value": -5}),
        ("m = Where(keep, zero, lowest); a = Add(s, m); z = Max(a, lowest);", WEIGHTED, {}),
        ("f = Cast<to=1>(keep); a = Mul(s, f); n = Sub(one, f); m = Mul(n, mild); z = Add(a, m);", WEIGHTED, {}),
        ("z = Where(keep, s, lowest);", "p = Softmax(z); w = Where(keep, p, zero); y = MatMul(w, v)", {}),
        (
            "z = Where(keep, s, never);",
            "p = Softmax(z); f = Cast<to=6>(keep); some = ReduceMax(f, last); none = Equal(some, nought);"
            "w = Where(none, zero, p); y = MatMul(w, v)",
            {"zero_masked_rows": True},
        ),
        ("z = Mul(s, per_head);", WEIGHTED, {"scale": 1}),
        (
            "z = Add(s, bias);",
            "m = ReduceMax(z, last); d = Sub(z, m); e = Exp(d); t = ReduceSum(e, last);p = Div(e, t); y = MatMul(p, v)",
            {},
        ),
    ],
)
def test_masks_and_biases_give_what_the_source_gave(fuse, steps, tail, expected):
    result = fuse(PRODUCT + steps + tail, QKV | MASKS, per_head=normal(4, 1, 1), last=ints(-1), nought=np.int32(0))
    assert result.composites == ["attention"]
    assert "MatMul" not in result.ops
    assert result.attrs("attention", *expected) == tuple(expected.values())


@pytest.mark.parametrize("offset", [0, 1])
def test_only_the_exact_triangle_is_causal(fuse, offset):
    result = fuse(f"{PRODUCT} z = Where(tri, s, mild); {WEIGHTED}", QKV, tri=np.tri(5, 7, offset, dtype=bool))
    assert result.attrs("attention", "causal") == (offset == 0,)


@pytest.mark.parametrize(("axis", "key_heads"), [(2, 2), (1, 4)], ids=["adjacent", "tiled"])
def test_repeated_heads_are_grouped_only_if_they_are_adjacent(fuse, axis, key_heads):
    repeat = "{0}1 = Unsqueeze({0}0, axis); {0}2 = Expand({0}1, wide); {0} = Reshape({0}2, merged);"
    body = f"{repeat.format('k')} {repeat.format('v')} {PRODUCT} z = Mul(s, half); {WEIGHTED}"
    feeds = {"q": QKV["q"], "k0": normal(2, 2, 7, 6), "v0": normal(2, 2, 7, 6, seed=1)}
    result = fuse(body, feeds, axis=ints(axis), wide=ints(2, 2, 2, 7, 6), merged=ints(2, 4, 7, 6))
    assert [value.shape[1] for value in result.node("attention").operands] == [4, key_heads, key_heads]


def test_groups_as_an_axis_of_einsum(fuse):
    body = (
        'z = Einsum<equation="bqhgd,bkhd->bhgqk">(q, k); p = Softmax(z);y = Einsum<equation="bhgqk,bkhd->bqhgd">(p, v)'
    )
    result = fuse(body, {"q": normal(2, 5, 2, 3, 4), "k": normal(2, 7, 2, 4), "v": normal(2, 7, 2, 4, seed=1)})
    assert [value.shape for value in result.node("attention").operands[:2]] == [(2, 6, 5, 4), (2, 2, 7, 4)]


def test_past_keys_and_values_stay_outputs(fuse):
    body = f"k = Concat<axis=2>(pk, nk); v = Concat<axis=2>(pv, nv); {PRODUCT} z = Mul(s, half); {WEIGHTED}"
    feeds = {"q": normal(1, 4, 1, 6), "pk": normal(1, 4, 6, 6), "nk": normal(1, 4, 1, 6, seed=1)}
    feeds |= {"pv": normal(1, 4, 6, 3), "nv": normal(1, 4, 1, 3)}
    assert fuse(body, feeds, outputs="float y, float k, float v").ops == ["Concat", "Concat", "attention"]


def test_heads_folded_into_the_batch(fuse):
    body = (
        "kt = Transpose<perm=[0,2,1]>(k); s = MatMul(q, kt); r = Reshape(s, apart); a = Where(keep, r, mild);"
        f"z = Reshape(a, folded); {WEIGHTED}"
    )
    feeds = {name: array.reshape(8, *array.shape[2:]) for name, array in QKV.items()} | {"keep": KEEP}
    result = fuse(body, feeds, apart=ints(2, 4, 5, 7), folded=ints(8, 5, 7))
    assert [value.shape[:2] for value in result.node("attention").operands] == [(2, 4)] * 3 + [(2, 1)]


def test_one_head_without_a_batch(fuse):
    feeds = {name: array[0, 0] for name, array in QKV.items()}
    assert fuse(f"kt = Transpose(k); z = MatMul(q, kt); {WEIGHTED}", feeds).composites == ["attention"]


@pytest.mark.parametrize(("divisor", "fuses"), [("t", True), ("more", False)])
def test_the_sum_may_divide_the_result(fuse, divisor, fuses):
    body = f"{PRODUCT} m = ReduceMax(s, last); d = Sub(s, m); e = Exp(d); t = ReduceSum(e, last); more = Add(t, one);"
    result = fuse(f"{body} o = MatMul(e, v); y = Div(o, {divisor})", QKV, last=ints(-1))
    assert (result.ops == ["attention"]) == fuses


def test_gemm_as_the_products(fuse):
    feeds = {name: array[0, 0] for name, array in QKV.items()}
    result = fuse("z = Gemm<transB=1, alpha=0.5>(q, k); p = Softmax(z); y = Gemm<alpha=2.0>(p, v)", feeds)
    assert result.attrs("attention", "scale") == (0.5,)


def test_a_softmax_of_flattened_scores(fuse):
    body = f"{PRODUCT} z = Flatten<axis=3>(s); w = Softmax(z); size = Shape(s); p = Reshape(w, size); y = MatMul(p, v)"
    assert fuse(body, QKV, symbolic=("batch",)).ops == ["attention"]


def test_a_mask_whose_batch_has_another_name(tmp_path):
    body = f"{PRODUCT} m = Compress<axis=0>(bias, all); z = Add(s, m); {WEIGHTED}"
    feeds = QKV | {"bias": normal(2, 1, 5, 7), "all": np.ones(2, bool)}
    assert fused_and_checked(tmp_path, body, feeds, symbolic=("batch",)).ops == ["Compress", "attention"]


@pytest.mark.parametrize(
    "steps",
    [
        "p = Softmax<axis=2>(s);",
        "p = Softmax<axis=1>(s);",
        "a = Add(s, bias); z = Tanh(a); p = Softmax(z);",
        "z = Min(s, far); p = Softmax(z);",
        "rows = Constant<value_ints=[2]>(); top = ReduceMax(s, rows); z = Sub(s, top); p = Softmax(z);",
        "z = Mul(s, bias); p = Softmax(z);",
        "w = Softmax(s); p = Mul(w, bias);",
        "w = Softmax(s); p = Where(keep, w, zero);",
        "z = Where(keep, s, mild); w = Softmax(z); p = Where(keep, w, zero);",
        "z = Where(keep, s, never); w = Softmax(z); n = IsNaN(w); p = Where(n, half, w);",
        "h = Cast<to=10>(s); z = Cast<to=1>(h); p = Softmax(z);",
    ],
)
def test_look_alikes(fuse, steps):
    assert "attention" not in fuse(f"{PRODUCT} {steps} y = MatMul(p, v)", QKV | MASKS, far=1e9).composites


def test_weights_that_are_an_output_are_not_computed_twice(fuse):
    result = fuse(f"{PRODUCT} p = Softmax(s); y = MatMul(p, v)", QKV, outputs="float y, float p")
    assert result.ops == ["Transpose", "MatMul", "softmax", "MatMul"]


def test_softmax_in_single_precision_between_half_precision_products(fuse):
    body = f"{PRODUCT} z = Cast<to=1>(s); w = Softmax(z); p = Cast<to=10>(w); y = MatMul(p, v)"
    feeds = {name: array.astype(np.float16) for name, array in QKV.items()}
    assert fuse(body, feeds, outputs="float16 y", tolerance=5e-3).ops == ["attention"]


PAST = {"pk": normal(2, 4, 2, 6), "pv": normal(2, 4, 2, 3)}
FLAT = {"q": normal(2, 5, 24), "k": normal(2, 7, 12), "v": normal(2, 7, 6)}


@pytest.mark.parametrize(
    ("body", "feeds", "outputs"),
    [
        ("y = Attention<is_causal=1, softcap=2.0>(q, k, v)", QKV, "float y"),
        ("y = Attention<scale=0.3>(q, k, v, keep)", QKV | {"keep": KEEP}, "float y"),
        ("y = Attention(q, k, v, bias)", QKV | {"bias": MASKS["bias"]}, "float y"),
        ("y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v)", FLAT, "float y"),
        ('y, a, b = Attention<is_causal=1>(q, k, v, "", pk, pv)', QKV | PAST, "float y, float a, float b"),
        ('y = Attention<is_causal=1>(q, k, v, "", "", "", n)', QKV | {"n": ints(6, 7)}, "float y"),
    ],
)
def test_the_standard_op(fuse, body, feeds, outputs):
    result = fuse(body, feeds, outputs=outputs, opset=24)
    assert result.composites == ["attention"]
    assert "Attention" not in result.ops


@pytest.mark.parametrize(("shape", "fuses"), [((1, 4, 1, 1), True), ((2, 1, 5, 1), True), ((2, 1, 1, 7), False)])
def test_a_factor_of_whole_rows_of_weights_goes_to_the_result(fuse, shape, fuses):
    result = fuse(f"{PRODUCT} p = Softmax(s); w = Mul(p, gain); y = MatMul(w, v)", QKV | {"gain": normal(*shape)})
    assert result.composites == ["attention" if fuses else "softmax"]


def test_a_window_after_the_softmax_stays_although_short_sequences_fit_into_it(fuse):
    body = f"{PRODUCT} p = Softmax(s); n = Shape<start=2>(s); near = Slice(band, zeros, n);"
    feeds = {name: normal(1, 1, 20, 4, seed=seed) for seed, name in enumerate("qkv")}
    band = abs(np.arange(64) - np.arange(64)[:, None]) < 16
    body += "w = Where(near, p, zero); y = MatMul(w, v)"
    assert fuse(body, feeds, symbolic=("b", "h", "length"), band=band, zeros=ints(0, 0)).composites == ["softmax"]


def test_a_divisor_that_is_the_total_only_for_few_keys(fuse):
    body = f"{PRODUCT} m = ReduceMax(s, last); d = Sub(s, m); e = Exp(d); t = ReduceSum(e, last); u = MatMul(e, v);"
    assert fuse(f"{body} y = Div(u, t)", QKV, last=ints(-1)).composites == ["attention"]
    capped = f"{body} a = Div(t, far); h = Tanh(a); c = Mul(h, far); y = Div(u, c)"
    assert not fuse(capped, QKV, last=ints(-1), far=3000.0).composites


def test_a_softmax_whose_underflow_is_tested_for_stays(fuse):
    body = f"{PRODUCT} z = Add(s, m); e = Exp(z); t = ReduceSum(e, last); p = Div(e, t); u = MatMul(p, v);"
    feeds = QKV | {"m": np.where(KEEP, 0, -1e4).astype(np.float32)}
    assert not fuse(f"{body} nan = IsNaN(u); y = Where(nan, zero, u)", feeds, last=ints(-1)).composites


@pytest.mark.parametrize(
    ("scores", "guard", "fuses"),
    [("s", "Add", False), ("s", "Max", False), ("d", "Add", True)],
)
def test_an_epsilon_on_the_sum_goes_only_where_the_sum_is_at_least_one(fuse, scores, guard, fuses):
    body = f"{PRODUCT} m = ReduceMax(s, last); d = Sub(s, m); e = Exp({scores}); t = ReduceSum(e, last);"
    body += f"g = {guard}(t, eps); o = MatMul(e, v); y = Div(o, g)"
    feeds = QKV | {"q": QKV["q"] * 0.1 + 2, "k": QKV["k"] * 0.1 - 2}
    assert fuse(body, feeds, last=ints(-1), eps=1e-9).composites == ["attention"] * fuses


def test_masks_that_overflow_before_a_scale_stay(fuse):
    body = f"{PRODUCT} a = Where(keep, s, lowest); m = Where(keep, zero, lowest); b = Add(a, m); c = Mul(b, half);"
    body += f"n = Where(keep, lowest, zero); z = Add(c, n); {WEIGHTED}"
    assert fuse(body, QKV | {"keep": KEEP}).composites == ["softmax"]


def test_a_factor_of_half_precision_scores_does_not_overflow_the_query(fuse):
    feeds = {"q": QKV["q"] * 300, "k": QKV["k"] * 1e-5, "v": QKV["v"], "f": np.full((4, 1, 1), 400)}
    feeds = {name: array.astype(np.float16) for name, array in feeds.items()}
    result = fuse(f"{PRODUCT} z = Mul(s, f); {WEIGHTED}", feeds, outputs="float16 y", tolerance=5e-3)
    assert result.composites == ["attention"]


def test_an_added_mask_hides_no_nan_that_the_model_tests_for(fuse):
    """Each row is NaN through the masked key, and so is set to 0."""
    keys, keep = QKV["k"].copy(), np.arange(7) != 3
    keys[0, :, 3] = np.nan
    body = f"{PRODUCT} added = Where(keep, zero, never); z = Add(s, added); {GUARDED}"
    assert "attention" in fuse(body, QKV | {"k": keys, "keep": keep}).composites


@pytest.mark.parametrize(
    ("steps", "fuses"),
    [
        ("a = Add(s, m); z = Sub(a, m);", False),
        ("n = Neg(m); a = Add(s, n); z = Add(a, m);", False),
        ("f = Cast<to=1>(keep); n = Mul(f, huge); a = Add(s, n); z = Sub(a, n);", False),
        ("a = Where(keep, s, never); z = Sub(a, m);", False),
        ("n = Abs(m); a = Add(s, n); z = Add(a, m);", False),
        ("n = Sub(bias, m); a = Add(s, n); z = Add(a, m);", False),
        ("n = Mul(bias, m); a = Add(s, n); z = Sub(a, n);", False),
        ("n = Add(bias, m); a = Add(s, n); z = Add(a, m);", True),
        ("n = Neg(m); a = Add(s, bias); z = Sub(a, n);", True),
    ],
)
def test_biases_that_round_the_scores_away_and_cancel_stay(fuse, steps, fuses):
    body = f"{PRODUCT} m = Where(keep, zero, lowest); {steps} {WEIGHTED}"
    feeds = QKV | {name: MASKS[name] for name in ("keep", "bias")}
    assert fuse(body, feeds, huge=1e9).composites == ["attention" if fuses else "softmax"]


def test_the_standard_op_on_values_of_a_symbolic_width(tmp_path):
    text = """g (float[2, 5, 24] q, float[2, 7, 12] k, float[2, 7, width] v) => (y) {
        y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v) }"""
    assert convert(save_model(tmp_path, text, opset=23), tmp_path / "out", inputs=FLAT).check.verdict == "passed"


def test_the_standard_op_needs_a_value_for_each_key(tmp_path):
    text = """g (float[2, 5, 24] q, float[2, 7, 12] k, float[2, 8, 12] v) => (y) {
        y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v) }"""
    with pytest.raises(ScopeFuseError, match="sizes 7 and 8 must be equal"):
        convert(save_model(tmp_path, text, opset=23), tmp_path / "out")
