"""The GPU's attention, with JAX's plain implementation on the CPU in the place of cuDNN's."""

import ml_dtypes
import numpy as np
import pytest

from converter import fused
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Model
from converter.lowering import lower
from converter.runtime import CompileOptions, Executor, Program, register_target
from converter.runtime.native import cudnn
from converter.runtime.native.calls import KernelWarning
from converter.runtime.targets.xla_cuda import XlaCuda


def target(implementation):
    @register_target("rehearsed-cuda")
    class Rehearsed(XlaCuda):
        platform = "cpu"

        def __init__(self, options):
            super().__init__(options)
            self._attention = cudnn.FusedAttention(self._for_probe, implementation)

    return Rehearsed


def program_and_feeds(extra, **attributes):
    random = np.random.default_rng(0)
    feeds = {name: random.normal(size=(2, heads, 12, 8)).astype(HALF) for name, heads in HEADS.items()} | extra
    with GraphBuilder() as builder:
        operands = {name: builder.input(name, x.dtype, x.shape) for name, x in feeds.items()}
        graph = builder.finish([fused.attention(**operands, scale=0.25, **attributes)])
    return Program(lower(Model(graph, ["y"])).builder), feeds


HALF = ml_dtypes.bfloat16
HEADS = {"query": 4, "key": 2, "value": 2}
SEEN = np.arange(12) < np.array([7, 0]).reshape(2, 1, 1, 1)


@pytest.mark.parametrize(
    ("extra", "attributes"),
    [
        ({}, {"causal": True}),
        ({"mask": SEEN}, {"zero_masked_rows": True}),
        ({"mask": SEEN}, {"zero_masked_rows": True, "keep_nan": True}),
        ({"bias": np.where(SEEN, 0, np.finfo("f").min).astype("f")}, {}),
    ],
)
def test_it_gives_the_values_of_the_decomposition(extra, attributes, tmp_path):
    program, feeds = program_and_feeds(extra, **attributes)
    compiled = program.compile(CompileOptions("rehearsed-cuda", plugins=[target("xla")], cache=tmp_path))
    got, wanted = (Executor(each).run(feeds)["y"].astype("f") for each in (compiled, program.compile(kernels=False)))
    assert compiled.native_kernels == ["hlir.attention"]
    np.testing.assert_allclose(got, wanted, atol=4 * float(ml_dtypes.finfo(HALF).eps))


def test_without_cudnn_the_decomposition_runs_with_a_note():
    program, feeds = program_and_feeds({})
    with pytest.warns(KernelWarning, match="cudnn is not used for hlir.attention"):
        compiled = program.compile(CompileOptions("rehearsed-cuda", plugins=[target("cudnn")]))
    got, wanted = (Executor(each).run(feeds)["y"].astype("f") for each in (compiled, program.compile(kernels=False)))
    assert compiled.native_kernels == []
    np.testing.assert_allclose(got, wanted, atol=2e-2)
