"""Reads a node or two as one of the activations that a layer's op can name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from converter.graph import Node, Value, op
from converter.match.curve.feature import Computes
from converter.match.walks import downstream, is_one_of, only_reader
from converter.scope import Bound, Declined, ScopeGraph

_COMPOSITES = ("gelu", "silu", "mish", "hard_swish")
_WHOLE = {"Sigmoid": "sigmoid", "Tanh": "tanh", "LeakyRelu": "leaky_relu", "Elu": "elu", "HardSigmoid": "hard_sigmoid"}
_RECTIFIERS = ("Relu", "Clip", "Max")

ACTIVATIONS = (*_COMPOSITES, *_WHOLE, *_RECTIFIERS)
"""The op types with which one begins."""


def _hard_sigmoid(x: Value, *, alpha: float) -> Value:
    return op.Clip(x * alpha + 0.5, 0, 1)


def _shifted_ramp(x: Value, *, width: float) -> Value:
    """The same curve, but its constants round in another way, which shows where it leaves 0."""
    return op.Clip(x + width / 2, 0, width) / width


_SPELLED_OUT = [Computes(curve, around=_RECTIFIERS) for curve in (_hard_sigmoid, _shifted_ramp)]


class Activation(NamedTuple):
    x: Value
    output: Value
    name: str
    alpha: float = 0.0

    @classmethod
    def at(cls, node: Node, graph: ScopeGraph) -> Activation:
        """The one that begins with this node. Raises Declined if none does."""
        x = next((value for value in node.operands if value.scalar is None), node.operands[0])
        if node.op_type in _COMPOSITES and node.definition is not None:
            approximate = node.attrs.get("approximate", "none")
            return cls(x, node.output, node.op_type if approximate == "none" else f"gelu_{approximate}")
        if is_one_of(node, _WHOLE) and node.attrs.get("beta", 0.5) == 0.5:
            return cls(x, node.output, _WHOLE[node.op_type], node.attrs.get("alpha", 0.0))
        limits = [value and value.scalar for value in node.inputs if value is not x]
        if not is_one_of(node, _RECTIFIERS) or node.output.shape != x.shape or limits not in ([], [0], [0, 6]):
            raise Declined("an activation that the op can name", node.op_type, quiet=True)
        if node.op_type != "Relu" and limits != [0]:
            if node.op_type != "Clip" or not limits:
                raise Declined("an activation that the op can name", node.op_type, quiet=True)
            return cls(x, node.output, "relu6")
        if (then := only_reader(node.output, ("Mul", "Pow", "Min"), graph)) and then.output.shape == x.shape:
            others = [value.scalar for value in then.operands if value is not node.output]
            if (then.op_type, others) in (("Mul", []), ("Pow", [2])) and then.operands[0] is node.output:
                return cls(x, then.output, "squared_relu")
            if (then.op_type, others) == ("Min", [6]):
                return cls(x, then.output, "relu6")
        return cls(x, node.output, "relu")

    @classmethod
    def of(cls, value: Value, graph: ScopeGraph) -> Activation:
        """The one that is applied to a value, which may also be a hard sigmoid in any spelling."""
        for made in downstream(value, ("Add", "Mul", "Div", *_RECTIFIERS), graph, 4):
            if made is not value and (node := graph.producer(made)) and node.op_type in _RECTIFIERS:
                if node.operands[0] is value:
                    break
                for curve in _curves(node, graph):
                    if curve["x"] is value and not curve.steps:
                        return cls(value, curve.output, "hard_sigmoid", curve.get("alpha") or 1 / curve["width"])
        readers = graph.readers(value)
        if len(readers) != 1:
            raise Declined("an activation as the only reader", f"{len(readers)} readers", quiet=True)
        return cls.at(readers[0], graph)


def _curves(node: Node, graph: ScopeGraph) -> Iterator[Bound]:
    for feature in _SPELLED_OUT:
        with suppress(Declined):
            yield from feature.bind(Bound(node), graph)
