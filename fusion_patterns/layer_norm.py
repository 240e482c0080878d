"""Layer normalisation."""

from converter import fused
from converter.match import ROOTS, Casts, Formula, Reshaped, ScaleAndBias, StandardOp
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass()
class LayerNorm(ScopeBasePass):
    """(x - mean(x)) / sqrt(variance(x) + epsilon) * scale + bias  ->  hlir.layer_norm(x, scale, bias)"""

    before = ("group_norm", "rms_norm")

    def define_patterns(self) -> list[ScopePattern]:
        spelled_out = Formula(fused.layer_norm, around=ROOTS, scaled=True)
        per_channel = StandardOp("InstanceNormalization", "BatchNormalization")
        return [
            ScopePattern("layer_norm", StandardOp("LayerNormalization"), ScaleAndBias(), Casts()),
            ScopePattern("layer_norm", spelled_out, Reshaped(fused.layer_norm), Casts()),
            ScopePattern("layer_norm", per_channel, Reshaped(fused.layer_norm), Casts()),
        ]

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.layer_norm)
