import json
from dataclasses import asdict

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

from converter.accuracy import Verdict
from converter.accuracy.comparison import Limits, compare
from converter.accuracy.rounding import Rounding, roundings
from converter.agreement.tolerances import LOOSEST
from converter.frontend import load
from tests.support import save_model

TIGHT = Limits(Rounding(1e-10, 1e-5, "float32"))
LOOSE = Limits(Rounding(1e6, 0.25, "uint4"))


def floats(*elements):
    return np.array(elements, np.float32)


def passes(got, wanted, limits=TIGHT):
    return compare("y", got, wanted, limits).verdict is Verdict.PASSED


def test_figures():
    result = compare("y", floats(4, 3, 0), floats(3, 4, 0), Limits(Rounding(), top_k=1))
    assert (result.max_abs_error, result.max_rel_error, result.top_k_agreement) == (1, 0.25, 0)
    assert result.cosine == pytest.approx(24 / 25)
    assert result.reason == "2 of 3 elements are beyond the tolerance"


@pytest.mark.parametrize(
    ("got", "wanted"),
    [
        (floats(1, np.nan), floats(1, 2)),
        (floats(1, 2), floats(1, np.nan)),
        (floats(1, np.inf), floats(1, -np.inf)),
        (floats(1, 2), floats(1, 2).reshape(1, 2)),
        (floats(1, 2), np.array([1, 2], np.float64)),
        (floats(2e-9, 1e-9), floats(1e-9, 2e-9)),
        (floats(-3e38, 0.5), floats(-3e38, 0.6)),
        (floats(-1e4, 0.5), floats(-1e4, 0.51)),
        (np.array([2**62]), np.array([2**62 + 1])),
        (np.array([True, False]), np.array([True, True])),
        (np.array(["a"], object), np.array(["b"], object)),
        ([floats(1)], [floats(1), floats(2)]),
        ([floats(1), floats(3)], [floats(1), floats(2)]),
        ([{1: 0.5}], [{1: 0.6}]),
    ],
)
def test_differences_fail(got, wanted):
    assert not passes(got, wanted)
    assert passes(wanted, wanted)


@pytest.mark.parametrize("factor", [0, -1])
def test_the_loosest_default_still_fails_a_useless_output(factor):
    wanted = np.random.default_rng(0).standard_normal(1000).astype(np.float32)
    assert LOOSE.rounding.tolerance == LOOSEST
    assert not passes(wanted * factor, wanted, LOOSE)


def test_an_outlier_does_not_hide_that_all_else_is_wrong():
    wanted = floats(100, *[1] * 20_000)
    assert not passes(floats(100, *[-1] * 20_000), wanted, LOOSE)


@pytest.mark.parametrize("shape", [(1, 6), (2, 300, 6), (3000,)])
def test_lost_scores_beside_boxes_are_not_close(shape):
    wanted = np.resize(floats(4000, 900, 2000, 700, 0.5, 0.2), shape)
    assert not compare("y", wanted * (wanted > 1), wanted, LOOSE).is_close
    assert compare("y", wanted * 1.0001, wanted, LOOSE).is_close


def test_a_waveform_is_close_in_spite_of_its_zero_crossings():
    wanted = np.sin(np.arange(5000, dtype=np.float32))
    assert compare("y", wanted + 1e-4, wanted, LOOSE).is_close


def test_given_tolerances_mean_what_they_mean_in_numpy():
    got, wanted = floats(100.5, 0.05), floats(100, 0)
    for atol, rtol in [(0.06, 0.01), (0.04, 0.01), (0.06, 0.001), (0.6, 0), (0, 0)]:
        assert passes(got, wanted, Limits(Rounding(), atol, rtol)) == np.allclose(got, wanted, rtol, atol)


def test_a_few_indices_may_flip_only_if_floats_decided_them():
    wanted = np.zeros(100_000, np.int64)
    got = (np.arange(100_000) < 5).astype(np.int64)
    assert passes(got, wanted)
    assert not passes(got, wanted, Limits(Rounding()))
    assert not passes(got[:100], wanted[:100])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(arrays.arrays(np.float64, (2, 7)), arrays.arrays(np.float64, (2, 7)))
def test_any_result_is_json_and_any_tensor_equals_itself(got, wanted):
    limits = Limits(TIGHT.rounding, top_k=5)
    json.dumps(asdict(compare("y", got, wanted, limits)), allow_nan=False)
    assert passes(wanted, wanted, limits)


@pytest.mark.parametrize(
    ("body", "narrowest", "tolerance"),
    [
        ("y = Exp(x)", "float32", 1e-5 * 2**0.5),
        ("t = Transpose(x) y = Exp(t)", "float32", 1e-5 * 2**0.5),
        ("h = Cast<to=10>(x) e = Exp(h) y = Cast<to=1>(e)", "float16", 2**-10 * 3**0.5),
        ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", "uint8", 3 / 256),
        ("h = Cast<to=10>(x) unused = Exp(h) y = Exp(x)", "float32", 1e-5 * 2**0.5),
        ("d = DequantizeLinear(w, scale) y = Mul(x, d)", "float32", 1e-5 * 3**0.5),
    ],
)
def test_tolerance_follows_the_narrowest_type_on_the_path(tmp_path, body, narrowest, tolerance):
    weights = {"w": np.ones((40, 40), np.int8), "scale": np.float32(0.1)}
    graph = load(save_model(tmp_path, f"g (float[40,40] x) => (float[40,40] y) {{ {body} }}", 21, weights)).graph
    rounding = roundings(graph)[graph.outputs[0]]
    assert rounding.narrowest_type == narrowest
    assert rounding.tolerance == pytest.approx(tolerance, rel=0.2)


def test_small_float_types_compare_by_value():
    wanted = np.array([1, 2, 3], ml_dtypes.bfloat16)
    assert compare("y", wanted[::-1], wanted, TIGHT).max_abs_error == 2
