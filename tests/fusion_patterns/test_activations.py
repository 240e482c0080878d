from functools import partial

import numpy as np
import pytest

from tests.fusion_patterns.patterns_support import fused_and_checked, ints, normal

X = {"x": normal(3, 5, 7) * 3}
NUMBERS = {"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "six": 6.0, "twenty": 20.0, "far": 1e9}
GELU = {"root2": 2**0.5, "k": 0.044715, "c": (2 / np.pi) ** 0.5, "slope": 1.702}
ERF = "a = Div(x, root2); e = Erf(a); p = Add(e, one);"
TANH = "q = Pow(x, three); r = Mul(q, k); i = Add(x, r); a = Mul(i, c); t = Tanh(a); p = Add(t, one);"
GATED = "h = Mul(x, p); y = Mul(h, half)"
SHIFTED = "m = ReduceMax(x, axes); d = Sub(x, m); e = Exp(d); s = ReduceSum(e, axes);"


@pytest.fixture
def fuse(tmp_path):
    return partial(fused_and_checked, tmp_path, opset=20, axes=ints(1), **NUMBERS, **GELU)


@pytest.mark.parametrize(
    ("body", "approximate"),
    [
        (ERF + GATED, "none"),
        ("n = Neg(x); a = Div(n, root2); e = Erf(a); p = Sub(one, e);" + GATED, "none"),
        ("a = Div(x, root2); e = Erf(a); h = Mul(x, half); t = Mul(h, e); y = Add(h, t)", "none"),
        (TANH + GATED, "tanh"),
        ("q = Mul(x, x); r = Mul(q, k); i = Add(r, one); j = Mul(i, x); a = Mul(j, c); t = Add(a, a);"
         "p = Sigmoid(t); y = Mul(p, x)", "tanh"),
        ("a = Mul(x, slope); p = Sigmoid(a); y = Mul(x, p)", "sigmoid"),
        ('y = Gelu<approximate="tanh">(x)', "tanh"),
    ],
)  # fmt: skip
def test_gelu(fuse, body, approximate):
    result = fuse(body, X)
    assert result.ops == ["gelu"]
    assert result.attrs("gelu", "approximate") == (approximate,)


@pytest.mark.parametrize(
    ("body", "composite"),
    [
        ("s = Sigmoid(x); y = Mul(s, x)", "silu"),
        ("n = Neg(x); e = Exp(n); p = Add(e, one); y = Div(x, p)", "silu"),
        ("h = Mul(x, half); t = Tanh(h); p = Add(t, one); y = Mul(h, p)", "silu"),
        ("e = Exp(x); size = Shape(x); ones = Expand(one, size); p = Add(e, ones);"
         "s = Div(e, p); y = Mul(x, s)", "silu"),
        ("s = Softplus(x); t = Tanh(s); y = Mul(x, t)", "mish"),
        ("e = Exp(x); p = Add(e, one); s = Log(p); t = Tanh(s); y = Mul(x, t)", "mish"),
        ("s = Softplus(x); b = Greater(x, twenty); w = Where(b, x, s); t = Tanh(w); y = Mul(x, t)", "mish"),
        ("e = Exp(x); p = Add(e, two); n = Mul(e, p); d = Add(n, two); r = Div(two, d); t = Sub(one, r);"
         "y = Mul(x, t)", "mish"),
        ("y = Mish(x)", "mish"),
        ("h = Mul(x, half); t = Tanh(h); p = Mul(x, t); y = Mean(x, p)", "silu"),
        ("a = Add(x, three); p = Clip(a, zero, six); m = Mul(x, p); y = Div(m, six)", "hard_swish"),
        ("a = Add(x, three); r = Relu(a); p = Min(r, six); m = Div(p, six); y = Mul(m, x)", "hard_swish"),
        ("p = HardSigmoid<alpha=0.16666667>(x); y = Mul(p, x)", "hard_swish"),
        ("y = HardSwish(x)", "hard_swish"),
        (SHIFTED + "y = Div(e, s)", "softmax"),
        ("e = Exp(x); s = ReduceSum(e, axes); r = Reciprocal(s); y = Mul(r, e)", "softmax"),
        ("l = ReduceLogSumExp(x, axes); d = Sub(x, l); y = Exp(d)", "softmax"),
        ("m = ReduceMax(x, axes); d = Sub(x, m); y = Softmax<axis=1>(d)", "softmax"),
        (SHIFTED + "l = Log(s); y = Sub(d, l)", "log_softmax"),
        (SHIFTED + "l = Log(s); t = Add(l, m); y = Sub(x, t)", "log_softmax"),
        ("l = ReduceLogSumExp(x, axes); y = Sub(x, l)", "log_softmax"),
        ("y = LogSoftmax<axis=1>(x)", "log_softmax"),
    ],
)  # fmt: skip
def test_other_activations(fuse, body, composite):
    assert fuse(body, X).ops == [composite]


def test_a_hard_swish_that_is_zero_at_minus_infinity_stays_so(fuse):
    body = "a = Add(x, three); m = Mul(x, a); d = Div(m, six); low = Less(a, zero); high = Greater(x, three);"
    body += "u = Where(high, x, d); y = Where(low, zero, u)"
    assert fuse(body, {"x": np.float32([-np.inf, -5, -1, 2, 7])}).ops == ["Max", "hard_swish"]


@pytest.mark.parametrize(
    ("gate", "x"),
    [
        ("a = Greater(x, ten); b = Less(x, more); w = Where(b, zero, s); g = Where(a, w, s)", 10.005),
        ("d = Mul(x, k); a = Sub(d, half); m = Abs(a); b = Less(m, tiny); g = Where(b, zero, s)", 0.5 / 0.044715),
        ("g = Add(s, tiny)", -1e4),
        ("g = Max(s, tiny)", -1e4),
        ("m = Max(x, low); g = Sigmoid(m)", -1e9),
    ],
    ids=["band", "band that no constant shows", "addend", "floor", "clipped input"],
)
def test_a_gate_that_differs_little_or_rarely_stays(fuse, gate, x):
    numbers = {"ten": 10.0, "more": 10.01, "tiny": 1e-7, "low": -15.0}
    assert not fuse(f"s = Sigmoid(x); {gate}; y = Mul(x, g)", {"x": np.float32([x])}, **numbers).composites


def test_constants_with_four_digits_are_still_a_gelu(fuse):
    assert fuse(TANH + GATED, X, k=0.04472, c=0.79788).ops == ["gelu"]


def test_swish(fuse):
    assert fuse("y = Swish(x)", X, opset=24).ops == ["silu"]


def test_a_gate_that_multiplies_another_tensor_first(fuse):
    result = fuse("s = Sigmoid(x); t = Mul(x, up); y = Mul(t, s)", X | {"up": normal(3, 5, 7, seed=1)})
    assert result.ops == ["silu", "Mul"]


def test_a_temperature_stays_outside_the_softmax(fuse):
    body = "z = Div(x, two); m = ReduceMax(z, axes); d = Sub(z, m); e = Exp(d); s = ReduceSum(e, axes); y = Div(e, s)"
    assert fuse(body, X).ops == ["Div", "softmax"]


@pytest.mark.parametrize(
    "body",
    [
        ERF + "h = Mul(other, p); y = Mul(h, half)",
        ERF + "y = Mul(x, p)",
        ERF.replace("root2", "two") + GATED,
        TANH.replace("Mul(q, k)", "Mul(q, near)") + GATED,
        "f = Min(x, far); s = Sigmoid(x); y = Mul(f, s)",
        "p = HardSigmoid(x); y = Mul(p, x)",
        "s = Softplus(x); t = Sigmoid(s); y = Mul(x, t)",
        SHIFTED + "t = Add(s, one); y = Div(e, t)",
        "e = Exp(x); s = ReduceMean(e, axes); y = Div(e, s)",
    ],
)
def test_look_alikes(fuse, body):
    assert not fuse(body, X | {"other": normal(3, 5, 7, seed=1)}, near=0.0446).composites


@pytest.mark.parametrize("softmax", ["p = Softmax<axis=1>(x);", SHIFTED + "p = Div(e, s);"])
def test_the_logarithm_of_a_softmax_keeps_its_infinities(fuse, softmax):
    x = np.float32([[0, -200, 1]])
    assert fuse(softmax + "y = Log(p)", {"x": x}).ops == ["softmax", "Log"]


def test_half_precision_constants(fuse):
    halves = {name: np.float16(number) for name, number in (NUMBERS | GELU).items() if name != "far"}
    for body, approximate in ((ERF, "none"), (TANH, "tanh")):
        result = fuse(body + GATED, {"x": X["x"].astype(np.float16)}, outputs="float16 y", tolerance=2e-3, **halves)
        assert result.attrs("gelu", "approximate") == (approximate,)
