"""The rounding that a value meets on its way through the graph, which gives the check its default tolerance.

Each op that computes has an allowance that depends on the narrowest type that it touches. Independent rounding errors
add in quadrature, so the tolerance of a value is the root of the summed squares along its worst path. Those of
quantisers are not independent, because one flipped tie flips many in the next quantiser, so they simply add.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from converter.agreement import tolerances
from converter.graph.ir import Graph, Node, Value
from converter.graph.schemas import is_float

MOVING_OPS = frozenset(
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Concat Gather "
    "GatherElements GatherND Pad Trilu Where DepthToSpace SpaceToDepth Compress".split()
)
_STEP_FUNCTIONS = frozenset({"Floor", "Ceil", "Round", "Sign", "Mod", "Hardmax", "ThresholdedRelu", "Shrink"})
_SATURATING = frozenset("Sigmoid Tanh Erf Gelu Swish Mish Elu Selu Celu Softplus LSTM GRU RNN".split())


@dataclass(frozen=True)
class Rounding:
    """What a value has been through."""

    variance: float = 0.0
    largest_allowance: float = 0.0
    narrowest_type: str = ""
    jumps: bool = False
    """Whether a tiny change of a float on the way can change it by much: a comparison, a rounding, a quantiser."""
    quantisation: float = 0.0
    saturates: bool = False
    """Whether it went through a function whose tail the reference computes only roughly."""

    @property
    def tolerance(self) -> float:
        return min(math.sqrt(self.variance) + self.quantisation, tolerances.LOOSEST)

    @property
    def is_exact_but_for_ties(self) -> bool:
        """Whether it met one quantiser, and floats that are too wide to make more than a few ties."""
        return 0 < self.quantisation == self.largest_allowance and math.sqrt(self.variance) < tolerances.CLOSE / 10

    @property
    def noise_floor(self) -> float:
        """Floats stay far below their tolerance. One tie in a quantiser can take an error from nothing to all of it."""
        return self.tolerance if self.quantisation else self.tolerance / 20


def roundings(graph: Graph) -> dict[Value, Rounding]:
    """The rounding of every output of the graph and of its nodes, counted from the graph's inputs."""
    found: dict[Value, Rounding] = {}
    for node in graph.nodes:
        if node.is_sizes:
            found[node.output] = Rounding()
            continue
        before = _worst(found.get(value) or _given(value) for value in node.operands)
        found.update(dict.fromkeys(node.outputs, _chain(before, _own(node))))
        if node.op_type == "DynamicQuantizeLinear" and len(node.outputs) > 1:
            # Its scale is not rounded to a step.
            found[node.outputs[1]] = _chain(before, _given(node.outputs[1]))
    return found | {value: _given(value) for value in graph.outputs if value not in found}


def is_quantiser(node: Node) -> bool:
    return node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") or node.op_type.startswith("QLinear")


def _given(value: Value) -> Rounding:
    """A constant may have been folded, and a float input may be rounded to zero where it is subnormal."""
    return _of_type(value.dtype) if is_float(value.dtype) else Rounding()


def _own(node: Node) -> Rounding:
    inner = [node.body] if node.body is not None else node.subgraphs
    if inner:
        return _worst(_worst(map(roundings(graph).__getitem__, graph.outputs)) for graph in inner)
    if is_quantiser(node) and (dtype := node.output.dtype) is not None and not is_float(dtype):
        allowance = tolerances.of_quantiser(dtype)
        return Rounding(0, allowance, dtype.name, jumps=True, quantisation=allowance)
    floats = [value.dtype for value in (*node.operands, *node.outputs) if is_float(value.dtype)]
    if node.op_type == "DequantizeLinear":
        # Reading a narrow number rounds nothing: only the product with the scale does.
        floats = floats[-1:]
    if not floats or node.op_type in MOVING_OPS:
        return Rounding()
    own = _worst(map(_of_type, floats))
    jumps = node.op_type in _STEP_FUNCTIONS or not all(is_float(value.dtype) for value in node.outputs)
    return replace(own, jumps=jumps, saturates=node.op_type in _SATURATING)


@cache
def _of_type(dtype: np.dtype) -> Rounding:
    allowance = tolerances.of_op(dtype)
    return Rounding(allowance**2, allowance, dtype.name)


def _worst(paths: Iterable[Rounding]) -> Rounding:
    known = [Rounding(), *paths]
    narrowest = max(known, key=lambda path: path.largest_allowance)
    variance, quantisation = max(path.variance for path in known), max(path.quantisation for path in known)
    jumps, saturates = any(path.jumps for path in known), any(path.saturates for path in known)
    return replace(narrowest, variance=variance, quantisation=quantisation, jumps=jumps, saturates=saturates)


def _chain(first: Rounding, second: Rounding) -> Rounding:
    variance, quantisation = first.variance + second.variance, first.quantisation + second.quantisation
    return replace(_worst((first, second)), variance=variance, quantisation=quantisation)
