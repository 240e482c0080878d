import numpy as np
import pytest

from converter.accuracy import CheckOptions
from converter.accuracy.cases import NoReferenceError, make_cases
from converter.errors import InvalidParameterError
from converter.frontend import ImportOptions, load
from tests.support import save_model


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.fixture
def samples(tmp_path):
    def generate(text, weights=None, shapes=None, **options):
        model = load(save_model(tmp_path, text, weights=weights), ImportOptions(input_shapes=shapes or {}))
        return [case.inputs for case in make_cases(model, CheckOptions(**options))[1]]

    return generate


EMBEDDING = """
g (int64[batch, sequence] tokens, int64[batch, sequence] attention_mask) => (float[batch, sequence, 1] y) {
    shifted = Add(tokens, two)
    narrow = Cast<to=6>(shifted)
    rows = Gather(table, narrow)
    keep = Cast<to=1>(attention_mask)
    column = Unsqueeze(keep, last)
    y = Mul(rows, column)
}"""
TABLE = {"table": ones(9, 1), "two": np.int64(2), "last": np.array([-1])}


def test_ids_cover_their_table_and_masks_are_padding(samples):
    made = samples(EMBEDDING, TABLE, samples=4)
    assert set(np.concatenate([sample["tokens"].ravel() for sample in made])) == set(range(7))
    for mask in (sample["attention_mask"] for sample in made):
        assert mask[0].all() and mask[:, 0].all() and not mask[1:, -1].any()
        assert (np.diff(mask) <= 0).all()
    assert [sample["tokens"].shape for sample in made] == [(2, 13), (2, 13), (3, 21), (3, 21)]


def test_the_seed_decides(samples):
    first, again, other = (samples(EMBEDDING, TABLE, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first[0]["tokens"], again[0]["tokens"])
    assert not np.array_equal(first[0]["tokens"], other[0]["tokens"])
    assert not np.array_equal(first[0]["tokens"], first[1]["tokens"])


def test_bounds_are_kept(samples):
    assert samples(EMBEDDING, TABLE, {"tokens": [(3, 4), (1, 6)]})[0]["attention_mask"].shape == (3, 6)


def test_a_partial_sample_is_completed_to_its_sizes(samples):
    (sample,) = samples(EMBEDDING, TABLE, inputs=[{"tokens": np.zeros((3, 4), np.int32)}])
    assert (sample["tokens"].dtype, sample["attention_mask"].shape) == (np.int64, (3, 4))


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"token": np.zeros((3, 4), int)}, "Did you mean 'tokens'"),
        ({"tokens": np.zeros(4, int)}, r"is int64\[batch, sequence\], but was given int64\[4\]"),
        ({"tokens": np.full((1, 4), 0.5)}, "cannot hold"),
        ({"tokens": np.zeros((3, 4), int), "attention_mask": np.ones((3, 5), int)}, "'sequence' is 4 .* 5"),
    ],
)
def test_inputs_that_cannot_fit_are_refused(samples, given, complaint):
    with pytest.raises(InvalidParameterError, match=complaint):
        samples(EMBEDDING, TABLE, inputs=[given])


@pytest.mark.parametrize("total", ["past_sequence_length + 1", "total_sequence_length", "s77"])
def test_a_decoder_gets_a_mask_for_its_past_and_its_new_tokens(samples, total):
    text = f"""
    g (float[batch, 1, sequence_length, 4] x, float[batch, "{total}"] attention_mask, bool[1] use_cache_branch,
       int64[batch, sequence_length] position_ids, float[batch, 1, past_sequence_length, 4] past_key) => (y, p) {{
        keys = Concat<axis=2>(past_key, x)
        mask = Unsqueeze(attention_mask, axes)
        y = Mul(keys, mask)
        p = Gather(table, position_ids)
    }}"""
    sample = samples(text, {"axes": np.array([1, 3]), "table": ones(64, 1)})[0]
    past, new = sample["past_key"].shape[2], sample["x"].shape[2]
    assert min(past, new) > 1 and sample["attention_mask"].shape[1] == past + new
    assert sample["position_ids"][0].tolist() == list(range(past, past + new))
    assert sample["use_cache_branch"].all()


def test_an_image_gets_the_size_that_its_position_table_needs(samples):
    text = """
    g (float[n, c, h, w] pixels) => (y) {
        patches = Conv<strides=[14, 14]>(pixels, kernel)
        flat = Reshape(patches, shape)
        y = Add(flat, positions)
    }"""
    weights = {"kernel": ones(2, 5, 14, 14), "shape": np.array([0, 2, -1]), "positions": ones(81)}
    assert samples(text, weights)[0]["pixels"].shape == (2, 5, 126, 126)


def test_a_signal_is_longer_than_its_windows(samples):
    text = "g (float[n, 1, t] wave) => (y) { y = Conv<strides=[100]>(wave, kernel) }"
    assert samples(text, {"kernel": ones(1, 1, 400)})[0]["wave"].shape[2] >= 400


def test_lengths_fit_their_sequence(samples):
    text = """
    g (float[time, 3, 2] x, int32[3] lens) => (y) { y = RNN<hidden_size=2>(x, w, w, , lens) }"""
    sample = samples(text, {"w": ones(1, 2, 2)})[0]
    assert sample["lens"].max() == len(sample["x"]) and sample["lens"].min() >= 1


def test_floats_stay_where_the_model_is_defined(samples):
    assert samples("g (float[50] x) => (y) { y = Log(x) }")[0]["x"].min() > 0
    assert samples("g (float[50] x) => (y) { y = Relu(x) }")[0]["x"].min() < 0


def test_only_the_setting_that_scales_noise_is_zero(samples):
    text = """
    g (float[8] x, float[3] scales) => (y) <int64 first = {0}, int64 second = {1}> {
        amount = Gather(scales, second)
        gain = Gather(scales, first)
        noise = RandomNormalLike(x)
        shaped = Mul(noise, x)
        scaled = Mul(shaped, amount)
        louder = Mul(x, gain)
        y = Add(louder, scaled)
    }"""
    assert (samples(text)[0]["scales"] > 0).tolist() == [True, False, True]


def test_inputs_that_cannot_be_guessed_are_asked_for(samples):
    with pytest.raises(NoReferenceError, match="Give some with --inputs"):
        samples("g (float[7, 11] x, int64[2] shape) => (y) { y = Reshape(x, shape) }")
