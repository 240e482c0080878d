"""How a convolution slides over its input, with StableHLO's defaults filled in."""

from __future__ import annotations

from typing import Any, NamedTuple

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir


class Window(NamedTuple):
    """Each tuple has an item for each spatial axis."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    """Padding, which may be negative."""
    groups: int

    @classmethod
    def of(cls, convolution: ir.Operation) -> Window | None:
        """None unless its kernel is laid out, and it neither dilates its input, reverses, nor groups the batch."""
        numbers = stablehlo.ConvDimensionNumbers(convolution.attributes["dimension_numbers"])
        rank = len(numbers.kernel_spatial_dimensions)

        def setting(name: str, default: Any) -> list[Any]:
            return mlir.setting(convolution, name, [default] * rank)

        if (
            not rank
            or [*numbers.kernel_spatial_dimensions, numbers.kernel_input_feature_dimension] != list(range(rank + 1))
            or mlir.attribute(convolution, "batch_group_count").value != 1
            or any(setting("window_reversal", False))
            or set(setting("lhs_dilation", 1)) != {1}
        ):
            return None
        before, after = zip(*setting("padding", (0, 0)), strict=True)
        return cls(
            tuple(convolution.operands[1].type.shape[:rank]),
            tuple(setting("window_strides", 1)),
            tuple(setting("rhs_dilation", 1)),
            before,
            after,
            mlir.attribute(convolution, "feature_group_count").value,
        )

    @property
    def planar(self) -> Window:
        """A window along one axis, as one that is a single line tall."""
        if len(self.sizes) == 2:
            return self
        lines = zip((1, 1, 1, 0, 0), self[:5], strict=True)
        sizes, strides, dilations, before, after = ((line, *along) for line, along in lines)
        return Window(sizes, strides, dilations, before, after, self.groups)

    @property
    def is_pointwise(self) -> bool:
        return {*self.sizes, *self.strides} == {1} and not any(self.before + self.after)

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True)]


def axis_orders(convolution: ir.Operation) -> tuple[list[int], list[int]]:
    """The axes of the input and of the result, each as [batch, spatial..., channels]."""
    numbers = stablehlo.ConvDimensionNumbers(convolution.attributes["dimension_numbers"])
    read = [numbers.input_batch_dimension, *numbers.input_spatial_dimensions, numbers.input_feature_dimension]
    written = [numbers.output_batch_dimension, *numbers.output_spatial_dimensions, numbers.output_feature_dimension]
    return read, written


def has_channels_last(convolution: ir.Operation) -> bool:
    read, written = axis_orders(convolution)
    return read == written == sorted(read)


def is_depthwise(convolution: ir.Operation, window: Window) -> bool:
    """Whether each channel of a static convolution with the channels last is filtered by itself, once."""
    return 1 < window.groups == convolution.operands[0].type.shape[-1] == convolution.result.type.shape[-1]
