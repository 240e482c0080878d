from functools import partial

import numpy as np
import pytest

from tests.fusion_patterns.patterns_support import fused_and_checked, normal

NORM = "y = BatchNormalization<epsilon=0.01>(a, g, b, mean, var)"
IMAGE, ROWS = {"x": normal(2, 4, 5, 5)}, {"x": normal(3, 4)}


@pytest.fixture
def fuse(tmp_path):
    vectors = {name: normal(4, seed=seed) for seed, name in enumerate(("g", "b", "mean", "c"))}
    return partial(fused_and_checked, tmp_path, var=np.abs(normal(4, seed=9)), **vectors)


@pytest.mark.parametrize(
    ("layer", "feeds", "weight", "ops"),
    [
        ("a = Conv(x, w)", IMAGE, (4, 4, 3, 3), ["Conv"]),
        ("a = Conv<group=4, strides=[2,2]>(x, w, c)", IMAGE, (4, 1, 3, 3), ["Conv"]),
        ("a = ConvTranspose(x, w, c)", IMAGE, (4, 4, 2, 2), ["ConvTranspose"]),
        ("a = ConvTranspose<group=4>(x, w)", IMAGE, (4, 1, 2, 2), ["ConvTranspose"]),
        ("a = Gemm<alpha=0.5, beta=2.0>(x, w, c)", ROWS, (4, 4), ["Gemm"]),
        ("a = Gemm<transB=1, beta=2.0>(x, w)", ROWS, (4, 4), ["Gemm"]),
        ("m = MatMul(x, w); a = Add(c, m)", ROWS, (4, 4), ["MatMul", "Add"]),
    ],
)
def test_a_batch_norm_goes_into_the_layer(fuse, layer, feeds, weight, ops):
    assert fuse(f"{layer}; {NORM}", feeds, w=normal(*weight)).ops == ops


def test_a_batch_norm_spelled_as_arithmetic(fuse):
    body = "a = Conv(x, w); d = Sub(a, mean); n = Div(d, var); y = Add(n, b)"
    columns = {name: np.abs(normal(4, 1, 1, seed=seed)) for seed, name in enumerate(("mean", "var", "b"))}
    assert fuse(body, IMAGE, w=normal(4, 4, 3, 3), **columns).ops == ["Conv"]


def test_a_shared_weight_is_folded_for_each_of_its_layers(fuse):
    body = f"a = Conv(x, w); {NORM}; e = Conv(x, w); z = BatchNormalization(e, b, g, mean, var)"
    assert fuse(body, IMAGE, w=normal(4, 4, 3, 3), outputs="float y, float z").ops == ["Conv", "Conv"]


@pytest.mark.parametrize(
    ("body", "feeds", "weight", "outputs"),
    [
        (f"a = Conv(x, w); {NORM}", IMAGE, (4, 4, 3, 3), "float y, float a"),
        (f"a = MatMul(x, w); {NORM}", {"x": normal(2, 4, 4)}, (4, 4), "float y"),
        (f"a = ConvTranspose<group=2>(x, w); {NORM}", IMAGE, (4, 2, 2, 2), "float y"),
    ],
    ids=["read elsewhere", "other axis", "grouped transposed"],
)
def test_a_batch_norm_that_must_stay(fuse, body, feeds, weight, outputs):
    assert "BatchNormalization" in fuse(body, feeds, w=normal(*weight), outputs=outputs).ops


@pytest.mark.parametrize(("gain", "variance"), [(30, 0), (1e-4, 6e4)], ids=["overflows", "underflows"])
def test_a_gain_that_half_precision_cannot_hold_stays(tmp_path, gain, variance):
    vectors = {"g": gain, "var": variance, "b": 0, "mean": 0}
    weights = {name: np.full(4, number, np.float16) for name, number in vectors.items()}
    body, feeds = f"a = Conv(x, w); {NORM.replace('0.01', '1e-8')}", {"x": normal(2, 4, 5, 5, dtype=np.float16)}
    weights["w"] = normal(4, 4, 1, 1, dtype=np.float16) * np.float16(variance / 100 or 1e-4)
    result = fused_and_checked(tmp_path, body, feeds, outputs="float16 y", tolerance=2e-3, **weights)
    assert result.ops == ["Conv", "BatchNormalization"]


def test_a_division_by_zero_is_not_folded(fuse):
    body = "a = MatMul(x, w); d = Div(a, some); s = Add(d, b); y = Sigmoid(s)"
    assert "Div" in fuse(body, ROWS, w=normal(4, 4), some=np.float32([1, 0, 1, 1])).ops


@pytest.mark.parametrize(
    ("weight", "steps", "x"),
    [
        (300, "t = Mul(a, big); y = Add(t, one)", 1e-3),
        (1, "d = Sub(a, big); t = Mul(d, big); y = Add(t, one)", 300.25),
        (1, "d = Sub(a, one); t = Mul(d, big); y = Add(t, one)", 219),
    ],
    ids=["weight", "bias", "product before its bias"],
)
def test_what_would_not_fit_half_precision_is_not_folded(tmp_path, weight, steps, x):
    constants = {"w": np.eye(2, dtype=np.float16) * weight, "big": np.float16([300, 300]), "one": np.float16([1, 1])}
    feeds = {"x": np.float16([[x, x]])}
    result = fused_and_checked(tmp_path, f"a = MatMul(x, w); {steps}", feeds, outputs="float16 y", **constants)
    assert "within the range of float16" in result.log.refusals[0].expected
