"""GELU, exact or approximated."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from converter import fused
from converter.graph import Node
from converter.scope import ScopeGraph, register_scope_fusion_pass
from fusion_patterns._curves import Curve, activations, erf, sigmoid, whole
from fusion_patterns._rewrite import FromAnchors, Rewrite, RewritePass

_SIGMOID_SLOPE = 1.702
_EXACT: dict[str, Curve] = {"none": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2}
_APPROXIMATE: dict[str, Curve] = {
    "tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "sigmoid": lambda x: x * sigmoid(_SIGMOID_SLOPE * x),
}


def find(anchor: Node, graph: ScopeGraph) -> Iterator[Rewrite]:
    if anchor.op_type == "Gelu":
        yield whole(partial(fused.gelu, approximate=anchor.attrs["approximate"]), anchor, graph)
    elif anchor.op_type != "Swish":
        yield from activations(fused.gelu, _EXACT if anchor.op_type == "Erf" else _APPROXIMATE, anchor, graph)
    elif math.isclose(anchor.attrs["alpha"], _SIGMOID_SLOPE, rel_tol=1e-6):
        yield whole(partial(fused.gelu, approximate="sigmoid"), anchor, graph)


@register_scope_fusion_pass()
class Gelu(RewritePass):
    """x * (1 + erf(x / sqrt(2))) / 2, or its approximation by tanh or sigmoid  ->  hlir.gelu(x)"""

    after = ("silu", "mish")
    recovery = FromAnchors("gelu", ("Erf", "Tanh", "Sigmoid", "Exp", "Gelu", "Swish"), find)
