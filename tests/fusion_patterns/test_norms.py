from functools import partial

import numpy as np
import pytest

from tests.fusion_patterns.patterns_support import fused_and_checked, ints, normal

X = {"x": normal(2, 6, 6) + 1}
CENTRED = "m = ReduceMean(x, axes); d = Sub(x, m); p = Mul(d, d); v = ReduceMean(p, axes);"
ROOT = "e = Add(v, eps); s = Sqrt(e);"
AFFINE = "t = Mul(n, g); y = Add(t, b)"
PLAIN = f"{CENTRED} {ROOT} n = Div(d, s); {AFFINE}"
SQUARES = "p = Mul(x, x); v = ReduceMean(p, axes);"


@pytest.fixture
def fuse(tmp_path):
    weights = {"axes": ints(-1), "eps": 0.01, "g": normal(6, seed=1), "b": normal(6, seed=2)}
    return partial(fused_and_checked, tmp_path, zero=0.0, one=1.0, two=2.0, six=6.0, **weights)


@pytest.mark.parametrize("symbolic", [(), ("batch", "length")])
@pytest.mark.parametrize(
    "body",
    [
        PLAIN,
        f"{CENTRED} {ROOT} a = Div(g, s); t = Mul(x, a); u = Mul(m, a); w = Sub(b, u); y = Add(t, w)",
        "m = ReduceMean(x, axes); p = Pow(x, two); q = ReduceMean(p, axes); mm = Mul(m, m); u = Sub(q, mm);"
        f"v = Max(u, zero); {ROOT} d = Sub(x, m); n = Div(d, s); {AFFINE}",
        "a = ReduceSum(x, axes); m = Div(a, six); d = Sub(x, m); q = ReduceSumSquare(d, axes); v = Div(q, six);"
        f"{ROOT} n = Div(d, s); {AFFINE}",
        "a = ReduceMean<keepdims=0>(x, axes); m = Unsqueeze(a, axes); d = Sub(x, m); p = Mul(d, d);"
        f"v = ReduceMean<keepdims=0>(p, axes); {ROOT} r = Unsqueeze(s, axes); n = Div(d, r); {AFFINE}",
        f"{CENTRED} {ROOT} n = Div(d, s); t = Mul(n, g); u = Add(n, t); y = Add(u, b)",
        f"{CENTRED} sd = Sqrt(v); vv = Mul(sd, sd); e = Add(vv, eps); s = Sqrt(e); n = Div(d, s); {AFFINE}",
        "y = LayerNormalization<epsilon=0.01>(x, g, b)",
    ],
    ids=["centred", "moments", "mean of squares", "sums", "dropped axes", "one plus scale", "deviation", "whole"],
)
def test_layer_norm(fuse, body, symbolic):
    result = fuse(body, X, symbolic=symbolic)
    assert result.ops == ["layer_norm"]
    expected = (("x", "scale", "bias"), (2,), pytest.approx(0.01))
    assert result.attrs("layer_norm", "operands", "axes", "epsilon") == expected


def test_layer_norm_over_other_axes(fuse):
    result = fuse(PLAIN, X, axes=ints(1), g=normal(6, 1), b=normal(6, 1, seed=1))
    assert result.ops == ["layer_norm"]
    assert result.attrs("layer_norm", "axes") == ((1,),)


def test_an_unbiased_variance_goes_into_the_scale_and_epsilon(fuse):
    result = fuse(f"{CENTRED} u = Mul(v, k); e = Add(u, eps); s = Sqrt(e); n = Div(d, s); {AFFINE}", X, k=1.2)
    assert result.ops == ["layer_norm"]
    assert result.attrs("layer_norm", "epsilon") == (pytest.approx(0.01 / 1.2),)


def test_a_symbolic_count_divides_a_sum(fuse):
    body = (
        "size = Shape<start=1, end=2>(x); count = Cast<to=1>(size); a = ReduceSum(x, axes); m = Div(a, count);"
        f"d = Sub(x, m); p = Mul(d, d); q = ReduceSum(p, axes); v = Div(q, count); {ROOT} y = Div(d, s)"
    )
    assert fuse(body, X, axes=ints(1), symbolic=("batch", "length")).ops == ["layer_norm"]


