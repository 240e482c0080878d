"""The rotary kernel against the op's definition, which onnxruntime evaluates."""

import numpy as np
import pytest

from converter import fused
from converter import kernel as k
from converter.graph.builder import GraphBuilder
from converter.graph.evaluate import evaluate
from converter.kernel.library.rotary import rotary_embedding


@pytest.mark.parametrize(("width", "table"), [(64, (1, 1, 100, 64)), (42, (100, 21)), (42, (2, 1, 100, 42))])
def test_whole_and_partial_rotation(width, table):
    random = np.random.default_rng(0)
    shapes = {"x": (2, 3, 100, 64), "cos": table, "sin": table}
    given = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    attributes = {"interleaved": False, "width": width}
    with GraphBuilder() as builder:
        inputs = {name: builder.input(name, x.dtype, x.shape) for name, x in given.items()}
        graph = builder.finish([fused.rotary_embedding(**inputs, **attributes)])

    types, found = [k.memref(k.f32, shape) for shape in shapes.values()], np.zeros_like(given["x"])
    rotary_embedding.build(types[:1], types, list(given), attributes)(*given.values(), found)
    np.testing.assert_allclose(found, evaluate(graph, list(given.values()))[0], 0, 1e-6)
