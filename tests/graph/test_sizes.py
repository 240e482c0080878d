"""Sizes that are read off the values in reach."""

import numpy as np

from converter import dims
from converter.graph.builder import GraphBuilder
from converter.graph.evaluate import evaluate


def test_a_sum_of_dimensions_whose_own_symbols_are_out_of_reach():
    longer, shorter = dims.maximum(dims.symbol("a"), dims.symbol("b")), dims.maximum(dims.symbol("a"), 2)
    with GraphBuilder() as builder:
        builder.input("x", np.float32, (longer, shorter))
        graph = builder.finish([builder.sizes([2 * longer - shorter])])
    x = np.zeros((7, 3), np.float32)
    assert evaluate(graph, [x])[0].tolist() == [11]
    assert dims.composed(2 * longer - shorter, {longer: 7, shorter: 3}) == 11
