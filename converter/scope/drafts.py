"""Drafts: tensors that a pass computes from values of the graph, and that exist only once a result is confirmed.

While a pass runs, `op.X(...)` and the operators of Value make drafts. They have a type and a shape like any value, so
a feature can bind "this weight plus 1" or "that tensor, transposed" as an operand.
"""

from typing import Any

import numpy as np

from converter import dims
from converter.graph.builder import GraphBuilder, active_builder
from converter.graph.ir import Graph, Node, Value


class Drafts(GraphBuilder):
    """Nothing is folded, since the probe wants to put random numbers in the place of each weight."""

    def __init__(self) -> None:
        super().__init__(simplify=False)
        self.order: dict[Node, int] = {}
        self.literals: set[Value] = set()

    def append(self, node: Node) -> Node:
        self.order[node] = len(self.order)
        for value in node.outputs:
            value.producer = node
        return node

    def literal(self, given: Any, dtype: np.dtype | None = None) -> Value:
        self.literals.add(value := super().literal(given, dtype))
        return value

    def sizes(self, elements: Any, dtype: Any = np.int64) -> Value:
        """Which value a symbolic size is read from is decided when the draft is added to a graph."""
        array = np.array(elements, dtype=object)
        if dims.is_static(array.ravel()):
            return self.literal(array.astype(dtype))
        return Value(dtype=np.dtype(dtype), shape=array.shape, sizes=array)


def drafted(*results: Value) -> Graph:
    """The drafted nodes that these values need. Its inputs are the values of the model that they read."""
    drafts = active_builder.get()
    assert isinstance(drafts, Drafts)
    seen: dict[Value, None] = {}
    pending = list(reversed(results))
    while pending:
        if (value := pending.pop()) not in seen:
            seen[value] = None
            if value.producer and value.producer in drafts.order:
                pending += value.producer.operands[::-1]
    nodes = {value.producer for value in seen if value.producer and value.producer in drafts.order}
    inputs = [v for v in seen if v.producer not in nodes and v not in drafts.literals and v.sizes is None]
    return Graph(inputs, sorted(nodes, key=drafts.order.__getitem__), list(results))


def sources(*values: Value) -> list[Value]:
    """The values of the model that these are made of: each itself, unless it is a draft."""
    return drafted(*values).inputs
