"""Products of matrices, and convolutions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.errors import UnsupportedOpError
from converter.export.tflite.arithmetic import absolute, compare, multiply, select
from converter.export.tflite.graph import FLOAT32, Shape, Tensor, constant, emit, integers
from converter.export.tflite.moves import dilate, pad, picked, reshape, reverse, transpose, untransposed
from converter.export.tflite.reductions import reduce
from converter.export.tflite.windows import VALID, padded_for_windows
from converter.runtime.rewrites.transposes import inverse

_MOST_INTEGER_PRODUCTS = 1 << 24
_MOST_BATCH_AXES = 2


def dot_general(shape: Shape, x: Tensor, y: Tensor, *, dot_dimension_numbers: Any) -> Tensor:
    axes = dot_dimension_numbers
    x_batch, x_summed = axes.lhs_batching_dimensions, axes.lhs_contracting_dimensions
    y_batch, y_summed = axes.rhs_batching_dimensions, axes.rhs_contracting_dimensions
    x_free = [axis for axis in range(x.rank) if axis not in (*x_batch, *x_summed)]
    y_free = [axis for axis in range(y.rank) if axis not in (*y_batch, *y_summed)]
    batch, depth = picked(x.shape, x_batch), math.prod(picked(x.shape, x_summed))
    rows, columns = math.prod(picked(x.shape, x_free)), math.prod(picked(y.shape, y_free))
    if not depth:
        return constant(0, x.dtype)
    batch = batch if len(batch) <= _MOST_BATCH_AXES else (math.prod(batch),)
    left = transpose(x, [*x_batch, *x_free, *x_summed])
    by_columns = reshape(transpose(y, [*y_batch, *y_free, *y_summed]), [*batch, columns, depth])
    if x.dtype != FLOAT32:
        if math.prod(shape) * depth > _MOST_INTEGER_PRODUCTS:
            raise UnsupportedOpError("LiteRT has no large products of integers")
        terms = multiply(reshape(left, [*batch, rows, 1, depth]), reshape(by_columns, [*batch, 1, columns, depth]))
        return reshape(reduce(terms, "add", [terms.rank - 1]), shape)
    if y.read and not batch:
        left = reshape(left, [*(picked(x.shape, x_free) or [1]), depth])
        product = emit("FULLY_CONNECTED", [left, by_columns, None], [*left.shape[:-1], columns], keepNumDims=True)
        return reshape(product, shape)
    left = reshape(left, [*batch, rows, depth])
    by_rows = reshape(transpose(y, [*y_batch, *y_summed, *y_free]), [*batch, depth, columns])
    # The kernel takes either form, so the last axis of the right operand need not move.
    source, order = untransposed(y)
    is_adjoint = bool(y_summed) and order[y_summed[-1]] == source.rank - 1 and not y.read
    right = by_columns if is_adjoint else by_rows
    return reshape(emit("BATCH_MATMUL", [left, right], [*batch, rows, columns], adjY=is_adjoint), shape)


def convolution(shape: Shape, x: Tensor, kernel: Tensor, *, dimension_numbers: Any, **given: Any) -> Tensor:
    axes, count = dimension_numbers, x.rank - 2
    if x.dtype != FLOAT32 or count > 3 or given["batch_group_count"] != 1 or any(given.get("window_reversal", ())):
        raise UnsupportedOpError("LiteRT convolves floats, over at most three axes")
    written = [axes.output_batch_dimension, *axes.output_spatial_dimensions, axes.output_feature_dimension]
    x = transpose(x, [axes.input_batch_dimension, *axes.input_spatial_dimensions, axes.input_feature_dimension])
    taps = axes.kernel_spatial_dimensions
    kernel = transpose(kernel, [axes.kernel_output_feature_dimension, *taps, axes.kernel_input_feature_dimension])
    # LiteRT has no convolution over one axis.
    added = [1] * max(2 - count, 0)
    x, kernel = (reshape(each, [each.shape[0], *added, *each.shape[1:]]) for each in (x, kernel))
    strides, gaps, dilations = (
        added + given.get(name, [1] * count) for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    padding, groups = [[0, 0]] * len(added) + given.get("padding", [[0, 0]] * count), given["feature_group_count"]
    if x.rank == 4 and set(gaps) != {1} and {groups, *strides, *dilations} == {1}:
        y = _transposed_convolution(x, kernel, gaps, padding)
    else:
        x = dilate(x, constant(0, FLOAT32), [0, *(gap - 1 for gap in gaps), 0])
        y = _convolution(x, kernel, strides, dilations, padding, groups)
    return transpose(reshape(y, picked(shape, written)), inverse(written))


def _convolution(
    x: Tensor, kernel: Tensor, strides: Sequence[int], dilations: Sequence[int], padding: Any, groups: int
) -> Tensor:
    """`x` is [batch, spatial..., channels], and the kernel [features, spatial..., channels of a group]."""
    features, *taps, depth = kernel.shape
    spans = [(n - 1) * dilation + 1 for n, dilation in zip(taps, dilations, strict=True)]
    x, mode, sizes = padded_for_windows(x, constant(0, FLOAT32), spans, strides, padding)
    shape, bias = (x.shape[0], *sizes, features), constant(np.zeros(features), FLOAT32)
    options = {"padding": mode}
    for letter, stride, dilation in zip("DHW"[-len(taps) :], strides, dilations, strict=True):
        options |= {f"stride{letter}": stride, f"dilation{letter}Factor": dilation}
    if len(taps) == 3:
        if groups != 1:
            raise UnsupportedOpError("LiteRT has no groups in a convolution over three axes")
        return _unclamped(emit("CONV_3D", [x, transpose(kernel, [1, 2, 3, 4, 0]), bias], shape, **options))
    code = "CONV_2D"
    if groups > 1 and depth == 1:
        code, kernel, options["depthMultiplier"] = (
            "DEPTHWISE_CONV_2D",
            transpose(kernel, [3, 1, 2, 0]),
            features // groups,
        )
    y = emit(code, [x, kernel, bias], shape, **options)
    return y if kernel.read else _unclamped(y)


def _unclamped(y: Tensor) -> Tensor:
    """XNNPACK leaves some convolutions to LiteRT's own kernels, which give the largest float for infinity and NaN."""
    return select(compare(absolute(y), "LT", np.finfo(np.float32).max), y, multiply(y, math.inf))


def _transposed_convolution(x: Tensor, kernel: Tensor, gaps: Sequence[int], padding: Any) -> Tensor:
    """The kernel gives every position that a tap reaches, which is then cut to the padding."""
    features, *taps, _ = kernel.shape
    sizes = [(size - 1) * gap + n for size, gap, n in zip(x.shape[1:3], gaps, taps, strict=True)]
    shape, options = (x.shape[0], *sizes, features), {"padding": VALID, "strideH": gaps[0], "strideW": gaps[1]}
    y = emit("TRANSPOSE_CONV", [integers(shape), reverse(kernel, [1, 2]), x], shape, FLOAT32, **options)
    y = y if kernel.read else _unclamped(y)
    low, high = (np.array(padding).T - np.array(taps) + 1).tolist()
    return pad(y, constant(0, FLOAT32), [0, *low, 0], [0, *high, 0])
