"""The GPU's attention: on cuDNN where there is one, else with JAX's plain implementation on the CPU in its place."""

import jax
import ml_dtypes
import numpy as np
import pytest

from converter import fused
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Model
from converter.lowering import lower
from converter.runtime import CompileOptions, Executor, Program, register_target
from converter.runtime.native import cudnn, guarded_attention
from converter.runtime.native.calls import KernelWarning
from converter.runtime.targets.xla_cuda import XlaCuda

HAS_GPU = jax.default_backend() == "gpu"
HALF = ml_dtypes.bfloat16
HEADS = {"query": 4, "key": 2, "value": 2}
SEEN = np.arange(12) < np.array([7, 0]).reshape(2, 1, 1, 1)
EARLIER = np.tri(12, dtype=bool)


def rehearsed(implementation, **options):
    @register_target("rehearsed-cuda")
    class Rehearsed(XlaCuda):
        platform = "cpu"

        def __init__(self, options):
            super().__init__(options)
            self._attention = cudnn.FusedAttention(self._for_probe, implementation)

    return CompileOptions("rehearsed-cuda", plugins=[Rehearsed], **options)


def feeds_with(extra, dtype=HALF):
    random = np.random.default_rng(0)
    return {name: random.normal(size=(2, heads, 12, 8)).astype(dtype) for name, heads in HEADS.items()} | extra


def program_of(feeds, **attributes):
    with GraphBuilder() as builder:
        operands = {name: builder.input(name, x.dtype, x.shape) for name, x in feeds.items()}
        graph = builder.finish([fused.attention(**operands, scale=0.25, **attributes)])
    return Program(lower(Model(graph, ["y"])).builder)


def assert_alike(compiled, program, *all_feeds):
    executors = Executor(compiled), Executor(program.compile(kernels=False))
    for feeds in all_feeds:
        got, wanted = (each.run(feeds)["y"] for each in executors)
        np.testing.assert_allclose(got.astype("f"), wanted.astype("f"), atol=4 * float(ml_dtypes.finfo(got.dtype).eps))


@pytest.mark.parametrize("dtype", [HALF, np.float16] if HAS_GPU else [HALF])
@pytest.mark.parametrize(
    ("extra", "attributes"),
    [
        ({}, {"causal": True}),
        ({"mask": SEEN}, {"zero_masked_rows": True}),
        ({"mask": SEEN}, {"zero_masked_rows": True, "keep_nan": True}),
        ({"bias": np.where(SEEN, 0, np.finfo("f").min).astype("f")}, {}),
        ({"bias": np.where(EARLIER, 0, -1e4).astype("f")}, {}),
        ({"mask": EARLIER[5]}, {"mask_value": -1e4}),
    ],
)
def test_it_gives_the_values_of_the_decomposition(extra, attributes, dtype, tmp_path):
    feeds = feeds_with(extra, dtype)
    program = program_of(feeds, **attributes)
    options = CompileOptions("xla-cuda", cache=tmp_path) if HAS_GPU else rehearsed("xla", cache=tmp_path)
    last_keys = ({"key": np.where(np.arange(12)[:, None] < 11, feeds["key"], dtype(x))} for x in (6e4, np.inf, np.nan))
    assert_alike(compiled := program.compile(options), program, feeds, *(feeds | each for each in last_keys))
    assert compiled.native_kernels == ["hlir.attention"]


@pytest.mark.parametrize(
    ("changes", "form"),
    [
        ({"bias": np.where(EARLIER, 0, -np.inf)}, "causal"),
        ({"bias": np.where(EARLIER, 0.5, -np.inf)}, "bias"),
        ({"bias": np.where(EARLIER[5], 0, -1e4)}, "bias"),
        ({"bias": np.where(EARLIER, 0.1, -np.inf)}, "rows"),
        ({"bias": np.where(SEEN, 0, -1e4)}, "rows"),
        ({"bias": np.where(EARLIER, 0, -1e4), "key": np.full((2, 2, 12, 8), 1e4, HALF)}, "rows"),
        ({"bias": np.where(EARLIER, 0, -1e4), "value": np.full((2, 2, 12, 8), np.inf, HALF)}, "rows"),
    ],
)
def test_the_form_that_operands_get(monkeypatch, changes, form):
    monkeypatch.setattr(jax.lax, "switch", lambda index, forms: np.full((1, 1, 1), index))
    given = {"scale": 0.25, "causal": False, "mask_value": -np.inf, "implementation": "xla"}
    assert ["rows", "bias", "causal"][guarded_attention.attention(**feeds_with(changes), **given).item()] == form


def test_rows_are_taken_in_uneven_steps(monkeypatch):
    monkeypatch.setattr(guarded_attention, "_MOST_SCORES", 250)
    feeds = feeds_with({"bias": np.random.default_rng(0).normal(size=(4, 12, 12)).astype("f")})
    program = program_of(feeds, causal=True)
    assert_alike(compiled := program.compile(rehearsed("xla")), program, feeds)
    assert compiled.native_kernels == ["hlir.attention"]


def test_the_probe_reaches_the_causal_form(monkeypatch):
    real = jax.nn.dot_product_attention
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *x, is_causal=False, **how: real(*x, **how))
    program = program_of(feeds := feeds_with({"mask": EARLIER}))
    with pytest.warns(KernelWarning, match="on ordinary inputs it gives"):
        assert_alike(program.compile(rehearsed("xla")), program, feeds)


def test_without_cudnn_the_decomposition_runs_with_a_note():
    program = program_of(feeds := feeds_with({}))
    with pytest.warns(KernelWarning, match="cudnn is not used for hlir.attention"):
        assert_alike(compiled := program.compile(rehearsed("cudnn")), program, feeds)
    assert compiled.native_kernels == []
