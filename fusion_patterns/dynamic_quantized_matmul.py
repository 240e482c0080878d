"""Products whose input is quantised to 8 bits as the model runs."""

import numpy as np

from converter import fused
from converter.graph import Node
from converter.match import made_by, only_reader
from converter.scope import (
    FusionScopesResult,
    Recovered,
    ScopeBasePass,
    ScopeGraph,
    ScopeRecovery,
    ScopesResult,
    register_scope_fusion_pass,
)


class Scaled(ScopeRecovery):
    """Details: the operands by name, and the result."""

    def grow(self, anchor: Node, graph: ScopeGraph) -> Recovered | None:
        x, levels = anchor.operands[:2]
        quantiser, cast = made_by(x, ["DynamicQuantizeLinear"], graph), only_reader(anchor.output, ["Cast"], graph)
        scaling = cast and only_reader(cast.output, ["Mul"], graph)
        if not (quantiser and cast and scaling and levels.is_constant and levels.rank == 2):
            return None
        both = made_by(scaling.operands[scaling.operands[0] is cast.output], ["Mul"], graph)
        if not both or quantiser.outputs[1] not in both.operands or anchor.input(2) is not quantiser.outputs[-1]:
            return None
        operands = {
            "x": quantiser.operands[0],
            "levels": levels,
            "scale": both.operands[both.operands[0] is quantiser.outputs[1]],
        }
        # Zeros that are all 0, as they usually are, would cost a sum over each row.
        if (zero := anchor.input(3)) and (not zero.is_constant or np.any(zero.constant)):
            operands["zero"] = zero
        return Recovered([quantiser, both, anchor, cast, scaling], (operands, scaling.output))


@register_scope_fusion_pass()
class DynamicQuantizedMatmul(ScopeBasePass):
    """float(MatMulInteger(quantised x, levels)) * (its scale * scale)  ->  hlir.dynamic_quantized_matmul(x, ...)"""

    family, last = "quantized", True
    recovery = Scaled("product", "MatMulInteger")

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        operands, y = group.details
        varied = dict.fromkeys(operands.values(), np.asarray)
        # Several products may share the quantiser, which goes with the last of them.
        return FusionScopesResult(fused.dynamic_quantized_matmul, operands, [y], keep=True, probe_with=varied)
