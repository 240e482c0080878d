"""`converter.InferenceSession` against onnxruntime's."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import converter
from converter.errors import InvalidOptionError, InvalidParameterError
from converter.runtime import KernelWarning, PaddingWarning
from converter.runtime.targets.xla_cpu import XlaCpu
from tests.support import cli, save_model

SCALED = """g (float[batch, length] x, int64[1] k) => (float[batch, length] y, float[batch, 1] top) <int64[1] a = {1}> {
    top = ReduceMax(x, a)  factor = Cast<to=1>(k)  shifted = Sub(x, top)  y = Mul(shifted, factor) }"""

# One layer, wide enough for the native kernels, with four query heads on two of keys and values.
DECODER = """<ir_version: 10, opset_import: ["": 23]>
decoder (int64[batch, sequence] ids, bool[batch, 1, sequence, "past + sequence"] mask,
         float[batch, 2, past, 64] past_key, float[batch, 2, past, 64] past_value)
    => (float[batch, sequence, 2048] logits, float[batch, 2, "past + sequence", 64] key,
        float[batch, 2, "past + sequence", 64] value) {
    words = Gather(embedding, ids)
    x = RMSNormalization(words, gain)
    q = MatMul(x, to_query)  k = MatMul(x, to_key)  v = MatMul(x, to_value)
    context, key, value = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v, mask, past_key, past_value)
    hidden = Add(words, context)
    normal = LayerNormalization(hidden, gain)
    logits = MatMul(normal, head)
}"""


def scaled_feeds(batch, length):
    return {"x": np.random.default_rng(length).standard_normal((batch, length), np.float32) - 9, "k": np.array([3])}


def assert_same(ours, theirs, feeds):
    got = ours.run(None, feeds)
    for found, wanted in zip(got, theirs.run(None, feeds), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-4, strict=True)
    return got


@pytest.fixture(scope="module")
def scaled(tmp_path_factory):
    model = save_model(tmp_path_factory.mktemp("scaled"), SCALED)
    converter.convert(model, model.parent / "out", check=False)
    return model


@pytest.fixture(scope="module")
def decoders(tmp_path_factory):
    shapes = {"embedding": (50, 256), "gain": (256,), "to_query": (256, 256), "head": (256, 2048)}
    shapes |= {"to_key": (256, 128), "to_value": (256, 128)}
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    model = save_model(tmp_path_factory.mktemp("decoder"), DECODER, weights=weights)
    return converter.InferenceSession(model), onnxruntime.InferenceSession(model)


def step(decoders, ids, caches=None):
    ids = np.array(ids)
    key, value = caches or [np.zeros((len(ids), 2, 0, 64), np.float32)] * 2
    mask = np.tri(ids.shape[1], key.shape[2] + ids.shape[1], key.shape[2], bool)
    feeds = {"ids": ids, "mask": np.tile(mask, (len(ids), 1, 1, 1)), "past_key": key, "past_value": value}
    with warnings.catch_warnings():
        warnings.simplefilter("error", KernelWarning)
        warnings.simplefilter("error", PaddingWarning)
        return assert_same(*decoders, feeds)[1:]


def test_it_describes_a_model_as_onnxruntime_does(decoders):
    for method in ("get_inputs", "get_outputs"):
        ours, theirs = ([(x.name, x.shape, x.type) for x in getattr(each, method)()] for each in decoders)
        assert ours == theirs
    assert decoders[0].get_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize("form", [str, lambda path: path.read_bytes(), onnx.load, lambda path: path.parent / "out"])
def test_it_takes_a_model_in_any_form(scaled, form):
    session = converter.InferenceSession(form(scaled), onnxruntime.SessionOptions(), providers=["CPUExecutionProvider"])
    for shape in ((3, 5), (4, 8), (3, 7)):
        y, top = assert_same(session, onnxruntime.InferenceSession(scaled), scaled_feeds(*shape))
    assert session.compilations == 1 and y.flags.writeable and y.flags.c_contiguous
    np.testing.assert_array_equal(session.run(["top"], scaled_feeds(3, 7)), [top])


def test_a_model_in_memory_is_converted_and_checked(scaled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (converter.convert(onnx.load(scaled)) for _ in range(2))
    assert (first.check.verdict, str(second.output), second.model) == ("passed", "g.hlir", first.model)
    with pytest.raises(InvalidParameterError, match=r"a path, bytes or an onnx.ModelProto, not dict"):
        converter.convert({})


def test_mistakes_are_named(scaled):
    session = converter.InferenceSession(scaled.parent / "out")
    with pytest.raises(InvalidParameterError, match=r"no output 'tpo'.*'top'"):
        session.run(["tpo"], scaled_feeds(2, 2))
    with pytest.raises(InvalidParameterError, match="Missing input: 'k'"):
        session.run(None, {"x": np.zeros((2, 2), np.float32)})
    with pytest.raises(InvalidOptionError, match=r"converted already.*'disable'"):
        converter.InferenceSession(scaled.parent / "out", disable="gelu")
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider is not used"):
        converter.InferenceSession(scaled.parent / "out", providers=["CoreMLExecutionProvider"])


def test_a_compilation_stalls_no_other_thread(scaled, monkeypatch):
    session, reference = converter.InferenceSession(scaled.parent / "out"), onnxruntime.InferenceSession(scaled)
    session.run(None, scaled_feeds(2, 2))
    started, may_go_on, compile_ = threading.Event(), threading.Event(), XlaCpu.compile

    def slowly(*arguments):
        started.set()
        assert may_go_on.wait(60)
        return compile_(*arguments)

    monkeypatch.setattr(XlaCpu, "compile", slowly)
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(assert_same, session, reference, scaled_feeds(2, length)) for length in (9, 10, 11)]
        assert started.wait(60)
        assert_same(session, reference, scaled_feeds(2, 2))
        may_go_on.set()
    assert all(each.result() for each in waiting) and session.compilations == 2


def test_a_binary_for_a_range_never_compiles(scaled, tmp_path):
    ran = cli("compile", scaled.parent / "out", "-o", tmp_path / "m.bin", "--dim", "batch=1", "--dim", "length=1~8")
    assert ran.status == 0 and "note" not in ran.text
    session, reference = converter.InferenceSession(tmp_path / "m.bin"), onnxruntime.InferenceSession(scaled)
    for length in range(1, 9):
        assert_same(session, reference, scaled_feeds(1, length))
    assert session.compilations == 0
    assert_same(session, reference, scaled_feeds(1, 9))
    assert session.compilations == 1


def test_the_exact_code_of_a_binary_goes_first(scaled, tmp_path):
    assert cli("compile", scaled.parent / "out", "-o", tmp_path / "m.bin", "--input-shape", "x:3,5").status == 0
    session = converter.InferenceSession(tmp_path / "m.bin")
    assert_same(session, onnxruntime.InferenceSession(scaled), scaled_feeds(3, 5))
    assert session.compilations == 0


@pytest.mark.parametrize(
    ("dims", "complaint"),
    [(["length=8~1"], "like batch=1,4,8"), (["length=1~"], "like batch"), (["length=1~9999", "batch=1~99"], "at most")],
)
def test_a_bad_range_is_refused(scaled, tmp_path, dims, complaint):
    ran = cli("compile", scaled.parent / "out", "-o", tmp_path / "m.bin", *(f"--dim={each}" for each in dims))
    assert ran.status == 2 and complaint in ran.text


def test_a_cache_folder_serves_other_sizes_and_keeps_to_its_limit(scaled, tmp_path):
    counts = []
    for length, size in ((5, 1), (7, 1), (3, 0), (7, 1)):
        session = converter.InferenceSession(scaled.parent / "out", cache=tmp_path, cache_size=size)
        session.run(None, scaled_feeds(1, length))
        counts.append(session.compilations)
    assert counts == [1, 0, 1, 1]


def test_a_token_costs_no_compilation_and_no_copy(decoders):
    caches = step(decoders, [[3, 1, 4, 1, 5]])
    caches = step(decoders, [[9]], first := caches)
    count, kept = decoders[0].compilations, first[0].copy()
    for token in range(20):
        caches = step(decoders, [[token]], caches)
    assert decoders[0].compilations == count and np.shares_memory(caches[0], first[0])
    assert {"hlir.attention", "hlir.rms_norm", "stablehlo.dot_general"} <= set(decoders[0].program.native_kernels)
    np.testing.assert_array_equal(first[0], kept)


def test_continuations_of_one_past_do_not_disturb_each_other(decoders):
    past = step(decoders, [[3, 1, 4]])
    one = step(decoders, [[7]], past)
    kept = [x.copy() for x in one]
    other = step(decoders, [[8]], past)
    shortened = step(decoders, [[9]], [x[:, :, :2] for x in one])
    step(decoders, [[2]], [x[:, ::-1] for x in other])
    step(decoders, [[2]], shortened)
    np.testing.assert_array_equal(one, kept)
    with pytest.raises(ValueError, match="read-only"):
        one[0][...] = 0


def test_a_batch_with_a_long_past_outgrows_its_cache(decoders):
    random = np.random.default_rng(0)
    caches = list(random.standard_normal((2, 3, 2, 250, 64), np.float32))
    for length in (4, 7):
        caches = step(decoders, random.integers(0, 50, (3, length)), caches)
    assert caches[0].shape == (3, 2, 261, 64)


def test_axes_that_are_all_named_after_a_past_get_no_spare_slots(tmp_path):
    names = ", ".join(f"past_dynamic_axes_{axis}" for axis in range(6))
    session = converter.InferenceSession(save_model(tmp_path, f"g (float[{names}] past) => (y) {{ y = Neg(past) }}"))
    past = np.arange(3**6, dtype=np.float32).reshape([3] * 6)
    np.testing.assert_array_equal(session.run(None, {"past": past})[0], -past)
