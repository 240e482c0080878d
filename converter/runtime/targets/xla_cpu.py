"""XLA on the CPU: steered around what it does slowly, and with native kernels where they beat its own code."""

import math
from collections.abc import Collection

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import memory, mlir
from converter.runtime.native import layers
from converter.runtime.native.calls import Calling, unpack
from converter.runtime.native.packing import pack_weights
from converter.runtime.native.substitution import Substitution
from converter.runtime.rewrites.channels_last import put_channels_last
from converter.runtime.rewrites.convolutions import filter_order
from converter.runtime.rewrites.extremes import keep_nans
from converter.runtime.rewrites.sliding import trim_windows, unroll_depthwise, unroll_extremes
from converter.runtime.rewrites.underflow import keep_subnormals
from converter.runtime.target import Executable, register_target
from converter.runtime.targets.xla import XlaTarget

_LIBRARY = "xla_cpu_experimental_ynn_fusion_type"
_DOTS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
# XLA's CPU library fuses attention whole, but allocates its scores several times over in each run. That is the faster
# way only while the C library has the memory at hand, which glibc does for blocks up to 32 MiB.
_LARGE_SCORES = 8 << 20
# That library's convolutions take half as long again as Eigen's, and it repeats those that a fusion shares with others.
_NOTABLE_SHARE = 0.2


@register_target("xla-cpu", "cpu")
class XlaCpu(XlaTarget):
    platform = "cpu"
    _kernels: Substitution | None = None

    def toolchain(self) -> dict[str, str]:
        return super().toolchain() | ({"kernels": self._kernels.toolchain} if self._kernels else {})

    def prepare(self, module: ir.Module, weights: Collection[int]) -> None:
        self._kernels = Substitution.of(module, self.options, self._for_probe)
        super().prepare(module, weights)
        if self._kernels and self.options.hlir == "default":
            pack_weights(mlir.main_function(module), weights)

    def skips_padding(self, module: ir.Module) -> bool:
        return self._kernels is not None and layers.skip_padding(module)

    def compile(self, module: bytes, device: int) -> Executable:
        with mlir.parsed(module) as parsed:
            natives = self._kernels.substitute(parsed) if self._kernels else []
            return self._noted(Calling(self._compile_rewritten(parsed, device), natives))

    def load(self, code: bytes, device: int) -> Executable:
        executable, natives = unpack(code) if self._kernels else (code, [])
        return self._noted(Calling(super().load(executable, device), natives))

    def _noted(self, calling: Calling) -> Executable:
        self.native_kernels.update(native.op for native in calling.natives)
        return calling if self._kernels else calling.executable

    def _compile_rewritten(self, module: ir.Module, device: int) -> Executable:
        if self.options.hlir == "default":
            put_channels_last(module)
            unroll_depthwise(module)
            trim_windows(module)
            unroll_extremes(module)
        keep_subnormals(module)
        keep_nans(module)
        return self._compile(module, device, _compiler_flags(module))


def _compiler_flags(module: ir.Module) -> list[tuple[str, str]]:
    operations = list(mlir.nested_operations(module.operation))
    dots = [operation for operation in operations if operation.name == "stablehlo.dot_general"]
    convolutions = [operation for operation in operations if operation.name == "stablehlo.convolution"]
    results = (dot.result.type for dot in dots)
    has_large_scores = any(result.rank == 4 and math.prod(result.shape) > _LARGE_SCORES for result in results)
    is_convolutional = sum(map(_work, convolutions)) > _NOTABLE_SHARE * sum(map(_work, dots))
    return [(_LIBRARY, _DOTS)] if is_convolutional or (has_large_scores and not memory.is_kept) else []


def _work(product: ir.Operation) -> int:
    """Multiply-adds."""
    if product.name == "stablehlo.dot_general":
        summed = stablehlo.DotDimensionNumbers(product.attributes["dot_dimension_numbers"]).rhs_contracting_dimensions
    else:
        summed = filter_order(product)[:-1]
    return math.prod([*product.result.type.shape, *(product.operands[1].type.shape[axis] for axis in summed)])
