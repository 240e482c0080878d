"""`--kv-cache`: the module computes what its source does, whatever the unused slots hold."""

import re

import numpy as np
import pytest

import converter
from converter.errors import InvalidOptionError, InvalidParameterError, InvalidProgramError, UnsupportedOpError
from converter.runtime import Executor, Program, Tensor
from converter.transform.static_cache.slots import Slots
from tests.support import EXAMPLE, ROOT, cli, run_onnx, save_model

SLOTS = 12
RANDOM = np.random.default_rng(0)
SHAPES = {"words": (50, 2, 4), "to_key": (4, 4), "head": (4, 50), "table": (16, 16), "cos": (16, 2), "sin": (16, 2)}
WEIGHTS = {name: RANDOM.normal(0, 0.8, shape).astype(np.float32) for name, shape in SHAPES.items()}
CONSTANTS = """<int64 c0 = {0}, int64 c1 = {1}, int64[1] a0 = {0}, int64[1] a1 = {1}, int64[1] a2 = {2},
    int64[1] a3 = {3}, int64[2] a12 = {1, 2}, int64[1] last = {-1}, int64[1] end = {2147483647}, float zero = {0},
    float low = {-1e9}, float minus_infinity = {-inf}>"""
START = """
    embedded = Gather(words, ids)
    x = Transpose <perm = [0, 2, 1, 3]> (embedded)
    new_key = MatMul(x, to_key)
"""
JOIN = """
    key = Concat <axis = 2> (past_key, new_key)
    value = Concat <axis = -2> (past_value, x)
    past = Shape <start = 2, end = 3> (past_key)
    total = Shape <start = 2, end = 3> (key)
    p = Squeeze(past, a0)
    t = Squeeze(total, a0)
    columns = Range(c0, t, c1)
    own = Range(p, t, c1)
    rows = Unsqueeze(own, a1)
    causal = LessOrEqual(columns, rows)
    given = Cast <to = 9> (mask)
    wide = Unsqueeze(given, a12)
    seen = And(causal, wide)
    turned = Transpose <perm = [0, 1, 3, 2]> (key)
    scores = MatMul(x, turned)
"""
ATTEND = "weights = Softmax(masked) context = MatMul(weights, value) y = MatMul(context, head)"
PLAIN = f"masked = Where(seen, scores, minus_infinity) {ATTEND}"


def decoder(folder, body=PLAIN, y="float[?, ?, ?, ?] y"):
    text = f"""g (int64[batch, new] ids, int64[batch, total] mask, float[batch, 2, past, 4] past_key,
        float[batch, 2, past, 4] past_value) => ({y}, float[?, 2, ?, 4] key, float[?, 2, ?, 4] value)
        {CONSTANTS} {{ {START} {JOIN} {body} }}"""
    return save_model(folder, text, weights=WEIGHTS)


def assert_passes(model, folder, emit="onnx", **options):
    done = converter.convert(model, folder / "out", kv_cache=SLOTS, emit=emit, **options)
    assert (done.check.verdict, done.check.reason) == ("passed", "")
    return done


@pytest.mark.parametrize("emit", ["tflite", "iree"])
def test_a_decoder_reaches_other_runtimes(tmp_path, emit):
    assert_passes(decoder(tmp_path), tmp_path, emit, input_shapes="ids:1,1")


@pytest.fixture(scope="module")
def pinned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pinned")
    return decoder(folder), assert_passes(decoder(folder), folder, "hlir", input_shapes="ids:1,1").output


@pytest.fixture(scope="module")
def executor(pinned):
    return Executor(Program.from_folder(pinned[1]).compile())


def step(position, cache, token=3):
    return {"ids": [[token]], "mask": np.ones((1, SLOTS), np.int64), "position": position, **cache}


def fresh_cache(device="host"):
    return {
        name: Tensor(np.full((1, 2, SLOTS, 4), np.nan, np.float32)).to(device) for name in ("past_key", "past_value")
    }


