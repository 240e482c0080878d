"""Rotary embedding."""

from converter import fused
from converter.match import Casts, RotatesPairs, StandardOp
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass()
class RotaryEmbedding(ScopeBasePass):
    """x * cos + concat(-x₂, x₁) * sin  ->  hlir.rotary_embedding(x, cos, sin)"""

    def define_patterns(self) -> list[ScopePattern]:
        return [
            ScopePattern("rotary_embedding", StandardOp("RotaryEmbedding")),
            ScopePattern("rotary_embedding", RotatesPairs(), Casts()),
        ]

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.rotary_embedding)
