"""Group and instance normalisation."""

from collections.abc import Iterator
from functools import partial

from converter import fused
from converter.graph import Node
from converter.scope import ScopeGraph, register_scope_fusion_pass
from fusion_patterns._framing import STANDARDISING, standardisations
from fusion_patterns._rewrite import FromAnchors, Plan, Rewrite, RewritePass
from fusion_patterns._walk import shape_of


def find(anchor: Node, graph: ScopeGraph) -> Iterator[Rewrite]:
    if anchor.op_type != "GroupNormalization":
        yield from standardisations("group_norm", anchor, graph)
        return
    attrs = {"groups": anchor.attrs["num_groups"], "channel_axis": 1, "epsilon": anchor.attrs["epsilon"]}
    operands = map(Plan.of, anchor.operands)
    yield Rewrite(
        {anchor.output: Plan.call(partial(fused.group_norm, **attrs), *operands, shape=shape_of(anchor.output))}
    )


@register_scope_fusion_pass()
class GroupNorm(RewritePass):
    """reshape(standardise(reshape(x, groups))) * scale + bias  ->  hlir.group_norm(x, scale, bias)"""

    after = "layer_norm"
    recovery = FromAnchors("group_norm", (*STANDARDISING, "GroupNormalization"), find)
