"""SiLU, also called swish."""

from collections.abc import Iterator

from converter import fused
from converter.graph import Node
from converter.scope import ScopeGraph, register_scope_fusion_pass
from fusion_patterns._curves import activations, sigmoid, whole
from fusion_patterns._rewrite import FromAnchors, Rewrite, RewritePass


def find(anchor: Node, graph: ScopeGraph) -> Iterator[Rewrite]:
    if anchor.op_type != "Swish":
        yield from activations(fused.silu, {"": lambda x: x * sigmoid(x)}, anchor, graph)
    elif anchor.attrs["alpha"] == 1:
        yield whole(fused.silu, anchor, graph)


@register_scope_fusion_pass()
class Silu(RewritePass):
    """x * sigmoid(x)  ->  hlir.silu(x)"""

    recovery = FromAnchors("silu", ("Sigmoid", "Exp", "Tanh", "Swish"), find)
