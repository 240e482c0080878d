"""The plain numbers that values and nodes stand for."""

import numpy as np

from converter.graph import Node, Value
from converter.match.walks import RESHAPES, made_by
from converter.scope import ScopeGraph


def uniform(value: Value, graph: ScopeGraph, most_read: int = 1 << 16) -> float | None:
    """The number that fills a tensor, if one does. A constant of more elements than `most_read` is not read."""
    if node := made_by(value, ("ConstantOfShape",), graph):
        return float(np.ravel(node.attrs.get("value", 0))[0])
    if node := made_by(value, RESHAPES | {"Expand"}, graph):
        return uniform(node.operands[0], graph, most_read)
    if value.data is None or not 0 < value.data.size <= most_read:
        return None
    elements = value.data.array()
    return float(elements.item(0)) if (elements == elements.item(0)).all() else None


def number_factor(node: Node) -> tuple[Value, float] | None:
    """The tensor and the number whose product a node is, if it is that."""
    left, right = node.operands[0].scalar, node.operands[-1].scalar
    if node.op_type == "Neg" or (node.op_type == "Sub" and left == 0):
        tensor, number = node.operands[-1], -1.0
    elif node.op_type in ("Mul", "Div") and right:
        tensor, number = node.operands[0], right if node.op_type == "Mul" else 1 / right
    elif node.op_type == "Mul" and left:
        tensor, number = node.operands[1], left
    else:
        return None
    return (tensor, float(number)) if tensor.shape == node.output.shape else None
