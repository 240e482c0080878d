"""Root-mean-square normalisation."""

from collections.abc import Iterator

from converter.graph import Node
from converter.scope import ScopeGraph, register_scope_fusion_pass
from fusion_patterns._norm import Norm, with_affine
from fusion_patterns._rewrite import FromAnchors, Plan, Rewrite, RewritePass
from fusion_patterns._statistics import ROOTS, spelled_out_norm
from fusion_patterns._walk import shape_of


def find(anchor: Node, graph: ScopeGraph) -> Iterator[Rewrite]:
    norm: Norm | None
    if anchor.op_type == "RMSNormalization":
        x, scale = anchor.operands
        rank = len(shape_of(x))
        axes = tuple(range(anchor.attrs["axis"] % rank, rank))
        norm = Norm("rms_norm", x, anchor.output, axes, anchor.attrs["epsilon"], Plan.of(scale))
    elif (norm := spelled_out_norm("rms_norm", anchor, graph)) is None:
        return
    if (longer := with_affine(norm, graph)) is not norm:
        yield longer.rewrite(graph)
    yield norm.rewrite(graph)


@register_scope_fusion_pass()
class RmsNorm(RewritePass):
    """x / sqrt(mean(x * x) + epsilon) * scale + bias  ->  hlir.rms_norm(x, scale, bias)"""

    after = ("layer_norm", "group_norm")
    recovery = FromAnchors("rms_norm", (*ROOTS, "RMSNormalization"), find)
