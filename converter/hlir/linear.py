"""Products, convolutions and Fourier transforms."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from converter import dims
from converter.dims import Shape, Size
from converter.hlir.attributes import enumeration
from converter.hlir.builder import emit, reject
from converter.hlir.dimension_numbers import ConvDimensionNumbers, DotDimensionNumbers, structure
from converter.hlir.elementwise import same_type
from converter.hlir.op import Op
from converter.hlir.shapes import broadcast_to, full, normalize_axes, pad, reshape
from converter.hlir.types import Type, element_type, merge_shapes
from converter.windows import Window


def dot_general(x: Op, y: Op, numbers: DotDimensionNumbers, dtype: Any = None) -> Op:
    """`dtype` is the type of the result, and of the sums, where it differs from the operands'."""
    x, y = same_type("dot_general", (x, y))
    batch = len(numbers.lhs_batching_dimensions)
    left = normalize_axes("dot_general", x, (*numbers.lhs_batching_dimensions, *numbers.lhs_contracting_dimensions))
    right = normalize_axes("dot_general", y, (*numbers.rhs_batching_dimensions, *numbers.rhs_contracting_dimensions))
    shared = merge_shapes(tuple(x.shape[axis] for axis in left), tuple(y.shape[axis] for axis in right))
    if shared is None or batch != len(numbers.rhs_batching_dimensions):
        reject("dot_general", [x, y], f"the axes {left} of the first must have the sizes of {right} of the second")
    free = [size for op, used in ((x, left), (y, right)) for axis, size in enumerate(op.shape) if axis not in used]
    type_ = Type((*shared[:batch], *free), x.dtype if dtype is None else element_type(dtype))
    numbers = DotDimensionNumbers(left[batch:], right[batch:], left[:batch], right[:batch])
    return emit("dot_general", [x, y], type_, dot_dimension_numbers=structure("dot", numbers))


def matmul(x: Op, y: Op, dtype: Any = None) -> Op:
    """NumPy's `matmul`. A matrix on the right is never broadcast."""
    x, y = same_type("matmul", (x, y))
    if not x.rank or not y.rank or merge_shapes(x.shape[-1:], (y.shape[-min(2, y.rank)],)) is None:
        reject("matmul", [x, y], "the last axis of the first must match the rows of the second")
    if y.rank <= 2 or x.rank == 1:
        return dot_general(x, y, DotDimensionNumbers([-1], [-min(2, y.rank)]), dtype)
    try:
        batch = dims.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except ValueError as error:
        reject("matmul", [x, y], str(error))
    if all(size == 1 for size in y.shape[:-2]):
        return reshape(matmul(x, reshape(y, y.shape[-2:]), dtype), (*batch, x.shape[-2], y.shape[-1]))
    x, y = (broadcast_to(op, (*batch, *op.shape[-2:])) for op in (x, y))
    return dot_general(x, y, DotDimensionNumbers([-1], [-2], range(len(batch)), range(len(batch))), dtype)


def window_count(size: Size, taps: Size, stride: int, dilation: int, padding: Sequence[Size]) -> Size:
    return dims.maximum(Window(size, taps, stride, dilation, *padding).positions, 0)


def convolution(
    x: Op,
    kernel: Op,
    numbers: ConvDimensionNumbers | None = None,
    *,
    strides: Sequence[int] | None = None,
    padding: Sequence[Sequence[Size]] | None = None,
    input_dilation: Sequence[int] | None = None,
    kernel_dilation: Sequence[int] | None = None,
    groups: int = 1,
    dtype: Any = None,
) -> Op:
    """A cross-correlation, channels first unless `numbers` says otherwise. `padding` has a (low, high) per axis."""
    operands = x, kernel = same_type("convolution", (x, kernel))
    axes, ones = list(range(x.rank)), [1] * (x.rank - 2)
    numbers = numbers or ConvDimensionNumbers(axes, axes, axes)
    if x.rank < 2 or kernel.rank != x.rank or any(sorted(order) != axes for order in vars(numbers).values()):
        reject("convolution", operands, f"both operands need one axis for each of {numbers}")
    strides, spread, dilation = (list(given or ones) for given in (strides, input_dilation, kernel_dilation))
    padding = padding or [(0, 0)] * len(ones)
    if any(len(given) != len(ones) for given in (strides, spread, dilation, padding)):
        reject("convolution", operands, f"strides, padding and dilations need {len(ones)} entries each")
    if min(1, groups, *strides, *spread, *dilation) < 1:
        reject("convolution", operands, "strides, dilations and groups must be positive")
    batch, channels, *sizes = (x.shape[axis] for axis in numbers.input)
    features, group_channels, *window = (kernel.shape[axis] for axis in numbers.kernel)
    if merge_shapes((channels, features % groups), (group_channels * groups, 0)) is None:
        reject("convolution", operands, f"{channels} channels in {groups} groups do not fit the kernel")
    sizes = [size if by == 1 else dims.maximum((size - 1) * by + 1, 0) for size, by in zip(sizes, spread, strict=True)]
    counts = map(window_count, sizes, window, strides, dilation, padding)
    shape = _placed([batch, features, *counts], numbers.output)
    type_ = Type(shape, x.dtype if dtype is None else element_type(dtype))
    if 0 in (*shape, *x.shape):
        return full(shape, 0, type_.dtype)
    if not all(map(dims.is_static, padding)):
        amounts = (*zip(*padding, strict=True), [step - 1 for step in spread])
        x = pad(x, 0, *(_placed([0, 0, *amount], numbers.input) for amount in amounts))
        padding, spread = [(0, 0)] * len(ones), ones
    return emit(
        "convolution",
        [x, kernel],
        type_,
        dimension_numbers=numbers.attribute,
        window_strides=strides,
        padding=np.array(padding, np.int64).reshape(-1, 2),
        lhs_dilation=spread,
        rhs_dilation=dilation,
        feature_group_count=groups,
        batch_group_count=1,
    )


def _placed(sizes: Sequence[Size], axes: Sequence[int]) -> Shape:
    return tuple(sizes[list(axes).index(axis)] for axis in range(len(axes)))


def fft(x: Op, kind: Literal["FFT", "IFFT", "RFFT", "IRFFT"], lengths: Sequence[int]) -> Op:
    """Transforms the last axes, whose static `lengths` are those of the signal. Inverses are scaled, as in NumPy."""
    if kind not in ("FFT", "IFFT", "RFFT", "IRFFT") or not 1 <= len(lengths) <= min(3, x.rank):
        reject("fft", [x, kind, lengths], "it takes FFT, IFFT, RFFT or IRFFT, over one to three axes")
    (x,) = same_type("fft", [x], ("float",) if kind == "RFFT" else ("complex",))
    whole, half = tuple(lengths), (*lengths[:-1], lengths[-1] // 2 + 1)
    taken, given = (half if kind == "IRFFT" else whole), (half if kind == "RFFT" else whole)
    if x.dtype.itemsize < 4 or not dims.is_static(whole) or merge_shapes(x.shape[-len(whole) :], taken) is None:
        reject("fft", [x], f"it takes at least 32 bits, and last axes of the static sizes {list(taken)}")
    dtype = np.finfo(x.dtype).dtype if kind == "IRFFT" else np.result_type(x.dtype, np.complex64)
    fft_type = enumeration("fft_type", kind)
    return emit("fft", [x], Type((*x.shape[: -len(whole)], *given), dtype), fft_type=fft_type, fft_length=whole)
