"""Root-mean-square normalisation."""

from collections.abc import Iterator
from dataclasses import replace

from converter.graph import Node
from converter.scope import ScopeGraph, register_scope_fusion_pass
from fusion_patterns._norm import Norm, with_affine
from fusion_patterns._rewrite import FromAnchors, Plan, Rewrite, RewritePass
from fusion_patterns._statistics import ROOTS, spelled_out_norms
from fusion_patterns._walk import shape_of


def find(anchor: Node, graph: ScopeGraph) -> Iterator[Rewrite]:
    if anchor.op_type == "RMSNormalization":
        x, scale = anchor.operands
        rank = len(shape_of(x))
        axes = tuple(range(anchor.attrs["axis"] % rank, rank))
        norms = [Norm("rms_norm", x, anchor.output, axes, anchor.attrs["epsilon"], Plan.of(scale))]
    else:
        norms = spelled_out_norms("rms_norm", anchor, graph)
    for block, norm in enumerate(norms):
        for reading in dict.fromkeys([with_affine(norm, graph), norm]):
            yield replace(reading.rewrite(graph), block=block)


@register_scope_fusion_pass()
class RmsNorm(RewritePass):
    """x / sqrt(mean(x * x) + epsilon) * scale + bias  ->  hlir.rms_norm(x, scale, bias)"""

    after = ("layer_norm", "group_norm")
    recovery = FromAnchors("rms_norm", (*ROOTS, "RMSNormalization"), find)