def test_statistics_that_two_scales_share_are_fused_once(fuse):
    assert fuse(f"{PLAIN}; z = Mul(n, b)", X, outputs="float y, float z").ops == ["layer_norm", "Mul", "Add", "Mul"]


def test_statistics_that_are_scaled_before_they_are_used_give_two_norms(fuse):
    body = f"{CENTRED} {ROOT} a = Div(g, s); y = Mul(d, a); c = Div(b, s); z = Mul(d, c)"
    assert fuse(body, X, outputs="float y, float z").ops == ["layer_norm", "layer_norm"]


def test_a_residual_is_no_bias_even_for_one_token(fuse):
    result = fuse(f"{SQUARES} {ROOT} n = Div(x, s); t = Mul(n, g); y = Add(t, x)", {"x": normal(1, 1, 6)})
    assert result.ops == ["rms_norm", "Add"]


def test_a_scale_for_each_sample_is_applied_to_the_result(fuse):
    result = fuse(f"{CENTRED} {ROOT} a = Div(gain, s); y = Mul(d, a)", X | {"gain": normal(2, 1, 6)})
    assert result.ops == ["layer_norm", "Mul"]


def test_a_bias_for_each_token_makes_no_instance_norm(fuse):
    assert fuse(f"{CENTRED} {ROOT} n = Div(d, s); y = Add(n, b)", X, b=normal(6, 1)).ops == ["layer_norm", "Add"]


def test_a_norm_of_a_norm(fuse):
    second = "m2 = ReduceMean(z, axes); d2 = Sub(z, m2); p2 = Mul(d2, d2); v2 = ReduceMean(p2, axes);"
    body = f"{CENTRED} {ROOT} z = Div(d, s); {second} e2 = Add(v2, eps); s2 = Sqrt(e2); n = Div(d2, s2); {AFFINE}"
    assert fuse(body, X).ops == ["layer_norm", "layer_norm"]


@pytest.mark.parametrize(
    "body",
    [
        f"{CENTRED} s = Sqrt(v); e = Add(s, eps); n = Div(d, e); {AFFINE}",
        f"{CENTRED} k = Min(v, far); e = Add(k, eps); s = Sqrt(e); n = Div(d, s); {AFFINE}",
        f"{CENTRED} {ROOT} n = Div(x, s); {AFFINE}",
        f"{CENTRED} {ROOT} n = Mul(d, s); {AFFINE}",
        PLAIN.replace("ReduceMean(x, axes)", "ReduceMean(x, other)"),
        PLAIN.replace("e = Add(v, eps)", "h = Cast<to=10>(v); w = Cast<to=1>(h); e = Add(w, eps)"),
    ],
    ids=["epsilon outside", "far clip", "not centred", "times the root", "other axes", "rounded variance"],
)
def test_look_alikes_of_layer_norm(fuse, body):
    assert "layer_norm" not in fuse(body, X, far=1e9, other=ints(1)).composites


def test_a_variance_around_nearly_the_mean_is_no_layer_norm(fuse):
    variance = "m = ReduceMean(x, axes); k = Mul(m, nearly); o = Sub(x, k); p = Mul(o, o); v = ReduceMean(p, axes);"
    body = f"{variance} {ROOT} d = Sub(x, m); n = Div(d, s); {AFFINE}"
    assert "layer_norm" not in fuse(body, {"x": X["x"] + 30}, nearly=1.001).composites


def test_one_pass_says_why_a_look_alike_stays(fuse):
    log = fuse(f"{CENTRED} s = Sqrt(v); e = Add(s, eps); y = Div(d, e)", X).log
    assert [(refusal.pass_name, "epsilon under it" in refusal.expected) for refusal in log.refusals] == [
        ("layer_norm", True)
    ]


def test_a_reshaped_batch_norm_in_training_mode_is_a_layer_norm(fuse):
    body = (
        "r = Reshape(x, flat); z, mean, var = BatchNormalization<training_mode=1>(r, ones, zeros, old_mean, old_var);"
        f"n = Reshape(z, back); {AFFINE}"
    )
    fixed = {"ones": np.ones(12, "f"), "zeros": np.zeros(12, "f"), "flat": ints(1, 12, 6, 1), "back": ints(2, 6, 6)}
    result = fuse(body, X, old_mean=normal(12), old_var=normal(12, seed=1), **fixed)
    assert result.ops == ["layer_norm"]
    assert result.attrs("layer_norm", "axes") == ((2,),)