def test_a_generation_fills_every_slot_in_place_with_one_compilation(pinned, executor):
    cache, token = fresh_cache("cpu"), 3
    source = dict.fromkeys(cache, np.zeros((1, 2, 0, 4), np.float32))
    addresses = []
    for position in range(SLOTS):
        got = executor.run(step(position, cache, token), on_device=True, donate=True)
        wanted = run_onnx(pinned[0], {"ids": [[token]], "mask": np.ones((1, position + 1), np.int64), **source})
        np.testing.assert_allclose(got["y"], wanted["y"], rtol=1e-4, atol=1e-5)
        cache, source = ({p: each[name] for p, name in executor.program.kv_cache.items()} for each in (got, wanted))
        token = int(wanted["y"][0, 0, 0].argmax() + position) % 50
        addresses.append([tensor._array.unsafe_buffer_pointer() for tensor in cache.values()])
    np.testing.assert_allclose(cache["past_key"], source["past_key"], rtol=1e-5, atol=1e-6)
    assert addresses == addresses[:1] * SLOTS
    text = (pinned[1] / "model.mlir").read_text()
    assert "?" not in text and text.count("dynamic_update_slice") == 2 and '"hlir.attention"' in text


@pytest.mark.parametrize("holder", ["tensor", "view", "dlpack", "alias", "copy", "twice", "host"])
def test_what_the_caller_still_holds_does_not_change(executor, holder):
    got = executor.run(step(0, fresh_cache()), on_device=True)
    key = got["key"]
    before, cache = np.array(key), {"past_key": key, "past_value": key if holder == "twice" else got["value"]}
    held = {"view": Tensor.numpy, "dlpack": np.from_dlpack, "alias": Tensor}.get(holder, lambda same: same)(key)
    if holder == "copy":
        (held := fresh_cache("cpu")["past_key"]).copy_from(key)
    if holder == "host":
        held = cache["past_key"] = before.copy()
    after = executor.run(step(1, cache), on_device=True, donate=holder != "tensor")["key"]
    assert not np.isnan(after.numpy()[:, :, :2]).any()
    np.testing.assert_array_equal(np.asarray(held), before)


def test_a_donated_tensor_says_so(executor):
    cache = fresh_cache("cpu")
    executor.run(step(0, cache), donate=True)
    with pytest.raises(InvalidParameterError, match="Input 'past_key': This tensor was donated"):
        executor.run(step(1, cache))


def test_running_past_the_last_slot_is_an_error(pinned, executor, tmp_path):
    cache = fresh_cache("cpu")
    with pytest.raises(InvalidParameterError, match="cannot be negative"):
        executor.run(step(-1, cache), donate=True)
    np.savez(tmp_path / "in.npz", **step(SLOTS, cache))
    ran = cli("run", pinned[1], "--inputs", tmp_path / "in.npz")
    assert ran.status == 2 and "it has 12 slots" in " ".join(ran.text.split())
    program = Program.from_folder(pinned[1])
    with pytest.raises(InvalidProgramError, match=r"hlir\.kv_cache does not describe"):
        Program(program.text.replace('position = "position"', 'position = "ids"'), program.weights).compile()


def test_open_sizes_stay_open_and_count_against_the_slots(tmp_path):
    model = decoder(tmp_path)
    done = assert_passes(model, tmp_path, "hlir")
    assert [sample["past_key"] for sample in done.check.samples] == [f"float32[2, 2, {n}, 4]" for n in (0, 5, 6, 7, 11)]
    executor = Executor(Program.from_folder(done.output).compile())
    assert [str(info) for info in executor.inputs[:3]] == [
        "int64[batch, new]",
        "int64[batch, 12]",
        "float32[batch, 2, 12, 4]",
    ]
    with pytest.raises(InvalidParameterError, match="a step of 3 at position 10 needs 13"):
        executor.run(step(10, fresh_cache()) | {"ids": [[1, 2, 3]]})


