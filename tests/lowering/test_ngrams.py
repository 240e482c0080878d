import numpy as np
import pytest

from converter import convert
from converter.errors import UnsupportedOpError
from tests.support import run_hlir, save_model

PAIRS = """g (int64[{}] x) => (y) {{ y = TfIdfVectorizer<mode="TF", min_gram_length=2, max_gram_length=2,
    max_skip_count=1099511627776, ngram_counts=[0, 0], ngram_indexes=[0], pool_int64s=[5, 6]>(x) }}"""


def test_skips_end_with_the_tokens(tmp_path):
    done = convert(save_model(tmp_path, PAIRS.format(4)), tmp_path / "out", check=False)
    assert run_hlir(done.output, {"x": np.array([5, 6, 1, 6])})["y"].tolist() == [2]


def test_endless_skips_are_refused(tmp_path):
    with pytest.raises(UnsupportedOpError, match="past the limit of 255"):
        convert(save_model(tmp_path, PAIRS.format("n")), tmp_path / "out", check=False)
