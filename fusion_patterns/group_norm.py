"""Group and instance normalisation."""

from converter import fused
from converter.match import ROOTS, Casts, Formula, Reshaped, StandardOp
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass()
class GroupNorm(ScopeBasePass):
    """reshape(standardise(reshape(x, groups))) * scale + bias  ->  hlir.group_norm(x, scale, bias)"""

    before = "rms_norm"

    def define_patterns(self) -> list[ScopePattern]:
        # Inside its reshapes, a group norm is a layer norm.
        spelled_out = Formula(fused.layer_norm, around=ROOTS, scaled=True)
        per_channel = StandardOp("InstanceNormalization", "BatchNormalization")
        return [
            ScopePattern("group_norm", StandardOp("GroupNormalization")),
            ScopePattern("group_norm", spelled_out, Reshaped(fused.group_norm), Casts()),
            ScopePattern("group_norm", per_channel, Reshaped(fused.group_norm), Casts()),
        ]

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.group_norm)
