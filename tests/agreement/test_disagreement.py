import ml_dtypes
import numpy as np
import pytest

from converter.agreement.comparison import disagreement, errors
from converter.agreement.inputs import Operand, shaken, telling_inputs
from converter.errors import InvalidParameterError

ROWS = Operand((8, 64), np.dtype(np.float32))


def verdict(run, reference, *operands):
    with np.errstate(all="ignore"):
        return disagreement(lambda xs: [run(*xs)], lambda xs: [reference(*xs)], operands or [ROWS])


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True, where=np.isfinite(x), initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("wrong", "inputs"),
    [
        (lambda x: x * 1.0001, "ordinary inputs"),
        (lambda x: np.minimum(x, 60), "inputs around 30"),
        (lambda x: np.maximum(x, -1e9), "huge inputs"),
        (lambda x: x + np.float32(1e-10), "inputs around 1e-7"),
        (lambda x: x * (x / x), "zeros"),
    ],
)
def test_each_look_alike_has_inputs_that_expose_it(wrong, inputs):
    assert verdict(wrong, lambda x: x).startswith(f"on {inputs} it gives")


def test_rounding_is_no_disagreement():
    assert verdict(lambda x: softmax(x.astype(np.float64)).astype(np.float32), softmax) is None
    assert verdict(lambda x: np.sin(x / np.float32(3)), lambda x: np.sin(x * np.float32(1 / 3))) is None


def test_only_the_reference_may_overflow():
    def careless(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    assert verdict(softmax, careless) is None
    assert "gives" in verdict(careless, softmax)
    assert "inputs around 30" in verdict(lambda x: np.exp(np.minimum(x, 60)), np.exp)


def test_a_mask_that_hides_everything_is_tried():
    mask = Operand((8, 64), np.dtype(bool))
    assert "fully masked" in verdict(lambda x, m: x * m.any(), lambda x, m: x, ROWS, mask)


@pytest.mark.parametrize(("limit", "wanted"), [(6, "it fails on"), (1e6, None)])
def test_only_extreme_inputs_may_be_refused(limit, wanted):
    def bounded(x):
        if x.max() > limit:
            raise InvalidParameterError("too large")
        return x

    found = verdict(bounded, lambda x: x)
    assert (found and found[:11]) == wanted


def test_inputs_stay_finite_in_their_type():
    for dtype in (np.float16, ml_dtypes.bfloat16):
        for _, (array,) in telling_inputs([Operand((300, 300), np.dtype(dtype))]):
            assert array.dtype == dtype and np.isfinite(array).all()


def test_errors_of_odd_numbers():
    expected, found = np.array([np.nan, np.inf, np.inf, 1, 1]), np.array([np.nan, np.inf, -np.inf, np.nan, 3])
    assert errors(expected, found).tolist() == [0, 0, np.inf, np.inf, 2]
    assert errors(np.array([2**62]), np.array([2**62 + 1])).tolist() == [1]


def test_shaking_leaves_whole_numbers_alone():
    array = np.array([0, 1, 5000, 0.3, 1e12, np.inf], np.float32)
    assert (shaken(array, np.random.default_rng(0)) != array).tolist() == [False, False, False, True, True, False]