def test_a_norm_in_double_precision_stays_in_it(fuse):
    body = f"x = Cast<to=11>(narrow); {CENTRED} {ROOT} n = Div(d, s); y = Cast<to=1>(n)"
    assert fuse(body, {"narrow": X["x"] + 1e6}, eps=np.float64(0.01)).ops == ["Cast", "layer_norm", "Cast"]


def test_half_precision_casts_go_into_the_composite(fuse):
    body = f"x = Cast<to=1>(h); {SQUARES} {ROOT} n = Div(x, s); k = Cast<to=10>(n); y = Mul(k, g)"
    half = {"h": normal(2, 6, dtype=np.float16) * 300}
    result = fuse(body, half, outputs="float16 y", g=normal(6, dtype=np.float16), tolerance=2e-3)
    assert result.ops == ["rms_norm"]


@pytest.mark.parametrize(
    ("body", "epsilon"),
    [
        (f"{SQUARES} {ROOT} n = Div(x, s); y = Mul(n, g)", 0.01),
        ("v = ReduceSumSquare(x, axes); e = Add(v, eps); s = Sqrt(e); n = Div(x, s); y = Mul(n, root6)", 0.01 / 6),
        ("y = RMSNormalization<epsilon=0.01>(x, g)", 0.01),
    ],
)
def test_rms_norm(fuse, body, epsilon):
    result = fuse(body, X, root6=6**0.5, opset=23)
    assert result.ops == ["rms_norm"]
    assert result.attrs("rms_norm", "epsilon") == (pytest.approx(epsilon),)


@pytest.mark.parametrize(
    ("body", "guard", "epsilon"),
    [
        ("n = ReduceL2(x, axes); c = Clip(n, eps); size = Shape(x); w = Expand(c, size); y = Div(x, w)", "max", 0.01),
        ("p = Mul(x, x); q = ReduceSum(p, axes); c = Max(q, eps); s = Sqrt(c); y = Div(x, s)", "max", 0.1),
        (f"a = Abs(x); p = Pow(a, two); v = ReduceSum(p, axes); {ROOT} y = Div(x, s)", "add", 0.01),
        ("n = ReduceL2(x, axes); c = Clip(n, zero); y = Div(x, c)", "max", 0),
        ("y = LpNormalization(x)", "zero", 0),
    ],
)
def test_l2_norm(fuse, body, guard, epsilon):
    x = X["x"] * np.float32([[1], [0], [1e-3], [1], [1], [1]])
    result = fuse(body, {"x": x})
    assert result.ops == ["l2_norm"]
    assert result.attrs("l2_norm", "guard", "epsilon") == (guard, pytest.approx(epsilon))


def test_a_length_plus_epsilon_is_left_alone(fuse):
    assert not fuse("n = ReduceL2(x, axes); c = Add(n, eps); y = Div(x, c)", X).composites


IMAGE = {"x": normal(2, 6, 4, 6) + 1}
GROUPED = "r = Reshape(x, split); size = Shape(x);"
STANDARDISED = CENTRED.replace("(x,", "(r,") + ROOT


@pytest.mark.parametrize("symbolic", [(), ("batch",)])
@pytest.mark.parametrize(
    ("body", "weights", "expected"),
    [
        (
            f"{GROUPED} z = InstanceNormalization(r, ones, zeros); n = Reshape(z, size); {AFFINE}",
            {"split": ints(0, 2, -1), "ones": np.ones(2, "f"), "zeros": np.zeros(2, "f")},
            (2, 1),
        ),
        (
            f"{GROUPED} z = InstanceNormalization(r, g3, g3); y = Reshape(z, size)",
            {"split": ints(0, 3, -1), "g3": normal(3)},
            (3, 1),
        ),
        (
            f"{GROUPED} {STANDARDISED} z = Div(d, s); n = Reshape(z, size); {AFFINE}",
            {"split": ints(0, 3, 2, 4, 6), "axes": ints(2, 3, 4)},
            (3, 1),
        ),
        (
            f"{GROUPED} {STANDARDISED} n = Div(d, s); t = Mul(n, g); z = Add(t, b); y = Reshape(z, size)",
            {"split": ints(0, 6, 4, 2, 3), "axes": ints(1, 2, 4), "g": normal(2, 3), "b": normal(1, 1, 1, 2, 3)},
            (2, 3),
        ),
        (PLAIN, {"axes": ints(2, 3)}, (6, 1)),
        (PLAIN, {"axes": ints(1, 2), "g": normal(6), "b": normal(6)}, (6, 3)),
        ("y = InstanceNormalization(x, c, c)", {"c": normal(6)}, (6, 1)),
        ("y = GroupNormalization<num_groups=3>(x, c, c)", {"c": normal(6)}, (3, 1)),
    ],
    ids=["torch", "per group", "spelled", "keras", "instance", "instance, channels last", "whole instance", "whole"],
)
def test_group_norm(fuse, body, weights, expected, symbolic):
    per_channel = {"g": normal(6, 1, 1), "b": normal(6, 1, 1, seed=1)}
    result = fuse(body, IMAGE, opset=21, symbolic=symbolic, **per_channel | weights)
    assert result.ops == ["group_norm"]
    assert result.attrs("group_norm", "groups", "channel_axis") == expected


