"""Log-softmax. The logarithm of a softmax is not one: it is -inf where a weight underflows."""

from converter import fused
from converter.graph import Value, op
from converter.match import Casts, Formula
from converter.scope import FusionScopesResult, ScopeBasePass, ScopePattern, ScopesResult, register_scope_fusion_pass


def log_softmax(x: Value, *, axes: tuple[int, ...]) -> Value:
    """The fused op's own definition guards against rounding, with ops that have no place in a formula."""
    return x - op.ReduceLogSumExp(x, list(axes))


@register_scope_fusion_pass()
class LogSoftmax(ScopeBasePass):
    """x - log(sum(exp(x)))  ->  hlir.log_softmax(x)"""

    def define_patterns(self) -> ScopePattern:
        formula = Formula(log_softmax, around=["Exp", "ReduceLogSumExp", "LogSoftmax"])
        return ScopePattern("log_softmax", formula, Casts())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.log_softmax)
