"""Normalisation to unit length."""

from converter import fused
from converter.match import ROOTS, Casts, Formula, StandardOp
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


@register_scope_fusion_pass()
class L2Norm(ScopeBasePass):
    """x / max(sqrt(sum(x * x)), epsilon)  ->  hlir.l2_norm(x)"""

    name = "l2_norm"

    def define_patterns(self) -> list[ScopePattern]:
        norms = [fused.layer_norm, fused.rms_norm, fused.l2_norm]
        cores = [StandardOp("LpNormalization"), Formula(fused.l2_norm, around=ROOTS, scaled=True, among=norms)]
        return [ScopePattern("l2_norm", core, Casts()) for core in cores]

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        # Adding an epsilon of 0 is the default guard too.
        is_unguarded = group.bound["guard"] == "add" and not group.bound["epsilon"]
        return FusionScopesResult(fused.l2_norm, attrs={"guard": "max"} if is_unguarded else {})
