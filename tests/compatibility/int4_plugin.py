"""A ScopeFuse plugin. Use it with: convert-model MODEL --plugin THIS_FILE.py"""

from converter.scope import (
    FusionScopesResult,
    NodeOpTypeFeature,
    ScopeBasePass,
    ScopePathFeature,
    ScopePattern,
    register_scope_fusion_pass,
)


@register_scope_fusion_pass()
class GroupDense(ScopeBasePass):
    name = "group_dense"

    def define_patterns(self):
        # The counts are those after the built-in passes.
        return ScopePattern(
            "dense",
            ScopePathFeature("dense"),
            NodeOpTypeFeature("BitShift", 1),
            NodeOpTypeFeature("BitwiseAnd", 1),
            NodeOpTypeFeature(["MatMul", "Gemm"], 1),
            NodeOpTypeFeature("Mul", 1),
            NodeOpTypeFeature("Sub", 1),
        )

    def generate_fusion_result(self, group):
        # A name keeps the matched nodes as the body. Give a @fused_op in its place to state the mathematics.
        return FusionScopesResult("dense")
