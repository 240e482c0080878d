"""Hard swish."""

from converter import fused
from converter.match import Casts, Computes
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass()
class HardSwish(ScopeBasePass):
    """x * clip(x + 3, 0, 6) / 6  ->  hlir.hard_swish(x)"""

    def define_patterns(self) -> ScopePattern:
        curve = Computes(fused.hard_swish, around=["Clip", "Min", "Where", "HardSigmoid", "HardSwish"])
        return ScopePattern("hard_swish", curve, Casts())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.hard_swish)
