"""TfIdfVectorizer on integers."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.graph import Value, op
from converter.lowering.expansion import expands

_MOST_GAPS = 256
"""Each distance between the tokens of an n-gram is spelled out."""


@expands("TfIdfVectorizer")
def count_ngrams(
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    weights: Sequence[float] = (),
) -> Value:
    """As in onnxruntime, `weights` go by the position in the result."""
    if mode not in ("TF", "IDF", "TFIDF"):
        raise InvalidProgramError(f"mode cannot be {mode!r}")
    *batch, length = x.known_shape
    gaps = int(min(max_skip_count + 1, dims.bounds(length)[1]))
    if gaps > _MOST_GAPS:
        raise UnsupportedOpError(f"its max_skip_count {max_skip_count} is past the limit of {_MOST_GAPS - 1}")
    tokens, width, seen = op.Unsqueeze(op.Cast(x, to=np.int64), [-2]), max(ngram_indexes) + 1, 0
    y = op.Expand(0.0, [*batch, width])
    for n, run in enumerate(np.split(np.array(pool_int64s, np.int64), list(ngram_counts))[1:], start=1):
        grams = run.reshape(-1, n)
        places, seen = np.array(ngram_indexes[seen : seen + len(grams)], np.int64), seen + len(grams)
        if not min_gram_length <= n <= max_gram_length or not len(grams):
            continue
        for gap in range(1, 2 if n == 1 else gaps + 1):
            starts = op.Range(0, dims.maximum(length - (n - 1) * gap, 0), 1)
            equal = (op.Equal(op.Gather(tokens, starts + i * gap, axis=-1), grams[:, i : i + 1]) for i in range(n))
            counts = op.ReduceSum(op.Cast(reduce(op.And, equal), to=np.float32), [-1], keepdims=0)
            y = op.ScatterElements(y, op.Expand(places, op.Shape(counts)), counts, axis=-1, reduction="add")
    y = op.Min(y, 1) if mode == "IDF" else y
    return y * list(weights) if weights and mode != "TF" else y
