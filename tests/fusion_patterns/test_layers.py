"""Whole layers: their spellings, their near misses, and what is written for them."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper

import converter
from converter import frontend
from converter.errors import InvalidOptionError
from converter.fusion import fuse
from converter.runtime import Executor, Program
from converter.scope import load_passes
from scripts.near_misses.layers import LAYERS
from scripts.near_misses.spelling import Speller
from scripts.near_misses.trial import NearMiss, trial
from tests.fusion_patterns.patterns_support import fused_and_checked, ints, normal, write_graph
from tests.support import EXAMPLE

OPS = {"mlp", "gated_mlp", "multi_head_attention", "squeeze_excite", "moe"}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("layer", LAYERS)
def test_any_spelling_fuses(tmp_path, layer, seed):
    s = Speller(seed)
    s.is_half = False
    last = layer(s)
    body = "; ".join([*s.lines, f"y = Identity({last})"])
    options = {"enable": [layer.__name__], "symbolic": ["n"] * (seed % 2), "tolerance": 1e-4}
    result = fused_and_checked(tmp_path, body, s.feeds, **options, **s.weights)
    if layer.__name__ == "packed_projections":
        assert [op for op in result.ops if op != "Add"] == ["MatMul", "Split", "Concat"]
    else:
        assert result.composites == [layer.__name__], result.log.refusals
        assert set(result.ops) <= {layer.__name__, "Reshape"}


MLP = "a = MatMul(x, w1); b = Add(a, b1); h = Relu(b); y = MatMul(h, w2)"
GATED = "g = MatMul(x, w1); u = MatMul(x, w3); s = Sigmoid(g); a = Mul(g, s); h = Mul(a, u); y = MatMul(h, w2)"
HEADS = "{0}1 = MatMul(x, w{0}); {0}2 = Reshape({0}1, heads); {0} = Transpose<perm=[0,2,1,3]>({0}2); "
ATTENTION = "".join(map(HEADS.format, "qkv")) + (
    "t = Transpose<perm=[0,1,3,2]>(k); s = MatMul(q, t); p = Softmax(s); m = MatMul(p, v); "
    "n = Transpose<perm=[0,2,1,3]>(m); f = Reshape(n, flat); y = MatMul(f, wo)"
)
EXCITE = "m = ReduceMean(x, middle); a = MatMul(m, w1); h = Relu(a); e = MatMul(h, w2); g = Sigmoid(e); y = Mul(x, g)"
ROUTER = "t = Reshape(x, tokens); l = MatMul(t, router); p = Softmax(l); best, i = TopK(p, two); "
DENSE = ROUTER + (
    "z = Shape(p); o = ConstantOfShape(z); d = ScatterElements<axis=1>(o, i, best); "
    'a = MatMul(t, ups); h = Relu(a); r = MatMul(h, downs); c = Einsum<equation="etd,te->td">(r, d); '
    "y = Reshape(c, flat)"
)
WEIGHED_EARLY = DENSE.partition("r = MatMul")[0] + (
    "dt = Transpose(d); share = Unsqueeze(dt, two); r = Mul(h, share); "
    'c = Einsum<equation="eth,ehd->td">(r, downs); y = Reshape(c, flat)'
)
# As transformers' Mixtral is traced: a loop over the list of the experts that got a token.
TRACED = (
    ROUTER
    + "hot = OneHot(i, four, off_on); mask = Transpose<perm=[2,1,0]>(hot); n = ReduceSum<keepdims=0>(mask, inner); "
    + "any = Greater(n, none); at = NonZero(any); hit = Transpose(at); e0, e1, e2, e3 = Split(hit, ones); "
    + "zs = Shape(t); s0 = ConstantOfShape(zs); "
    + "".join(
        f"i{e} = Reshape(e{e}, scalar); m{e} = Gather(mask, i{e}); z{e} = NonZero(m{e}); own{e} = Gather(z{e}, one); "
        f"rank{e} = Gather(z{e}, none); x{e} = Gather(t, own{e}); a{e} = MatMul(x{e}, up{e}); h{e} = Relu(a{e}); "
        f"r{e} = MatMul(h{e}, down{e}); f{e} = Mul(own{e}, two); g{e} = Add(f{e}, rank{e}); "
        f"bf{e} = Reshape(best, column); w{e}_ = Gather(bf{e}, g{e}); v{e} = Mul(r{e}, w{e}_); "
        f'u{e} = Unsqueeze(own{e}, middle); s{e + 1} = ScatterND<reduction="add">(s{e}, u{e}, v{e}); '
        for e in range(4)
    )
    + "y = Reshape(s4, flat)"
)
SHAPES = {"w1": (8, 6), "w3": (8, 6), "w2": (6, 8), "b1": (6,), "router": (8, 4), "ups": (4, 8, 6), "downs": (4, 6, 8)}
SHAPES |= {"rows": (12, 6), **{f"w{name}": (8, 8) for name in "qkvo"}}
SHAPES |= {f"{name}{e}": shape for name, shape in (("up", (8, 6)), ("down", (6, 8))) for e in range(4)}
WEIGHTS = {name: normal(*shape, seed=seed) / 2 for seed, (name, shape) in enumerate(SHAPES.items())}
WEIGHTS |= {"heads": ints(0, 0, 2, 4), "flat": ints(-1, 12, 8), "tokens": ints(-1, 8), "column": ints(-1, 1)}
WEIGHTS |= {"middle": ints(1), "two": ints(2), "four": ints(4), "off_on": ints(0, 1), "inner": ints(1, 2)}
WEIGHTS |= {"none": np.int64(0), "one": np.int64(1), "ones": ints(1, 1, 1, 1), "scalar": ints()}
WEIGHTS |= {"far": 5e4, "tiny": 1e-9, "half": 0.5, "by_heads": ints(0, 2, 12, 4)}
WEIGHTS |= {"zero": 0.0, "three": 3.0, "six": 6.0, "sixth": 1 / 6}
X = {"x": normal(2, 12, 8)}


def layers(folder, body, **options):
    result = fused_and_checked(folder, body, X, enable=["layers"], **options, **WEIGHTS)
    return [name for name in result.composites if name in OPS]


def detour(body, name, step):
    """The readers of a value get `step` of it."""
    head, tail = re.split(rf"(?<=\b{name} = )", body, maxsplit=1)
    return f"{head.removesuffix(f'{name} = ')}inner_ = {tail.replace(';', f'; {name} = {step};', 1)}"


@pytest.mark.parametrize(
    ("name", "body"),
    [
        *(("mlp", MLP), ("gated_mlp", GATED), ("multi_head_attention", ATTENTION), ("squeeze_excite", EXCITE)),
        (
            "squeeze_excite",
            EXCITE.replace("g = Sigmoid(e)", "s = Add(e, three); c = Clip(s, zero, six); g = Mul(c, sixth)"),
        ),
        *(("moe", DENSE), ("moe", WEIGHED_EARLY), ("moe", TRACED)),
    ],
)
def test_the_blocks_that_the_near_misses_are_made_of(tmp_path, name, body):
    assert layers(tmp_path, body) == [name]


FAR_CLIP, TINY = "Min(inner_, far)", "Add(inner_, tiny)"
NEAR_MISSES = {
    "mlp": [
        *(detour(MLP, name, step) for name in "bh" for step in (FAR_CLIP, TINY)),
        MLP.replace("Relu(b)", "Clip(b, half)"),
        MLP.replace("b1)", "rows)"),
        MLP.replace("y = MatMul(h, w2)", "d = MatMul(h, w2); e = MatMul(a, w2); y = Add(d, e)"),
    ],
    "gated_mlp": [
        *(detour(GATED, name, step) for name in "uh" for step in (FAR_CLIP, TINY)),
        GATED.replace("u = MatMul(x", "n = Neg(x); u = MatMul(n"),
        GATED.replace("Mul(a, u)", "Add(a, u)"),
    ],
    "multi_head_attention": [
        *(detour(ATTENTION, name, step) for name in ("q1", "k", "v2", "f") for step in (FAR_CLIP, TINY)),
        ATTENTION.replace("Transpose<perm=[0,2,1,3]>(k2)", "Reshape(k2, by_heads)"),
        ATTENTION.replace("Transpose<perm=[0,2,1,3]>(m)", "Identity(m)"),
        ATTENTION.replace("y = MatMul(f, wo)", "o = MatMul(f, wo); y = Add(o, q1)"),
    ],
    "squeeze_excite": [
        *(detour(EXCITE, name, step) for name in "mg" for step in (FAR_CLIP, TINY)),
        EXCITE.replace("ReduceMean", "ReduceMax"),
        EXCITE.replace("y = Mul(x", "n = Relu(x); y = Mul(n"),
    ],
    "moe": [
        *(detour(DENSE, name, step) for name in "pdr" for step in (FAR_CLIP, TINY)),
        DENSE.replace("TopK", "TopK<largest=0>"),
        DENSE.replace("Softmax(l)", "Softmax<axis=0>(l)"),
        DENSE.replace("a = MatMul(t", "n = Neg(t); a = MatMul(n"),
        detour(TRACED, "v3", "Add(inner_, inner_)"),
        TRACED.replace("Relu(a2)", "Tanh(a2)"),
        TRACED.replace("Gather(mask, i3)", "Gather(mask, i2)"),
    ],
}


@pytest.mark.parametrize(
    ("name", "body"),
    [pytest.param(name, body, id=f"{name}-{at}") for name in NEAR_MISSES for at, body in enumerate(NEAR_MISSES[name])],
)
def test_a_near_miss_stays(tmp_path, name, body):
    assert name not in layers(tmp_path, body)


def test_a_layer_without_a_residual_stream_is_not_grouped(tmp_path):
    body = ATTENTION.replace("y =", "x2 =") + "; " + re.sub(r"\bx\b", "x2", MLP)
    result = fused_and_checked(tmp_path, body, X, enable=["transformer_layer"], **WEIGHTS)
    assert result.composites == ["multi_head_attention", "mlp"]


def test_an_expert_that_the_first_samples_miss_is_still_probed(tmp_path):
    """One token and one choice in 24: the last expert, which is weighted twice, seldom gets a turn."""
    body = "l = MatMul(x, router); p = Softmax(l); best, i = TopK(p, one); "
    weights = {"router": normal(8, 24), "one": ints(1)}
    for e in range(24):
        weights |= {f"up{e}": normal(8, 6, seed=e), f"down{e}": normal(6, 8, seed=e), f"n{e}": ints(e)}
        body += f"a{e} = MatMul(x, up{e}); h{e} = Relu(a{e}); r{e} = MatMul(h{e}, down{e}); q{e} = Equal(i, n{e}); "
        body += f"c{e} = Cast<to=1>(q{e}); w{e} = Mul(c{e}, best); v{e} = Mul(r{e}, w{e}); "
    terms = ", ".join(f"v{e}" for e in range(24))
    for extra, expected in [("", ["moe"]), *((f", v{e}", []) for e in (0, 11, 23))]:
        options = {"enable": ["moe"], **weights}
        result = fused_and_checked(tmp_path, f"{body} y = Sum({terms}{extra})", {"x": normal(1, 8)}, **options)
        assert [name for name in result.composites if name in OPS] == expected


def test_the_cache_comes_in_and_goes_out(tmp_path):
    body = ATTENTION.replace("t = Tr", "keys = Concat<axis=2>(pk, k); values = Concat<axis=2>(pv, v); t = Tr")
    body = body.replace("2]>(k);", "2]>(keys);").replace("MatMul(p, v)", "MatMul(p, values)")
    feeds = X | {"pk": normal(2, 2, 3, 4), "pv": normal(2, 2, 3, 4, seed=1)}
    options = {"outputs": "float y, float keys, float values", "symbolic": ["n"], "enable": ["layers"]}
    result = fused_and_checked(tmp_path, body, feeds, **options, **WEIGHTS)
    assert result.composites == ["multi_head_attention"] and "Concat" not in result.ops
    operands, returns_cache = result.attrs("multi_head_attention", "operands", "returns_cache")
    assert operands[-2:] == ("past_key", "past_value") and returns_cache
    with pytest.raises(InvalidOptionError, match="--disable multi_head_attention"):
        converter.convert(tmp_path / "model.onnx", tmp_path / "out", enable="layers", kv_cache=32)


def test_a_layer_of_a_real_size_is_probed_in_small(tmp_path):
    """The heads are as wide as the sequence is long, and the weights would not fit a probe. None is ever read."""
    rotated = "{0}a, {0}b = Split<axis=3, num_outputs=2>({0}); {0}n = Neg({0}b); {0}r = Concat<axis=3>({0}n, {0}a); "
    rotated += "{0}c = Mul({0}, cos); {0}s = Mul({0}r, sin); {0}t = Add({0}c, {0}s); "
    body = ATTENTION.replace("t = Tr", rotated.format("q") + rotated.format("k") + "t = Tr")
    body = body.replace("2]>(k);", "2]>(kt);").replace("MatMul(q, t)", "MatMul(qt, t)")
    small = {"heads": ints(0, 0, 32, 128), "flat": ints(0, 0, 4096), "cos": normal(128, 128), "sin": normal(128, 128)}
    model = onnx.load(path := write_graph(tmp_path, body, {"x": np.zeros((8, 128, 4096), np.float32)}, **small))
    model.graph.input.extend(helper.make_tensor_value_info(f"w{name}", 1, [4096, 4096]) for name in "qkvo")
    onnx.save(model, path)
    log = fuse(frontend.load(path, frontend.ImportOptions()), load_passes(enable=["layers"]))
    assert log.counts()["multi_head_attention"] == 1, log.refusals


def test_packed_weights_of_any_size_become_weights(tmp_path):
    body = GATED.replace(
        "g = MatMul(x, w1); u = MatMul(x, w3)", "p = MatMul(x, w); g, u = Split<axis=2, num_outputs=2>(p)"
    )
    weights = {"w": normal(8, 20_000), "w2": normal(10_000, 8)}
    result = fused_and_checked(tmp_path, body, X, enable=["layers"], tolerance=1e-4, **weights)
    assert result.ops == ["gated_mlp"]
    np.testing.assert_array_equal(result.node("gated_mlp").inputs[2].constant, weights["w"][:, 10_000:])


@pytest.mark.parametrize("emit", ["hlir", "onnx"])
def test_a_model_goes_layer_by_layer(tmp_path, emit):
    conversion = converter.convert(EXAMPLE, tmp_path / "out", emit=emit, enable="transformer_layer")
    counts = [conversion.fusion_counts[name] for name in ("mlp", "multi_head_attention", "transformer_layer")]
    assert (counts, conversion.check.verdict.name) == ([2, 2, 2], "PASSED")
    if emit == "hlir":
        text = (tmp_path / "out/model.mlir").read_text()
        assert text.count('"hlir.transformer_layer"') == 2 and '"hlir.attention"' in text and '"hlir.gelu"' in text
    else:
        functions = onnx.load(tmp_path / "out/model.onnx").functions
        assert "Attention" in re.findall(r"\w+", onnx.printer.to_text(functions[0]))


@pytest.mark.parametrize(
    ("options", "written"),
    [({}, None), ({"emit": "onnx"}, "moe"), ({"emit": "onnx", "contrib_ops": True}, "MoE")],
)
def test_experts_run_on_few_tokens_and_on_many(tmp_path, options, written):
    """With 480 tokens, each expert needs several blocks."""
    path = write_graph(tmp_path, DENSE, X, symbolic=["n"], **WEIGHTS)
    inputs = [{"x": normal(batch, 12, 8)} for batch in (1, 40)]
    conversion = converter.convert(path, tmp_path / "out", enable="layers", inputs=inputs, **options)
    assert (conversion.fusion_counts["moe"], conversion.check.verdict.name) == (1, "PASSED")
    assert not written or written in [node.op_type for node in onnx.load(tmp_path / "out/model.onnx").graph.node]


@pytest.mark.parametrize("large", [500, np.inf])
def test_a_half_precision_expert_whose_weight_rounds_to_zero_does_not_overflow(tmp_path, large):
    """Three scores are 0 in float16, so the source chooses expert 1 beside expert 0. Unrounded, expert 3 is second."""
    weights = {name: WEIGHTS[name].astype(np.float16) for name in WEIGHTS if re.fullmatch(r"(up|down)\d", name)}
    weights |= {"router": np.tile(np.float16([0.1, -0.1, -0.1, 0]), (8, 1)), "up3": np.full((8, 6), large, np.float16)}
    body = "l = MatMul(x, router); p = Softmax(l); best, i = TopK(p, two); "
    for e in range(4):
        weights[f"n{e}"] = ints(e)
        body += f"q{e} = Equal(i, n{e}); c{e} = Cast<to=10>(q{e}); m{e} = Mul(c{e}, best); "
        body += f"w{e} = ReduceSum(m{e}, one); "
        body += f"a{e} = MatMul(x, up{e}); h{e} = Relu(a{e}); r{e} = MatMul(h{e}, down{e}); v{e} = Mul(r{e}, w{e}); "
    x = np.full((1, 8), 40, np.float16)
    options = {"outputs": "float16 y", "two": ints(2), "one": ints(1), **weights}
    path = write_graph(tmp_path, f"{body} y = Sum(v0, v1, v2, v3)", {"x": x}, **options)
    conversion = converter.convert(path, tmp_path / "out", enable="moe", check=False)
    assert conversion.fusion_counts["moe"] == 1
    found = Executor(Program.from_folder(conversion.output).compile()).run({"x": x})["y"]
    np.testing.assert_allclose(found, np.maximum(x @ weights["up0"], 0) @ weights["down0"], rtol=1e-2)


def test_sizes_that_grow_more_tangled_with_each_layer(tmp_path):
    """As in T5: the mask has symbols of its own, and each layer's reshape leaves the sequence open."""
    body = ATTENTION.replace("p = Softmax(s)", "b = Add(s, mask); p = Softmax(b)").replace("heads", "apart")
    body = body.replace("y = MatMul(f, wo)", "o = MatMul(f, wo); y = Add(o, x)")
    local = set(re.findall(r"(\w+) = ", body)) | {"x"}
    text = "size = Shape<end=1>(x_0); apart = Concat<axis=0>(size, rest); flat = Concat<axis=0>(size, width); "
    for layer in range(7):
        text += re.sub(r"\w+", lambda name, n=layer: f"{name[0]}_{n}" if name[0] in local else name[0], body)
        text += f"; x_{layer + 1} = Identity(y_{layer}); "
    weights = {name: WEIGHTS[name] / 2 for name in ("wq", "wk", "wv", "wo")}
    weights |= {"rest": ints(-1, 2, 4), "width": ints(-1, 8)}
    feeds = {"x_0": normal(2, 5, 8), "mask": normal(2, 1, 1, 5)}
    model = onnx.load(path := write_graph(tmp_path, f"{text} y = Identity(x_7)", feeds, **weights))
    for value, axes in zip(model.graph.input, ((0, 1), (0, 3)), strict=True):
        for axis, name in zip(axes, ("batch", "sequence"), strict=True):
            value.type.tensor_type.shape.dim[axis].dim_param = name
    onnx.save(model, path)
    conversion = converter.convert(path, tmp_path / "out", emit="onnx", enable="layers", inputs=feeds)
    assert (conversion.fusion_counts["multi_head_attention"], conversion.check.verdict.name) == (7, "PASSED")


def test_a_float64_squeeze_and_excite_is_written_in_ops_that_onnxruntime_has(tmp_path):
    case = NearMiss(0)
    case.speller, case.dtype, case.enable = Speller(0), np.float64, ["squeeze_excite"]
    s = case.speller
    s.is_half = False
    x = s.input(2, 8, 3, 3)
    hidden = s.op("Relu", s.op("MatMul", s.op("ReduceMean<keepdims=0>", x, ints(2, 3)), s.weight(8, 3)))
    gate = s.op("Sigmoid", s.op("Unsqueeze", s.op("MatMul", hidden, s.weight(3, 8)), ints(2, 3)))
    case.result, case.opset = s.op("Mul", x, gate), 21
    assert trial(case, tmp_path, "onnx").verdict == "right"
    assert [node.op_type for node in onnx.load(tmp_path / "onnx/model.onnx").graph.node] == ["squeeze_excite"]
