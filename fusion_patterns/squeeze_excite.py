"""Squeeze and excitation."""

from converter import fused
from converter.match import ExcitesChannels
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass(general=False)
class SqueezeExcite(ScopeBasePass):
    """x * gate(expand(activation(reduce(mean(x)))))  ->  hlir.squeeze_excite(x, reduce_weight, ...)"""

    family = "layers"
    before = "mlp"

    def define_patterns(self) -> ScopePattern:
        return ScopePattern("squeeze_excite", ExcitesChannels())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.squeeze_excite)
