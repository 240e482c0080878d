"""The transform that prepares a graph for runtimes of ONNX."""

from typing import TYPE_CHECKING, Annotated

from converter.transform import Transform, register_transform

if TYPE_CHECKING:
    from converter.graph.ir import Model


@register_transform("standard_ops")
class StandardOps(Transform):
    """Turns composites into ONNX's own ops, where a probe on onnxruntime shows that they compute the same."""

    for_formats = True
    contrib_ops: Annotated[bool, "With --emit onnx: use onnxruntime's own ops where they are faster."] = False

    def apply(self, model: "Model") -> "Model":
        from converter.export.onnx.standardiser import standardised

        result, self.details["onnx_ops"] = standardised(model, contrib_ops=self.contrib_ops)
        return result
