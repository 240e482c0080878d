"""Conditions that a model's inputs must meet, where the graph keeps only one of several courses."""

from collections.abc import Sequence

from converter.graph.builder import active_builder
from converter.graph.ir import REQUIRE, Graph, Node, Value


def require(condition: Value, values: Sequence[Value], reason: str) -> list[Value]:
    """The same tensors, which cannot be computed unless the condition holds. `reason` is for the user."""
    builder = active_builder.get()
    results = [Value(dtype=value.dtype, shape=value.shape) for value in values]
    return builder.append(Node(REQUIRE, [condition, *values], results, {"reason": reason})).outputs


def restrictions(graph: Graph) -> list[str]:
    """The reason of each requirement in a graph."""
    return list(dict.fromkeys(node.attrs["reason"] for node in graph.walk() if node.op_type == REQUIRE))
