"""Look-ups in a quantised table, which is dequantised before or after."""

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


class LookUp(ScopeRecovery):
    """Details: the operands by name, and the result."""

    def grow(self, anchor: Node, graph: ScopeGraph) -> Recovered | None:
        table, indices = anchor.operands
        before = made_by(table, ["DequantizeLinear"], graph)
        if not (node := before or only_reader(anchor.output, ["DequantizeLinear"], graph)) or anchor.attrs["axis"]:
            return None
        levels, scale = node.operands[0] if before else table, node.operands[1]
        fits = scale.shape in ((), (1,)) or (before and node.attrs["axis"] in (0, -2) and not node.attrs["block_size"])
        if not (fits and levels.is_constant and levels.rank == 2 and levels.dtype in (np.int8, np.uint8)):
            return None
        operands = {"indices": indices, "levels": levels, "scale": scale, "zero": node.input(2)}
        return Recovered([anchor, node], (operands, (anchor if before else node).output))


@register_scope_fusion_pass()
class QuantizedEmbedding(ScopeBasePass):
    """dequantise(levels)[indices]  ->  hlir.quantized_embedding(indices, levels, scale, zero)"""

    family, last = "quantized", True
    recovery = LookUp("embedding", "Gather")

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        operands, y = group.details
        varied = dict.fromkeys(filter(None, operands.values()), np.asarray)
        return FusionScopesResult(fused.quantized_embedding, operands, [y], keep=True, probe_with=varied)
