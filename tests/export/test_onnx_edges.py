"""Each exported form gives what its source gives at the edges too, in float32 and in float16."""

import itertools
import math
from functools import partial

import numpy as np
import pytest

import converter
from converter import fused
from converter.export.onnx.forms import attention, contrib, norms
from converter.export.onnx.opset import _ONLY_AS_FUNCTIONS
from converter.fusion.log import RefusedError
from converter.fusion.probe import Prober
from converter.graph.builder import GraphBuilder
from converter.graph.evaluate import Evaluator, open_session
from converter.graph.ir import Model
from converter.pipeline import Writer
from converter.scope import PassSet
from tests.support import run_onnx, save_model

X = {"x": (2, 3, 40)}
HEADS = dict.fromkeys(attention.HEADS, (2, 2, 5, 8))
ROWS = (2, 1, 5, 5)
PLAIN = {"scale": 0.25, "causal": False, "softcap": 0.0, "mask_value": -math.inf}
PLAIN |= {"zero_masked_rows": False, "bias_after_mask": False}
CHANNELS = {"groups": 3, "channel_axis": 1, "epsilon": 1e-12}
WEIGHTS = {"scale": np.float32([1.1, 0.9, 2]), "bias": np.float32([0.3, 0.7, -1])}


def traced(function, shapes, attrs, dtype=np.float32):
    with GraphBuilder() as builder:
        inputs = {name: builder.input(name, bool if name == "mask" else dtype, s) for name, s in shapes.items()}
        weights = {name: builder.literal(w.astype(dtype)) for name, w in attrs.items() if isinstance(w, np.ndarray)}
        return builder.finish([function(**inputs, **attrs | weights)])


def edges(graph):
    """Ordinary inputs, of which one at a time is flat, large, or has one strange element or row."""
    random = np.random.default_rng(0)
    plain = {x.name: (random.normal(size=x.shape) + 0.5).astype("f") for x in graph.inputs}
    plain = {x.name: plain[x.name] > 0 if x.name == "mask" else plain[x.name].astype(x.dtype) for x in graph.inputs}
    for name in sorted(plain.keys() - {"mask"}):
        yield plain | {name: np.full_like(plain[name], 255)}
        yield plain | {name: plain[name] * 64}
        for number, place in itertools.product((np.nan, np.inf, -np.inf), (np.s_[..., -1, 2], np.s_[..., -1, :])):
            changed = plain[name].copy()
            changed[1][place] = number
            yield plain | {name: changed}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("definition", "shapes", "attrs", "fast_op"),
    [
        (fused.layer_norm, X, {"axes": (2,), "epsilon": 1e-12}, "LayerNormalization"),
        (fused.rms_norm, X, {"axes": (1,), "epsilon": 1e-12}, "RMSNormalization"),
        (fused.group_norm, X, CHANNELS | WEIGHTS, "InstanceNormalization"),
        (fused.group_norm, X, CHANNELS | WEIGHTS | {"groups": 1}, "InstanceNormalization"),
        (fused.l2_norm, X, {"axes": (2,), "epsilon": 0.0, "guard": "zero"}, "LpNormalization"),
        (fused.softmax, X, {"axes": (2,)}, "Softmax"),
        (fused.log_softmax, X, {"axes": (2,)}, "LogSoftmax"),
        (fused.gelu, X, {"approximate": "none"}, "Gelu"),
        (fused.gelu, X, {"approximate": "tanh"}, "Gelu"),
        (fused.mish, X, {}, "Exp"),
        (fused.hard_swish, X, {}, "HardSwish"),
        (fused.attention, HEADS, PLAIN, "Attention"),
        (fused.attention, HEADS, PLAIN | {"causal": True}, "Attention"),
        (fused.attention, HEADS, PLAIN | {"zero_masked_rows": True}, "Attention"),
        (fused.attention, HEADS | {"bias": ROWS}, PLAIN, "Attention"),
        (fused.attention, HEADS | {"bias": ROWS}, PLAIN | {"zero_masked_rows": True}, "Attention"),
        (fused.attention, HEADS | {"bias": ROWS}, PLAIN | {"zero_masked_rows": True, "keep_nan": True}, "Attention"),
        (fused.attention, HEADS | {"mask": ROWS}, PLAIN, "Attention"),
        (fused.attention, HEADS | {"mask": ROWS}, PLAIN | {"zero_masked_rows": True}, "Attention"),
        (fused.attention, HEADS | {"bias": ROWS, "mask": ROWS}, PLAIN | {"mask_value": -1e30}, "Attention"),
        (fused.attention, dict.fromkeys(HEADS, (2, 1, 384, 8)), PLAIN | {"causal": True}, "GroupQueryAttention"),
        (fused.attention, dict.fromkeys(HEADS, (2, 1, 1024, 4)), PLAIN, "MultiHeadAttention"),
    ],
)
def test_a_written_form_computes_its_definition(tmp_path, definition, shapes, attrs, fast_op, dtype):
    graph = traced(definition, shapes, attrs, dtype)
    Writer("onnx", PassSet(), {"contrib_ops": True}).write(Model(graph, ["y"]), tmp_path)
    assert fast_op.encode() in (tmp_path / "model.onnx").read_bytes()
    written, defined = open_session(tmp_path / "model.onnx"), Evaluator(graph)
    for feeds in edges(graph):
        (expected,), (found,) = defined([*feeds.values()]), written.run(None, feeds)
        size = np.max(np.abs(expected), where=np.isfinite(expected), initial=1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=size * (2e-3 if dtype == np.float16 else 1e-4))


