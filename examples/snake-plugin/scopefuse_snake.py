"""Fuses the snake activation. Once this package is installed, every conversion runs its pass."""

from converter.graph import Value, fused_op, op
from converter.scope import (
    Declined,
    FusionScopesResult,
    ScopeBasePass,
    ScopeRecovery,
    ScopesResult,
    register_scope_fusion_pass,
)


@fused_op
def snake(x: Value, alpha: Value) -> Value:
    wave = op.Sin(x * alpha)
    return x + wave * wave / alpha


@register_scope_fusion_pass()
class Snake(ScopeBasePass):
    """x + sin(alpha * x)² / alpha  ->  hlir.snake(x, alpha)"""

    recovery = ScopeRecovery("snake", anchors="Sin", starts="Mul", through=("Pow", "Div"), ends="Add")

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult | None:
        if not group.find("Add"):
            return None
        if len(group.weights) != 1:
            raise Declined("one weight, alpha", len(group.weights))
        return FusionScopesResult(snake, [*group.inputs, *group.weights])
