"""Self- and cross-attention with their projections, norms, rotary embedding and cache."""

from converter import fused
from converter.match import ProjectsHeads
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass(general=False)
class MultiHeadAttention(ScopeBasePass):
    """output(attention(query(x), key(x), value(x)))  ->  hlir.multi_head_attention(x, query_weight, ...)"""

    family = "layers"

    def define_patterns(self) -> ScopePattern:
        return ScopePattern("multi_head_attention", ProjectsHeads())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.multi_head_attention)
