"""Steers XLA's CPU compiler around what it does slowly, for a static module."""

import math

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.memory import is_freed_memory_kept
from converter.runtime.rewrites.channels_last import put_channels_last
from converter.runtime.rewrites.sliding import trim_windows, unroll_depthwise

_LIBRARY = "xla_cpu_experimental_ynn_fusion_type"
_DOTS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
# XLA's CPU library fuses attention whole, but allocates its scores several times over in each run. That is the faster
# way only while the C library has the memory at hand, which glibc does for blocks up to 32 MiB.
_LARGE_SCORES = 8 << 20
# That library's convolutions take half as long again as Eigen's, and it repeats those that a fusion shares with others.
_NOTABLE_SHARE = 0.2


def rewrite(module: ir.Module) -> None:
    put_channels_last(module)
    unroll_depthwise(module)
    trim_windows(module)


def compiler_options(module: ir.Module) -> list[tuple[str, str]]:
    operations = list(mlir.nested_operations(module.operation))
    dots, convolutions = (
        [operation for operation in operations if operation.name == name]
        for name in ("stablehlo.dot_general", "stablehlo.convolution")
    )
    results = (dot.result.type for dot in dots)
    has_large_scores = any(result.rank == 4 and math.prod(result.shape) > _LARGE_SCORES for result in results)
    is_convolutional = sum(map(_work, convolutions)) > _NOTABLE_SHARE * sum(map(_work, dots))
    return [(_LIBRARY, _DOTS)] if is_convolutional or (has_large_scores and not is_freed_memory_kept()) else []


def _work(product: ir.Operation) -> int:
    """Multiply-adds."""
    shape, attributes = product.operands[1].type.shape, product.attributes
    if product.name == "stablehlo.dot_general":
        summed = stablehlo.DotDimensionNumbers(attributes["dot_dimension_numbers"]).rhs_contracting_dimensions
    else:
        numbers = stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"])
        summed = [numbers.kernel_input_feature_dimension, *numbers.kernel_spatial_dimensions]
    return math.prod([*product.result.type.shape, *(shape[axis] for axis in summed)])
