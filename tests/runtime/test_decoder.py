"""One conversion of a decoder with a key-value cache serves a whole generation."""

import numpy as np

from converter.runtime import Executor, Program
from tests.support import cli, run_onnx, save_model

# Merged, as Optimum exports it. The cached branch takes one token, so it is ill-shaped for the prompt.
DECODER = """
decoder (int64[1, new] ids, float[1, past, 16] past_key, float[1, past, 16] past_value, bool[1] use_cache_branch)
    => (float[1, new, 50] logits, float[1, total, 16] key, float[1, total, 16] value)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[3] single = {1, 1, 16}, int64 first = {0}, int64 step = {1},
     float lowest = {-1e9}>
{
    new_length = Shape <start = 1> (ids)
    past_length = Shape <start = 1, end = 2> (past_key)
    start = Squeeze(past_length)
    total_length = Add(past_length, new_length)
    end = Squeeze(total_length)
    positions = Range(start, end, step)
    words = Gather(embedding, ids)
    places = Gather(position_table, positions)
    x = Add(words, places)
    query = MatMul(x, to_query)
    new_key = MatMul(x, to_key)
    key, value = If(use_cache_branch) <
        then_branch = cached () => (float[1, n, 16] k1, float[1, n, 16] v1) {
            one_key = Reshape(new_key, single)
            k1 = Concat <axis = 1> (past_key, one_key)
            v1 = Concat <axis = 1> (past_value, x)
        },
        else_branch = prompt () => (float[1, m, 16] k2, float[1, m, 16] v2) {
            k2 = Identity(new_key)
            v2 = Identity(x)
        }>
    turned = Transpose <perm = [0, 2, 1]> (key)
    scores = MatMul(query, turned)
    columns = Range(first, end, step)
    rows = Unsqueeze(positions, one)
    visible = LessOrEqual(columns, rows)
    masked = Where(visible, scores, lowest)
    weights = Softmax(masked)
    context = MatMul(weights, value)
    hidden = Add(x, context)
    logits = MatMul(hidden, head)
}
"""


def generate(run):
    empty = np.zeros((1, 0, 16), np.float32)
    feeds = {"ids": np.array([[3, 1, 4, 1, 5]]), "past_key": empty, "past_value": empty}
    tokens = []
    for step in range(21):
        got = run(feeds | {"use_cache_branch": np.array([step > 0])})
        tokens.append(int(got["logits"][0, -1].argmax()))
        feeds = {"ids": np.array([tokens[-1:]]), "past_key": got["key"], "past_value": got["value"]}
    return tokens


def test_prefill_and_twenty_greedy_steps_give_the_tokens_of_onnxruntime(tmp_path):
    shapes = {
        "embedding": (50, 16),
        "position_table": (32, 16),
        "to_query": (16, 16),
        "to_key": (16, 16),
        "head": (16, 50),
    }
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}
    model = save_model(tmp_path, DECODER, weights=weights)
    assert cli(model, "-o", tmp_path / "out", "--no-check").status == 0
    wanted = generate(lambda feeds: run_onnx(model, feeds))
    assert len(set(wanted)) > 8
    assert generate(Executor(Program.from_folder(tmp_path / "out").compile()).run) == wanted
