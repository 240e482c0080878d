"""The transform that prepares a graph for lowering."""

from dataclasses import replace
from typing import TYPE_CHECKING

from converter.transform import Transform, register_transform

if TYPE_CHECKING:
    from converter.graph.ir import Model


@register_transform("expand_functions")
class ExpandFunctions(Transform):
    """Spells out each op that has no lowering, where ONNX defines it by other ops."""

    for_formats = True

    def apply(self, model: "Model") -> "Model":
        from converter.frontend.onnx import expand_functions
        from converter.lowering import can_lower

        expand_functions(model := replace(model), keep=lambda node: can_lower(node, self.lowerings))
        return model
