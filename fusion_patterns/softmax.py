"""Softmax, where it is no part of an attention."""

from converter import fused
from converter.match import Casts, Formula
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass()
class Softmax(ScopeBasePass):
    """exp(x - max(x)) / sum(exp(x - max(x)))  ->  hlir.softmax(x)"""

    before = "log_softmax"

    def define_patterns(self) -> ScopePattern:
        return ScopePattern("softmax", Formula(fused.softmax, around=["Exp", "Softmax"]), Casts())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.softmax)
