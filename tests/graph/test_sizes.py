"""Sizes that are read off the values in reach."""

import numpy as np

from converter import dims
from converter.graph import op
from converter.graph.builder import GraphBuilder
from converter.graph.evaluate import evaluate
from converter.graph.ir import Model, Node, Value
from converter.lowering import lower
from converter.runtime import Executor, Program


def test_a_sum_of_dimensions_whose_own_symbols_are_out_of_reach():
    """Inside the composite, no value has the size a or b."""
    a, b = dims.symbol("a"), dims.symbol("b")
    longer, shorter = dims.maximum(a, b), dims.maximum(a, 2)
    with GraphBuilder() as inner:
        inner.input("spread", np.float32, (longer, shorter))
        body = inner.finish([inner.sizes([2 * longer - shorter])])
    with GraphBuilder() as builder:
        builder.input("x", np.float32, (a, b))
        spread = op.Expand(np.float32(1), builder.sizes([longer, shorter]))
        y = Value("y", np.dtype(np.int64), (1,))
        builder.append(Node("difference", [spread], [y], {"operands": ("spread",)}, "hlir", body=body))
        graph = builder.finish([y])
    x = np.zeros((3, 7), np.float32)
    assert evaluate(body, [np.zeros((7, 3), np.float32)])[0].tolist() == [11]
    assert Executor(Program(lower(Model(graph, ["y"])).builder).compile()).run([x])["y"].tolist() == [11]
