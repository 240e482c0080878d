"""Root-mean-square normalisation."""

from converter import fused
from converter.match import ROOTS, Casts, Formula, ScaleAndBias, StandardOp
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass()
class RmsNorm(ScopeBasePass):
    """x / sqrt(mean(x * x) + epsilon) * scale + bias  ->  hlir.rms_norm(x, scale, bias)"""

    before = "l2_norm"

    def define_patterns(self) -> list[ScopePattern]:
        # A layer norm holds an RMS norm, and an L2 norm is a multiple of one.
        norms = [fused.layer_norm, fused.rms_norm, fused.l2_norm]
        cores = [StandardOp("RMSNormalization"), Formula(fused.rms_norm, around=ROOTS, scaled=True, among=norms)]
        return [ScopePattern("rms_norm", core, ScaleAndBias(), Casts()) for core in cores]

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.rms_norm)
