"""Rewrites that put operands in the layouts that XLA's CPU kernels read.

XLA would make the same transposes itself, in every run. Written out, those of weights are done once, at load.
"""

from collections.abc import Sequence

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir


def lay_out_kernels(function: ir.Operation) -> None:
    """Gives each convolution its kernel as [spatial..., input channels, output channels]."""
    for operation in mlir.nested_operations(function):
        if operation.name != "stablehlo.convolution":
            continue
        numbers = stablehlo.ConvDimensionNumbers(operation.attributes["dimension_numbers"])
        spatial = list(numbers.kernel_spatial_dimensions)
        order = [*spatial, numbers.kernel_input_feature_dimension, numbers.kernel_output_feature_dimension]
        with ir.InsertionPoint(operation), operation.location:
            operation.operands[1] = _transposed(operation.operands[1], order)
        operation.attributes["dimension_numbers"] = stablehlo.ConvDimensionNumbers.get(
            input_batch_dimension=numbers.input_batch_dimension,
            input_feature_dimension=numbers.input_feature_dimension,
            input_spatial_dimensions=numbers.input_spatial_dimensions,
            kernel_input_feature_dimension=len(spatial),
            kernel_output_feature_dimension=len(spatial) + 1,
            kernel_spatial_dimensions=list(range(len(spatial))),
            output_batch_dimension=numbers.output_batch_dimension,
            output_feature_dimension=numbers.output_feature_dimension,
            output_spatial_dimensions=numbers.output_spatial_dimensions,
        )


def _transposed(value: ir.Value, order: Sequence[int]) -> ir.Value:
    return value if list(order) == sorted(order) else stablehlo.transpose(value, order)
