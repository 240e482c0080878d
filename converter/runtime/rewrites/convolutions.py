"""Reads a convolution's attributes, and lays out its filter as XLA's CPU and the native kernels read it."""

from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.rewrites.transposes import transposed
from converter.windows import Window

_AXES = (
    *("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"),
    *("kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions"),
    *("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"),
)


def lay_out_filters(function: ir.Operation) -> None:
    """Gives each convolution its filter as [spatial..., input channels, output channels].

    XLA would make the same transposes itself, in every run. Written out, those of weights are done once, at load.
    """
    for operation in mlir.nested_operations(function):
        if operation.name == "stablehlo.convolution":
            order = filter_order(operation)
            with ir.InsertionPoint(operation), operation.location:
                operation.operands[1] = transposed(operation.operands[1], order)
            *spatial, read, written = range(len(order))
            renumber(
                operation,
                kernel_spatial_dimensions=spatial,
                kernel_input_feature_dimension=read,
                kernel_output_feature_dimension=written,
            )


def renumber(convolution: ir.Operation, **changes: Any) -> None:
    """Changes some of its dimension numbers."""
    kept = {name: getattr(_numbers(convolution), name) for name in _AXES}
    convolution.attributes["dimension_numbers"] = stablehlo.ConvDimensionNumbers.get(**kept | changes)


def windows_of(operation: ir.Operation) -> list[Window]:
    """One for each spatial axis of a plain convolution, else none.

    Plain means that its filter is laid out, and that it neither dilates its input, reverses, nor groups the batch.
    """
    if operation.name != "stablehlo.convolution":
        return []
    spatial, order = axis_orders(operation)[0][1:-1], filter_order(operation)

    def setting(name: str, default: Any) -> list[Any]:
        return mlir.setting(operation, name, [default] * len(spatial))

    if order != sorted(order) or mlir.attribute(operation, "batch_group_count").value != 1:
        return []
    if any(setting("window_reversal", False)) or set(setting("lhs_dilation", 1)) != {1}:
        return []
    sizes, taps = (value.type.shape for value in operation.operands)
    settings = taps, setting("window_strides", 1), setting("rhs_dilation", 1), setting("padding", (0, 0))
    return [Window(sizes[axis], *rest, *padding) for axis, *rest, padding in zip(spatial, *settings, strict=False)]


def groups_of(product: ir.Operation) -> int:
    return mlir.attribute(product, "feature_group_count").value if product.name == "stablehlo.convolution" else 1


def axis_orders(convolution: ir.Operation) -> tuple[list[int], list[int]]:
    """The axes of the input and of the result, each as [batch, spatial..., channels]."""
    numbers = _numbers(convolution)
    read = [numbers.input_batch_dimension, *numbers.input_spatial_dimensions, numbers.input_feature_dimension]
    written = [numbers.output_batch_dimension, *numbers.output_spatial_dimensions, numbers.output_feature_dimension]
    return read, written


def filter_order(convolution: ir.Operation) -> list[int]:
    """The axes of the filter, as [spatial..., input channels, output channels]."""
    axes = _numbers(convolution)
    return [*axes.kernel_spatial_dimensions, axes.kernel_input_feature_dimension, axes.kernel_output_feature_dimension]


def has_channels_last(convolution: ir.Operation) -> bool:
    read, written = axis_orders(convolution)
    return read == written == sorted(read)


def is_depthwise(operation: ir.Operation) -> bool:
    """Whether it is a plain, static convolution with the channels last, and filters each channel by itself, once."""
    if not windows_of(operation) or not has_channels_last(operation):
        return False
    return 1 < groups_of(operation) == operation.operands[0].type.shape[-1] == operation.result.type.shape[-1]


def _numbers(convolution: ir.Operation) -> Any:
    return stablehlo.ConvDimensionNumbers(convolution.attributes["dimension_numbers"])
