"""SwiGLU, GeGLU and their like, with the gate and up projections separate or packed."""

from converter import fused
from converter.match import FeedForward
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass(general=False)
class GatedMlp(ScopeBasePass):
    """down(activation(gate(x)) * up(x))  ->  hlir.gated_mlp(x, gate_weight, up_weight, down_weight, ...)"""

    family = "layers"

    def define_patterns(self) -> ScopePattern:
        return ScopePattern("gated_mlp", FeedForward(gated=True))

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.gated_mlp)