def test_the_check_notices_a_leak_from_the_unused_slots(tmp_path, monkeypatch):
    monkeypatch.setattr(Slots, "filled", lambda self, x, *rest: x)
    done = converter.convert(decoder(tmp_path), tmp_path / "out", kv_cache=SLOTS, emit="onnx")
    assert done.check.verdict == "failed" and "NaN" in done.check.reason


def test_a_folder_is_checked_again_and_from_the_users_prompt(tmp_path):
    model = decoder(tmp_path)
    assert_passes(model, tmp_path)
    empty = np.zeros((1, 2, 0, 4), np.float32)
    for count, said in ((3, "Check passed"), (13, "13 tokens do not fit --kv-cache 12")):
        ones = np.ones((1, count), np.int64)
        np.savez(tmp_path / "in.npz", ids=ones, mask=ones, past_key=empty, past_value=empty)
        assert said in cli("check", model, tmp_path / "out", "--inputs", tmp_path / "in.npz").text


# The first row of each sees no key, so a finite mask spreads its weight over exactly the true ones.
BLIND = "later = Less(columns, rows) hidden = And(later, wide) bias = Cast <to = 1> (columns)"
BODIES = {
    "finite mask": f"{BLIND} masked = Where(hidden, scores, low) {ATTEND}",
    "bias": f"{BLIND} masked = Add(scores, bias) {ATTEND}",
    "bias, then mask": f"{BLIND} sum = Add(scores, bias) masked = Where(hidden, sum, low) {ATTEND}",
    "mask, then bias": f"{BLIND} some = Where(hidden, scores, low) masked = Add(some, bias) {ATTEND}",
    "no mask": f"masked = Identity(scores) {ATTEND}",
    "weights as an output": "y = Softmax(scores)",
    "mean": "y = ReduceMean(value, a2)",
    "extremes": "a = ReduceMax(key, a2) b = ReduceMin(value, a2) c = ReduceProd(value, a2) y = Sum(a, b, c)",
    "past alone": "a = ReduceSum(past_value, a2) y = Add(a, x)",
    "sums from the end": "y = CumSum <reverse = 1> (scores, last)",
    "einsum": 'y = Einsum <equation = "bhqk,bhkd->bhqd"> (scores, value)',
    "last slot": "a = Gather <axis = 2> (value, last) b = Slice(key, last, end, a2) y = Add(a, b)",
    "slice of a table": "a = Slice(table, past, total, a0) b = Slice(a, a0, total, a1) y = Add(scores, b)",
    "length as a number": "n = Cast <to = 1> (t) y = Div(x, n)",
    "division": "a = Add(columns, c1) b = Sub(t, columns) c = Div(a, b) d = Cast <to = 1> (c) y = Add(scores, d)",
    "twice over": "a = Concat <axis = 2> (value, x, key) y = CumSum(a, a2)",
    "flattened": "flat = Reshape(value, last) sums = CumSum(flat, c0) shape = Shape(value) y = Reshape(sums, shape)",
    "scatter": """a = Transpose <perm = [2, 1, 0, 3]> (value) n = Sub(t, c1) back = Sub(n, columns)
        i = Unsqueeze(back, a1) y = ScatterND(a, i, a)""",
}


@pytest.mark.parametrize("name", BODIES)
def test_ops_along_the_cache_see_its_true_length(tmp_path, name):
    done = assert_passes(decoder(tmp_path, BODIES[name]), tmp_path)
    if ATTEND in BODIES[name]:
        assert [fusion.op for fusion in done.fusions] == ["attention"]
        assert_passes(decoder(tmp_path, BODIES[name]), tmp_path, disable="attention")


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("y, i = TopK <axis = 2> (value, a1)", "TopK .* grows with the cache"),
        ("y = Slice(value, last, a0, a2, last)", "Slice .* (backwards|depends on data)"),
        ("y = LayerNormalization <axis = 2> (value, value)", "layer_norm .* along the cache's axis"),
        ("square = MatMul(x, head) y = Add(scores, square)", "Add .* matches an axis"),
        (
            """y = Loop(t, , x) <body = b (int64 i, bool go, float[?, ?, ?, ?] s) => (bool on, float[?, ?, ?, ?] r) {
            on = Identity(go) r = Add(s, x) }>""",
            "Loop .* grows with the cache",
        ),
    ],
)
def test_other_ops_along_the_cache_are_refused_by_name(tmp_path, body, said):
    with pytest.raises(UnsupportedOpError, match=f"--kv-cache: {said}"):
        converter.convert(decoder(tmp_path, body), tmp_path / "out", kv_cache=SLOTS)


