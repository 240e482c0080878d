"""Transposes, and the layout in which XLA's CPU convolutions read their kernels."""

from collections.abc import Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir

_CONVOLUTION_AXES = (
    *("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"),
    *("kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions"),
    *("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"),
)


def lay_out_kernels(function: ir.Operation) -> None:
    """Gives each convolution its kernel as [spatial..., input channels, output channels].

    XLA would make the same transposes itself, in every run. Written out, those of weights are done once, at load.
    """
    for operation in mlir.nested_operations(function):
        if operation.name != "stablehlo.convolution":
            continue
        numbers = stablehlo.ConvDimensionNumbers(operation.attributes["dimension_numbers"])
        spatial = list(numbers.kernel_spatial_dimensions)
        order = [*spatial, numbers.kernel_input_feature_dimension, numbers.kernel_output_feature_dimension]
        with ir.InsertionPoint(operation), operation.location:
            operation.operands[1] = transposed(operation.operands[1], order)
        renumber(
            operation,
            kernel_spatial_dimensions=list(range(len(spatial))),
            kernel_input_feature_dimension=len(spatial),
            kernel_output_feature_dimension=len(spatial) + 1,
        )


def renumber(convolution: ir.Operation, **changes: Any) -> None:
    """Changes some of its dimension numbers."""
    numbers = stablehlo.ConvDimensionNumbers(convolution.attributes["dimension_numbers"])
    kept = {name: getattr(numbers, name) for name in _CONVOLUTION_AXES}
    convolution.attributes["dimension_numbers"] = stablehlo.ConvDimensionNumbers.get(**kept | changes)


def transposed(value: Any, order: Sequence[int]) -> ir.Value:
    """One transpose at most, even if `value` is the result of others."""
    while (earlier := transposition(value)) is not None:
        value, order = value.owner.operands[0], [earlier[axis] for axis in order]
    return value if list(order) == sorted(order) else stablehlo.transpose(value, order)


def transposition(value: ir.Value) -> tuple[int, ...] | None:
    """The permutation, if `value` is the result of a transpose."""
    owner = mlir.producer(value, "stablehlo.transpose")
    return None if owner is None else tuple(mlir.attribute(owner, "permutation"))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))
