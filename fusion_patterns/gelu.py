"""GELU, exact or approximated."""

from converter import fused
from converter.match import Casts, Computes
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass()
class Gelu(ScopeBasePass):
    """x * (1 + erf(x / sqrt(2))) / 2, or its approximation by tanh or sigmoid  ->  hlir.gelu(x)"""

    def define_patterns(self) -> list[ScopePattern]:
        # In half precision the constants are too coarse to tell the curves apart, but the ops do.
        exact = Computes(fused.gelu, around="Erf", approximate="none")
        near = Computes(fused.gelu, around=["Tanh", "Sigmoid", "Exp", "Swish"], approximate=["tanh", "sigmoid"])
        return [ScopePattern("gelu", curve, Casts()) for curve in (exact, near, Computes(fused.gelu, around="Gelu"))]

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.gelu)
