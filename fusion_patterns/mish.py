"""Mish."""

from converter import fused
from converter.match import Casts, Computes
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass()
class Mish(ScopeBasePass):
    """x * tanh(softplus(x))  ->  hlir.mish(x)"""

    before = "gelu"

    def define_patterns(self) -> ScopePattern:
        return ScopePattern("mish", Computes(fused.mish, around=["Softplus", "Exp", "Sigmoid", "Mish"]), Casts())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.mish)