@pytest.mark.parametrize("axes", [(2,), (1, 2)])
def test_a_float64_log_softmax_passes_a_nan_on_to_its_row(tmp_path, axes):
    graph = traced(fused.log_softmax, {"x": (2, 1, 3)}, {"axes": axes}, np.float64)
    Writer("onnx", PassSet()).write(Model(graph, ["y"]), tmp_path)
    y = run_onnx(tmp_path / "model.onnx", {"x": np.log([[[1, np.nan, 2]], [[1, 2, 5]]])})["y"]
    np.testing.assert_allclose(np.exp(y), [[[np.nan] * 3], [[1 / 8, 2 / 8, 5 / 8]]], 1e-14)


BARE_ATTENTION = partial(attention._attention, merged=False, guarded=True)


@pytest.mark.parametrize(
    ("definition", "form", "shapes", "attrs", "edge"),
    [
        (
            fused.group_norm,
            norms._instance_norm,
            X | dict.fromkeys(WEIGHTS, (3,)),
            CHANNELS | {"epsilon": 1e-5},
            "flat",
        ),
        (fused.attention, BARE_ATTENTION, HEADS | {"mask": ROWS}, PLAIN, "with (a NaN|infinities)"),
        (fused.attention, BARE_ATTENTION, HEADS, PLAIN | {"causal": True}, "with (a NaN|infinities)"),
        (fused.attention, contrib._group_query_attention, HEADS, PLAIN | {"causal": True}, "with (a NaN|infinities)"),
    ],
)
def test_the_probe_refuses_an_op_that_differs_only_at_an_edge(definition, form, shapes, attrs, edge):
    pair = traced(definition, shapes, attrs), traced(form, shapes, attrs)
    Prober(native=True).confirm(*pair)
    with pytest.raises(RefusedError, match=edge):
        Prober(native=True, edges=True).confirm(*pair)


@pytest.mark.parametrize("op", ["Attention<is_causal=1>(x, x, x)", "Attention(x, x, x, keep)"])
def test_the_attention_of_a_source_stays_that_op(tmp_path, op):
    text = f"g (float[1, 2, 4, 8] x, bool[4, 4] keep) => (float[1, 2, 4, 8] y) {{ y = {op} }}"
    done = converter.convert(save_model(tmp_path, text, 23), tmp_path / "out", emit="onnx", check=False)
    assert done.onnx_ops == {"attention": {"Attention": 1}}


@pytest.mark.parametrize(("dtype", "ops"), _ONLY_AS_FUNCTIONS.items())
def test_ops_that_onnxruntime_runs_in_a_type_only_in_opset_18(tmp_path, dtype, ops):
    kind = f"{dtype.replace('float64', 'double')}[6]"
    nodes = " ".join(f"y{op} = {op}(x{', x' * (op == 'PRelu')})" for op in ops)
    source = save_model(tmp_path, f"g ({kind} x) => ({', '.join(f'{kind} y{op}' for op in ops)}) {{ {nodes} }}")
    feeds = {"x": np.array([-30, -2, -1, 0, 2, 30], dtype)}
    written = converter.convert(source, tmp_path / "out", emit="onnx", check=False).output / "model.onnx"
    expected, found = run_onnx(source, feeds), run_onnx(written, feeds)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-7, atol=1e-14, err_msg=name)
