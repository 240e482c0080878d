"""SiLU, also called swish."""

from converter import fused
from converter.match import Casts, Computes
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass()
class Silu(ScopeBasePass):
    """x * sigmoid(x)  ->  hlir.silu(x)"""

    before = ("mish", "gelu")

    def define_patterns(self) -> ScopePattern:
        return ScopePattern("silu", Computes(fused.silu, around=["Sigmoid", "Exp", "Tanh", "Swish"]), Casts())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.silu)
