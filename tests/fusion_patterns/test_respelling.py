"""Every block fuses however it is respelled, and no mutation of it changes the model's numbers."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from scripts.near_misses.mutations import change_in_place
from scripts.near_misses.spelling import BLOCKS, Speller, attention
from scripts.near_misses.trial import NearMiss, compare, format_for, trial
from tests.fusion_patterns.patterns_support import fused_and_checked


def fuse(s, folder, result):
    body = "; ".join([*s.lines, f"y = Cast<to={10 if s.is_half else 1}>({result})"])
    options = {"outputs": "float16 y", "tolerance": 4e-3} if s.is_half else {"tolerance": 1e-4}
    return fused_and_checked(folder, body, s.feeds, **options, **s.weights)


SEEDS = 12


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("block", BLOCKS)
def test_any_spelling_fuses(tmp_path, block, seed):
    speller = Speller(seed)
    result = fuse(speller, tmp_path, block(speller))
    assert result.composites == [block.__name__], "\n".join([*speller.lines, *map(repr, result.log.refusals)])
    if block is not attention:
        assert set(result.ops) <= {block.__name__, "Cast"}, "\n".join(speller.lines)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("block", BLOCKS)
def test_no_mutation_changes_the_numbers(tmp_path, block, seed):
    s = Speller(seed)
    s.is_half = False
    result = block(s)
    change_in_place(s)
    # This raises unless the fused graph gives the source's numbers.
    fuse(s, tmp_path, result)


def test_written_near_misses_keep_their_numbers_on_extreme_inputs(tmp_path):
    outcomes = {seed: trial(NearMiss(seed), tmp_path, format_for(seed)) for seed in range(60)}
    assert {seed: outcome.fault for seed, outcome in outcomes.items() if outcome.fault} == {}
    assert [outcome.verdict for outcome in outcomes.values()].count("right") > 45


@pytest.mark.parametrize("seed", range(12))
def test_rounding_does_not_excuse_an_element_that_is_ten_tolerances_off(seed):
    case = NearMiss(seed)
    _, feeds = next(case.samples())
    (expected,) = ReferenceEvaluator(case.model()).run(None, feeds)
    found, largest = expected.copy(), np.nanargmax(np.abs(expected))
    found.flat[largest] *= 1.2 if expected.dtype == np.float16 else 1.001
    assert compare(case, feeds, expected, found).verdict == "wrong"


def test_ties_do_not_excuse_a_dropped_cast_to_half_precision():
    case = NearMiss(0)
    case.speller, case.dtype = (s := Speller(0)), np.float32
    s.is_half = False
    x = s.input(6, 6)
    case.result = s.op("CastLike", s.op("Cast<to=10>", x), x)
    feeds = s.feeds
    assert compare(case, feeds, feeds[x].astype(np.float16).astype(np.float32), feeds[x]).verdict == "wrong"


def test_the_exact_form_of_a_group_norm_keeps_a_small_variance_beside_a_large_mean():
    case = NearMiss(0)
    case.speller, case.dtype, case.opset = (s := Speller(0)), np.float32, 21
    s.is_half = False
    x = s.input(1, 2, 50)
    case.result = s.op("GroupNormalization<num_groups=1>", x, np.ones(2), np.zeros(2))
    (y,) = ReferenceEvaluator(case.model(exact=True)).run(None, {x: s.feeds[x].astype(np.float64) + 30_000})
    assert y.std() == pytest.approx(1, abs=1e-3)
