"""The structures that say what each axis means to a dot, a convolution, a gather or a scatter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from converter.errors import InvalidParameterError
from converter.hlir.attributes import Attribute, dialect_attribute


class Layout(str):
    """One letter for each axis, outermost first: "NCHW", "NHWC", "OIHW", "HWIO".

    N is the batch, C the channels, O and I the output and input channels of a kernel. Any other letter is spatial.
    """

    def __init__(self, letters: str) -> None:
        if len(set(letters)) != len(letters):
            raise InvalidParameterError(f"the layout {letters!r} names an axis twice")

    def permutation_to(self, other: str) -> tuple[int, ...]:
        """The argument of `transpose` that turns this layout into the other."""
        if sorted(self) != sorted(other):
            raise InvalidParameterError(f"the layouts {self!r} and {other!r} have different axes")
        return tuple(map(self.index, other))


def structure(name: str, numbers: object) -> Attribute:
    fields = {key: value if isinstance(value, int) else list(map(int, value)) for key, value in vars(numbers).items()}
    listed = ", ".join(f"{key} = {value}" for key, value in fields.items() if value != [])
    return dialect_attribute(numbers, f"#stablehlo.{name}<{listed}>")


@dataclass(frozen=True)
class DotDimensionNumbers:
    """The result has the batch axes, then the other axes of the left operand, then those of the right."""

    lhs_contracting_dimensions: Sequence[int]
    rhs_contracting_dimensions: Sequence[int]
    lhs_batching_dimensions: Sequence[int] = ()
    rhs_batching_dimensions: Sequence[int] = ()


@dataclass(frozen=True)
class ConvDimensionNumbers:
    """Axes in the order (batch, channels, *spatial), and for the kernel (output channels, input channels, *spatial)."""

    input: Sequence[int]
    kernel: Sequence[int]
    output: Sequence[int]

    @classmethod
    def from_layouts(cls, input: str, kernel: str, output: str) -> ConvDimensionNumbers:
        """Strides and paddings then follow the order of the input's spatial axes."""
        spatial = "".join(letter for letter in input if letter not in "NC")
        wanted = {"input": (input, "NC"), "kernel": (kernel, "OI"), "output": (output, "NC")}
        return cls(**{role: Layout(given).permutation_to(first + spatial) for role, (given, first) in wanted.items()})

    @property
    def attribute(self) -> Attribute:
        def spelled(axes: Sequence[int], first: str) -> str:
            labels = dict(zip(axes, [*first, *map(str, range(len(axes) - 2))], strict=True))
            return f"[{', '.join(labels[axis] for axis in sorted(labels))}]"

        text = f"{spelled(self.input, 'bf')}x{spelled(self.kernel, 'oi')}->{spelled(self.output, 'bf')}"
        return dialect_attribute(self, f"#stablehlo.conv<{text}>")


@dataclass(frozen=True)
class GatherDimensionNumbers:
    """As in StableHLO's specification of `gather`."""

    offset_dims: Sequence[int]
    collapsed_slice_dims: Sequence[int]
    start_index_map: Sequence[int]
    index_vector_dim: int


@dataclass(frozen=True)
class ScatterDimensionNumbers:
    """As in StableHLO's specification of `scatter`."""

    update_window_dims: Sequence[int]
    inserted_window_dims: Sequence[int]
    scatter_dims_to_operand_dims: Sequence[int]
    index_vector_dim: int