def test_what_cannot_have_a_static_cache_is_told_why(tmp_path):
    model = decoder(tmp_path, BODIES["slice of a table"])
    for source, options, said in [
        (EXAMPLE, {"kv_cache": 8}, "the model has no cache"),
        (model, {"kv_cache": 0}, "a number of slots"),
        (model, {"kv_cache": 8, "input_shapes": "mask:1,8"}, "'mask' .* must be open"),
        (model, {"kv_cache": 8, "input_shapes": "ids:1,9"}, "8 slots cannot hold a step of 9"),
        (model, {"kv_cache": 17}, "fewer than 17 positions"),
    ]:
        with pytest.raises((InvalidOptionError, UnsupportedOpError), match=said):
            converter.convert(source, tmp_path / "out", **options)


def test_a_table_of_fewer_positions_than_slots_does_not_pass(tmp_path):
    model = decoder(tmp_path, "row = Gather(table, own) sum = ReduceSum(row) y = Add(x, sum)")
    check = converter.convert(model, tmp_path / "out", kv_cache=17, emit="onnx").check
    assert check.verdict == "not checked" and "fills slot 17" in check.reason


def test_the_loop_of_the_docs_gives_the_tokens_of_the_source(tmp_path):
    text = f"""g (int64[batch, new] input_ids, int64[batch, total] attention_mask, float[batch, 2, past, 4] past_key,
        float[batch, 2, past, 4] past_value) => (float[?, ?, 50] logits, float[?, 2, ?, 4] key, float[?, 2, ?, 4] value)
        {CONSTANTS} {{ ids = Identity(input_ids) mask = Identity(attention_mask) {START} {JOIN} {PLAIN}
        logits = ReduceSum <keepdims = 0> (y, a1) }}"""
    model, names = save_model(tmp_path, text, weights=WEIGHTS), {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/static-cache.md").read_text(), re.DOTALL)[1], names)
    folder = converter.convert(model, tmp_path / "out", kv_cache=SLOTS, check=False).output
    tokens, empty = np.array([names["generate"](folder, [3, 1, 4], 10, SLOTS)]), np.zeros((1, 2, 0, 4), np.float32)
    feeds = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "past_key": empty, "past_value": empty}
    np.testing.assert_array_equal(run_onnx(model, feeds)["logits"].argmax(-1)[:, 2:-1], tokens[:, 3:])


def test_the_cache_of_the_standard_attention_op_is_recognised(tmp_path):
    text = """g (float[b, 2, n, 8] x, float[b, 2, p, 8] past_key, float[b, 2, p, 8] past_value, float[n, total] mask)
        => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] key, float[?, ?, ?, ?] value) {
        y, key, value = Attention <is_causal = 1> (x, x, x, mask, past_key, past_value) }"""
    assert_passes(save_model(tmp_path, text, opset=23), tmp_path)


