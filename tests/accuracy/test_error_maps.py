import json
from dataclasses import asdict

import ml_dtypes
import numpy as np
import pytest

from converter.accuracy.comparison import Limits, compare
from converter.accuracy.error_maps import error_map
from converter.accuracy.rounding import Rounding


def mapped(got, wanted):
    found = error_map(got, wanted, compare("", got, wanted, Limits(Rounding(), atol=1e-3, rtol=0)))
    json.dumps(found and asdict(found), allow_nan=False)
    return found


def test_the_wrong_indices_are_found_along_each_axis():
    wanted = np.random.default_rng(0).standard_normal((2, 200, 6, 7)).astype(np.float32)
    got = wanted.copy()
    got[:, 150:, [0, 5]] += 1
    got[1, 199, 5, 3] += 4
    found = mapped(got, wanted)
    assert (found.wrong, found.worst, found.plane) == (2 * 50 * 2 * 7, [1, 199, 5, 3], [1, 2])
    assert [axis.runs for axis in found.axes] == [[[0, 1]], [[150, 199]], [[0, 0], [5, 5]], [[0, 6]]]
    assert np.shape(found.grid) == (64, 6) and found.grid[-1] == [1, 0, 0, 0, 0, 5] and not np.any(found.grid[:48])
    assert sum(found.got.bars) == sum(found.wanted.bars) == got.size and found.got.bars != found.wanted.bars
    assert float(found.got.figures["mean"]) == pytest.approx(got.mean(), rel=1e-3)


def test_a_nan_is_marked_and_a_shared_infinity_is_not():
    found = mapped(np.array([1, np.nan, -np.inf, 2.5]), np.array([1, 2, -np.inf, 2]))
    assert (found.wrong, found.axes[0].cells, found.got.at_worst) == (1, [0, None, 0, 0.5], "nan")
    assert (found.got.not_finite, found.wanted.not_finite) == (2, 1)


@pytest.mark.parametrize(
    ("got", "wanted"),
    [
        (np.float32(1), np.float32(2)),
        (np.array([True]), np.array([False])),
        (np.full(3, np.nan), np.zeros(3)),
        (np.array([1e308, -1e308]), np.array([-1e308, 1e308])),
        (np.ones(2, ml_dtypes.bfloat16), np.zeros(2, ml_dtypes.bfloat16)),
        (np.array([[-128]], np.int8), np.array([[127]], np.int8)),
    ],
)
def test_any_real_tensor_has_a_map(got, wanted):
    assert mapped(got, wanted).wrong == np.size(got)


@pytest.mark.parametrize(("got", "wanted"), [(np.ones(2), np.ones(3)), (np.array(["a"]), np.array(["b"])), ([], [])])
def test_other_results_have_none(got, wanted):
    assert mapped(got, wanted) is None
