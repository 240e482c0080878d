"""Two linear layers around an activation."""

from converter import fused
from converter.match import FeedForward
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass(general=False)
class Mlp(ScopeBasePass):
    """down(activation(up(x)))  ->  hlir.mlp(x, up_weight, down_weight, ...)"""

    family = "layers"

    def define_patterns(self) -> ScopePattern:
        return ScopePattern("mlp", FeedForward())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.mlp)
