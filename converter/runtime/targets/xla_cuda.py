"""XLA on an NVIDIA GPU."""

from jaxlib.mlir import ir

from converter.runtime import mlir
from converter.runtime.target import Executable, register_target
from converter.runtime.targets.xla import XlaTarget


@register_target("xla-cuda", "cuda")
class XlaCuda(XlaTarget):
    platform = "cuda"

    def compile(self, module: bytes, device: int) -> Executable:
        with mlir.parsed(module) as parsed:
            _ask_for_full_precision(parsed)
            return self._compile(parsed, device)


def _ask_for_full_precision(module: ir.Module) -> None:
    """Keeps a GPU from rounding float32 products to TensorFloat-32, where the module does not say otherwise."""
    highest = ir.ArrayAttr.get([ir.Attribute.parse("#stablehlo<precision HIGHEST>")] * 2)
    for operation in mlir.nested_operations(module.operation):
        is_product = operation.name in ("stablehlo.dot_general", "stablehlo.dot", "stablehlo.convolution")
        if is_product and not any(key in operation.attributes for key in ("precision_config", "algorithm")):
            operation.attributes["precision_config"] = highest
