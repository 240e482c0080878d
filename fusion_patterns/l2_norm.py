"""Normalisation to unit length."""

from collections.abc import Iterator
from dataclasses import replace

from converter.graph import Node
from converter.scope import ScopeGraph, register_scope_fusion_pass
from fusion_patterns._norm import Norm
from fusion_patterns._rewrite import FromAnchors, Rewrite, RewritePass
from fusion_patterns._statistics import ROOTS, spelled_out_norms
from fusion_patterns._walk import shape_of


def find(anchor: Node, graph: ScopeGraph) -> Iterator[Rewrite]:
    if anchor.op_type == "LpNormalization":
        if anchor.attrs["p"] == 2:
            x = anchor.operands[0]
            axes = (anchor.attrs["axis"] % len(shape_of(x)),)
            yield Norm("l2_norm", x, anchor.output, axes, 0.0, guard="zero").rewrite(graph)
        return
    for block, norm in enumerate(spelled_out_norms("l2_norm", anchor, graph)):
        yield replace(norm.rewrite(graph), block=block)


@register_scope_fusion_pass()
class L2Norm(RewritePass):
    """x / max(sqrt(sum(x * x)), epsilon)  ->  hlir.l2_norm(x)"""

    name = "l2_norm"
    after = "rms_norm"
    recovery = FromAnchors("l2_norm", (*ROOTS, "LpNormalization"), find)