def test_groups_that_cut_across_channels_are_no_group_norm_of_the_image(fuse):
    body = f"{GROUPED} z = InstanceNormalization(r, g4, g4); y = Reshape(z, size)"
    assert fuse(body, IMAGE, split=ints(0, 4, -1), g4=normal(4)).ops == ["Reshape", "group_norm", "Reshape"]


@pytest.mark.parametrize("symbolic", [(), ("batch", "length")])
@pytest.mark.parametrize(
    ("body", "axes"),
    [
        (
            "a = ReduceMean(x, axes); m = ReduceMean(a, rows); d = Sub(x, m); p = Mul(d, d); q = ReduceMean(p, axes);"
            f"v = ReduceMean(q, rows); {ROOT} y = Div(d, s)",
            (1, 2),
        ),
        (
            "f = Flatten(x); a = ReduceMean(f, axes); c = Sub(f, a); p = Mul(c, c); q = ReduceMean(p, axes);"
            f"m = Unsqueeze(a, axes); v = Unsqueeze(q, axes); {ROOT} d = Sub(x, m); y = Div(d, s)",
            (1, 2),
        ),
        (
            'm = ReduceMean(x, axes); d = Sub(x, m); q = Einsum<equation="...d,...d->...">(d, d);'
            f"u = Unsqueeze(q, axes); v = Div(u, six); {ROOT} y = Div(d, s)",
            (2,),
        ),
        (f"{CENTRED} {ROOT} wide = Tile(s, repeats); y = Div(d, wide)", (2,)),
        (f"{CENTRED} u = Abs(v); e = Add(u, eps); s = Sqrt(e); y = Div(d, s)", (2,)),
    ],
    ids=["one axis at a time", "flattened view", "einsum", "tiled", "absolute"],
)
def test_statistics_that_are_taken_in_other_ways(fuse, body, axes, symbolic):
    result = fuse(body, X, rows=ints(1), repeats=ints(1, 1, 6), symbolic=symbolic)
    assert result.ops == ["layer_norm"]
    assert result.attrs("layer_norm", "axes") == (axes,)


def test_a_root_that_is_broadcast_to_another_tensor_keeps_that_shape(fuse):
    body = f"{SQUARES} {ROOT} size = Shape(like); wide = Expand(s, size); y = Div(x, wide)"
    feeds = {"x": normal(1, 6), "like": normal(3, 6)}
    assert fuse(body, feeds, symbolic=("?",)).composites == ["rms_norm"]


@pytest.mark.parametrize(("second", "a", "b"), [("Div", 1e-4, 1e-5), ("Mul", 300, 300)])
def test_two_scales_are_joined_in_a_type_that_holds_them(tmp_path, second, a, b):
    body = f"{CENTRED} {ROOT} n = Div(d, s); t = Mul(n, a); u = {second}(t, b); y = Add(u, c)"
    halves = {name: np.full(4, number, np.float16) for name, number in {"a": a, "b": b, "c": 1}.items()}
    x = {"x": np.float16([[0.1, 0.2, -0.3, 0.05]])}
    constants = {"axes": ints(-1), "eps": np.float16(1), "two": np.float16(2), **halves}
    assert fused_and_checked(tmp_path, body, x, outputs="float16 y", tolerance=5e-3, **constants).ops == ["layer_norm"]