GROUP_QUERY = f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
g (int64[batch, new] ids, int64[batch, total] mask, float[batch, 1, past, 16] past_key,
   float[batch, 1, past, 16] past_value) => (float[?, ?, 32] y, float[?, 1, ?, 16] key, float[?, 1, ?, 16] value)
   {CONSTANTS} {{
    packed = Gather(projections, ids)
    counts = ReduceSum <keepdims = 0> (mask, a1)
    lasts = Sub(counts, c1)
    narrow = Cast <to = 6> (lasts)
    shape = Shape(mask)
    length = Gather(shape, c1)
    total = Cast <to = 6> (length)
    y, key, value = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
        (packed, , , past_key, past_value, narrow, total, cosines, sines)
}}"""


def test_group_query_attention_keeps_a_length_for_each_entry_of_the_batch(tmp_path):
    shapes = {"projections": (50, 64), "cosines": (16, 8), "sines": (16, 8)}
    weights = {name: RANDOM.normal(0, 0.8, shape).astype(np.float32) for name, shape in shapes.items()}
    empty, mask = np.zeros((2, 1, 0, 16), np.float32), np.array([[1, 1, 1, 1], [1, 1, 0, 0]])
    prompt = {"ids": np.arange(8).reshape(2, 4), "mask": mask, "past_key": empty, "past_value": empty}
    assert_passes(save_model(tmp_path, GROUP_QUERY, weights=weights), tmp_path, "hlir", inputs=prompt)


# As Optimum merges Whisper's: the first step computes the encoder's keys, and later ones return a blank for them.
MERGED = f"""g (int64[batch, new] ids, int64[batch, total] mask, float[batch, 2, frames, 4] audio,
    float[batch, 2, past, 4] past_key, float[batch, 2, past, 4] past_value, float[batch, 2, frames, 4] past_audio,
    bool[1] use_cache_branch) => (float[?, ?, ?, ?] out, float[?, 2, ?, 4] k, float[?, 2, ?, 4] v, float[?, 2, ?, 4] a)
    {CONSTANTS} {{ {START}
    out, k, v, a = If(use_cache_branch) <
        then_branch = later () => (float[?, ?, ?, ?] y1, float[?, 2, ?, 4] key, float[?, 2, ?, 4] value,
                                   float[?, 2, ?, 4] blank) {{
            {JOIN} {PLAIN}
            heard = ReduceMean(past_audio)
            y1 = Add(y, heard)
            blank = Constant <value = float[0, 2, 1, 4] {{}}> ()
        }},
        else_branch = first () => (float[?, ?, ?, ?] y2, float[?, 2, ?, 4] k2, float[?, 2, ?, 4] v2,
                                   float[?, 2, ?, 4] heard2) {{
            k2 = Identity(new_key)
            v2 = Identity(x)
            heard2 = Tanh(audio)
            shown = Cast <to = 1> (mask)
            column = Unsqueeze(shown, a12)
            rowwise = Transpose <perm = [0, 1, 3, 2]> (column)
            kept = Mul(x, rowwise)
            y2 = MatMul(kept, head)
        }}>
}}"""


@pytest.mark.parametrize("shapes", [None, "ids:1,1;audio:1,2,3,4"])
def test_a_merged_decoder_gives_its_whole_cache_from_both_branches(tmp_path, shapes):
    model = save_model(tmp_path, MERGED, weights=WEIGHTS)
    done = assert_passes(model, tmp_path, "hlir", input_shapes=shapes)
    assert ("?" in (done.output / "model.mlir").read_text()) == (shapes is None)
    executor = Executor(Program.from_folder(done.output).compile())
    assert executor.program.kv_cache == {"past_key": "k", "past_value": "v", "past_audio": "a"}
    audio = RANDOM.normal(size=(1, 2, 3, 4)).astype(np.float32)
    cache, addresses = fresh_cache() | {"past_audio": np.zeros_like(audio)}, []
    for position in range(3):
        feeds = step(position, cache) | {"audio": audio, "use_cache_branch": [position > 0]}
        got = executor.run(feeds, on_device=True, donate=True)
        cache = {past: got[present] for past, present in executor.program.kv_cache.items()}
        addresses.append([tensor._array.unsafe_buffer_pointer() for tensor in cache.values()])
    np.testing.assert_allclose(cache["past_audio"], np.tanh(audio), rtol=1e-5)
    assert addresses[1] == addresses[2]
