"""The places where a graph's behaviour changes abruptly. A probe says nothing about a side that it never reached."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from converter.fusion.probe.axes import is_layer
from converter.graph import Node, Value, is_float
from converter.graph.ir import Graph

_COMPARISONS = ("Min", "Max", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "Mod")
_TESTS = ("IsNaN", "IsInf", "If", "a cast to bool")
_MOST_EXPERTS = 1024
_TURNS = 4
"""One token may leave all of an expert's units at 0, or give it next to no weight."""
_KINKS = ("Relu", "LeakyRelu", "PRelu", "Abs", "Sign", "Elu", "Selu", "Celu")


@dataclass
class Threshold:
    op_type: str
    operands: list[Value]
    """The two values that are compared, or one that is compared with `bound`."""
    bound: float | None
    below: bool = False
    above: bool = False
    unchosen: Counter[int] = field(default_factory=Counter)
    """For a router's TopK: how many more tokens each expert must get before its result counts as compared."""

    def observe(self, arrays: list[np.ndarray], *, is_ordinary: bool) -> None:
        if self.op_type == "TopK":
            # On zeros, any expert gives the right result.
            self.unchosen -= Counter(arrays[0].ravel() if is_ordinary else ())
            self.below = self.above = not self.unchosen
            return
        left, right = arrays if self.bound is None else (arrays[0], self.bound)
        if self.op_type == "Equal":
            self.below = self.above = self.above or bool(np.any(left == right))
        else:
            self.below |= bool(np.any(left <= right))
            self.above |= bool(np.any(left >= right))

    @property
    def guards_softmax(self) -> bool:
        test = self.operands[0].producer
        weights = test.operands[0].producer if test and self.op_type == "IsNaN" else None
        return weights is not None and weights.op_type == "Softmax"

    def is_like(self, other: "Threshold") -> bool:
        if self.op_type == "TopK":
            return False
        if self.bound is None or other.bound is None or self.op_type in _TESTS:
            return (self.op_type, self.bound) == (other.op_type, other.bound)
        sides = {self.op_type, other.op_type}
        return math.isclose(self.bound, other.bound, rel_tol=1e-3) and sides != {"Min", "Max"}

    def __str__(self) -> str:
        shown = self.bound is not None and self.op_type not in _TESTS
        return f"{self.op_type} at {self.bound:g}" if shown else self.op_type


def thresholds(graph: Graph) -> list[Threshold]:
    """Those of a flattened graph."""
    found = [threshold for node in graph.nodes for threshold in _of(node) if not _is_out_of_reach(threshold)]
    for node in graph.nodes if is_layer([graph]) else ():
        count = node.operands[0].known_shape[node.attrs["axis"]] if node.op_type == "TopK" else None
        if isinstance(count, int) and count <= _MOST_EXPERTS:
            found.append(Threshold("TopK", [node.outputs[1]], None, unchosen=Counter([*range(count)] * _TURNS)))
    return found


def _of(node: Node) -> list[Threshold]:
    x = node.operands[0] if node.operands else node.output
    match node.op_type:
        case op_type if op_type in _COMPARISONS or (op_type == "Div" and not is_float(x.dtype)):
            return [_between(op_type, x, other) for other in node.operands[1:]]
        case "Cast" if node.output.dtype == bool and x.dtype != bool:
            return [Threshold("a cast to bool", [node.output], 0.5)]
        case "Clip":
            return [_between(side, x, bound) for side, port in (("Max", 1), ("Min", 2)) if (bound := node.input(port))]
        case op_type if op_type in _KINKS:
            return [Threshold(op_type, [x], 0)]
        case "ThresholdedRelu":
            return [Threshold(node.op_type, [x], node.attrs["alpha"])]
        case "If":
            return [Threshold(node.op_type, [x], 0.5)]
        case "IsNaN" | "IsInf":
            return [Threshold(node.op_type, [node.output], 0.5)]
    return []


def _between(op_type: str, left: Value, right: Value) -> Threshold:
    for value, other in ((left, right), (right, left)):
        if other.scalar is not None:
            return Threshold(op_type, [value], float(other.scalar))
    return Threshold(op_type, [left, right], None)


def _is_out_of_reach(threshold: Threshold) -> bool:
    """A clamp at infinity, or at the end of float32's range, leaves finite numbers alone."""
    limit, bound = float(np.finfo(np.float32).max), threshold.bound or 0
    return (threshold.op_type == "Min" and bound >= limit) or (threshold.op_type == "Max" and bound <= -limit)
