"""XLA on an NVIDIA GPU."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from jaxlib.mlir import ir

from converter.runtime import mlir
from converter.runtime.native import cudnn, marking
from converter.runtime.target import Executable, register_target
from converter.runtime.targets.xla import XlaTarget

_TUNING = "xla_gpu_per_fusion_autotune_cache_dir"


@register_target("xla-cuda", "cuda")
class XlaCuda(XlaTarget):
    platform = "cuda"
    multiplies_halves = True

    def toolchain(self) -> dict[str, str]:
        return super().toolchain() | {"products": f"tf32={self.options.tf32}, cudnn={self.options.kernels}"}

    def prepare(self, module: ir.Module, weights: Collection[int]) -> None:
        marking.mark(module, {cudnn.COMPOSITE} if self.options.kernels else ())
        super().prepare(module, weights)

    def compile(self, module: bytes, device: int) -> Executable:
        with mlir.parsed(module) as parsed:
            if self._attention.substitute(parsed):
                self.native_kernels.add(cudnn.COMPOSITE)
            return self._compile_rewritten(parsed, device)

    @cached_property
    def _attention(self) -> cudnn.FusedAttention:
        return cudnn.FusedAttention(self._for_probe)

    def _compile_rewritten(self, module: ir.Module, device: int) -> Executable:
        if not self.options.tf32:
            _ask_for_full_precision(module)
        flags = []
        if self.options.cache:
            # XLA times several codes for each product. Other shapes and models then find those that they share.
            (folder := Path(self.options.cache).expanduser() / "tuning").mkdir(parents=True, exist_ok=True)
            flags.append((_TUNING, str(folder)))
        return self._compile(module, device, flags)


def _ask_for_full_precision(module: ir.Module) -> None:
    """Keeps a GPU from rounding float32 products to TensorFloat-32, where the module does not say otherwise."""
    highest = ir.ArrayAttr.get([ir.Attribute.parse("#stablehlo<precision HIGHEST>")] * 2)
    for operation in mlir.nested_operations(module.operation):
        is_product = operation.name in ("stablehlo.dot_general", "stablehlo.dot", "stablehlo.convolution")
        is_open = not any(key in operation.attributes for key in ("precision_config", "algorithm"))
        if is_product and is_open and not isinstance(operation.operands[0].type.element_type, ir.F16Type | ir.BF16Type):
            operation.attributes["precision_config"] = highest
