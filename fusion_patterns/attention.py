"""Attention: a product, a softmax over one of its free axes, and a second product that sums over that axis."""

from converter import fused
from converter.match import BetweenProducts, Formula, ScoreSteps, StandardOp, UnnormalisedSoftmax
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass()
class Attention(ScopeBasePass):
    """softmax(mask(cap(scale * query @ keyᵀ) + bias)) @ value  ->  hlir.attention(query, key, value, bias, mask)"""

    before = ("softmax", "log_softmax")

    def define_patterns(self) -> list[ScopePattern]:
        softmax = Formula(fused.softmax, around=["Softmax", "Exp"])
        return [
            ScopePattern("attention", StandardOp("Attention")),
            ScopePattern("attention", softmax, BetweenProducts(), ScoreSteps()),
            ScopePattern("attention", UnnormalisedSoftmax(), BetweenProducts(), ScoreSteps()),
        ]

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.attention)
