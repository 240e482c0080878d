"""A mixture of experts, whether the model runs all of them or gathers each one's tokens."""

from converter import fused
from converter.match import MixesExperts
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass(general=False)
class Moe(ScopeBasePass):
    """sum(weight * expert(x) for the router's top k)  ->  hlir.moe(x, router_weight, up_weight, ...)"""

    family = "layers"
    before = ("mlp", "gated_mlp")

    def define_patterns(self) -> ScopePattern:
        return ScopePattern("moe", MixesExperts())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.moe)
