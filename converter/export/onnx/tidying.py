"""Removes what is left over once each composite has adapted its operands and its result on its own."""

from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np

from converter.graph import Node, Value
from converter.graph.data import ArrayData


class Adapters:
    """All layers adapt the same mask and the same tables, which needs doing only once in a graph."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Value] = {}

    def without_repeats(self, nodes: list[Node], operands: Collection[Value]) -> list[Node]:
        """The last node stays. The nodes are changed in place, and the constants among `operands` are not read."""
        kept: list[Node] = []
        same: dict[Value, Value] = {}
        for node in nodes:
            for value in node.operands:
                if isinstance(value.data, ArrayData) and value not in operands:
                    contents = value.dtype, value.shape, value.data.array().tobytes()
                    same[value] = self._known.setdefault(contents, value)
            node.inputs = [value and same.get(value, value) for value in node.inputs]
            read = [node.output.type_text, *(node.output.elements or ())] if node.is_sizes else node.inputs
            key = node.op_type, repr(node.attrs), *read
            if node is not nodes[-1] and self._known.setdefault(key, node.output) is not node.output:
                same[node.output] = self._known[key]
                _move_to_operand(self._known[key])
            else:
                kept.append(node)
        return kept


def _move_to_operand(shared: Value) -> None:
    """What serves several layers belongs to none of them, but to the scope that made its operand."""
    if (node := shared.producer) and not node.is_sizes:
        makers = (value.producer for value in node.operands if value.producer and not value.producer.is_sizes)
        node.scope = next((maker.scope for maker in makers), ())


def without_round_trips(nodes: list[Node]) -> list[Node]:
    """Nodes read past two transposes, or two reshapes, that undo each other. Those stay, in case others need them."""
    result: list[Node] = []
    made_by: dict[Value, Node] = {}
    same: dict[Value, Value] = {}
    for node in nodes:
        if not same.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=[value and same.get(value, value) for value in node.inputs])
        if node.op_type in ("Transpose", "Reshape") and not node.domain:
            earlier = made_by.get(node.operands[0])
            if earlier and _undoes(node, earlier):
                same[node.output] = earlier.operands[0]
            made_by[node.output] = node
        result.append(node)
    return result


def _undoes(node: Node, earlier: Node) -> bool:
    if node.op_type != earlier.op_type:
        return False
    if node.op_type == "Reshape":
        return node.output.shape is not None and node.output.shape == earlier.operands[0].shape
    return "perm" in node.attrs and np.argsort(node.attrs["perm"]).tolist() == list(earlier.attrs.get("perm", ()))
