"""Quantising, dequantising, and products of integers."""

from typing import Any

import ml_dtypes
import numpy as np

from converter import dims
from converter.errors import InvalidProgramError
from converter.fused.operands import widened
from converter.graph import Value, is_float, op
from converter.graph.schemas import numpy_type
from converter.lowering import primitives
from converter.lowering.convolution import checked_windows, with_bias
from converter.lowering.expansion import along, expands
from converter.lowering.taps import flat_taps


def _is_single(parameter: Value) -> bool:
    return all(size == 1 for size in parameter.known_shape)


def _spread(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, for the tensor, for each slice along `axis`, or for each block, made to broadcast."""
    if _is_single(parameter):
        return op.Reshape(parameter, [])
    if not block_size:
        return along(parameter, axis, x)
    shape, axis = list(parameter.known_shape), axis % len(x.known_shape)
    wanted = [dims.ceildiv(size, block_size) if at == axis else size for at, size in enumerate(x.known_shape)]
    misfits = (dims.is_static(pair) and pair[0] not in (1, pair[1]) for pair in zip(shape, wanted, strict=False))
    if len(shape) != len(wanted) or any(misfits):
        raise InvalidProgramError(f"{parameter.type_text} does not fit {x.type_text} in blocks of {block_size}")
    copies = op.Expand(op.Unsqueeze(parameter, [axis + 1]), [*shape[: axis + 1], block_size, *shape[axis + 1 :]])
    shape[axis] *= block_size
    return op.Slice(op.Reshape(copies, shape, allowzero=1), [0], [x.known_shape[axis]], [axis])


def _levels(x: Value, zero: Value | None, dtype: Any, saturate: int = 1) -> Value:
    """Rounds numbers that are scaled already, and saturates them to `dtype`."""
    x = widened(x) if is_float(dtype) else op.Round(widened(x))
    if zero is not None:
        x = x + op.CastLike(zero, x)
    if is_float(dtype):
        return op.Cast(x, to=dtype, saturate=saturate)
    limits = ml_dtypes.iinfo(dtype)
    return op.Cast(op.Clip(x, limits.min, limits.max), to=dtype)


@expands("QuantizeLinear")
def quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int,
    block_size: int,
    saturate: int,
    precision: int,
    output_dtype: int,
    results: list[Value],
) -> Value:
    dtype = numpy_type(precision) if precision else scale.dtype
    if dtype is None or not is_float(dtype) or dtype.itemsize == 1:
        dtype = np.dtype(np.float32)
    scaled = primitives.divide(op.Cast(x, to=dtype), _spread(op.Cast(scale, to=dtype), x, axis, block_size))
    zero = zero and _spread(op.Cast(zero, to=np.float32), x, axis, block_size)
    return _levels(scaled, zero, results[0].dtype, saturate)


@expands("DequantizeLinear")
def dequantize(
    x: Value, scale: Value, zero: Value | None = None, *, axis: int, block_size: int, output_dtype: int
) -> Value:
    exact = np.float32 if is_float(x.dtype) else np.int32
    levels = _centred(x, zero and _spread(op.Cast(zero, to=exact), x, axis, block_size), exact)
    y = op.Cast(levels, to=np.float32) * _spread(op.Cast(scale, to=np.float32), x, axis, block_size)
    return op.Cast(y, to=output_dtype or scale.dtype)


@expands("DynamicQuantizeLinear")
def dynamic_quantize(x: Value) -> list[Value]:
    low, high = op.Min(op.ReduceMin(x, keepdims=0), 0), op.Max(op.ReduceMax(x, keepdims=0), 0)
    scale = op.Where(op.Equal(low, high), 1, primitives.divide(high - low, op.Identity(255.0)))
    zero = op.Round(op.Clip(-low / scale, 0, 255))
    return [_levels(primitives.divide(x, scale), zero, np.dtype(np.uint8)), scale, op.Cast(zero, to=np.uint8)]


def _signed(x: Value, zero: Value | None) -> tuple[Value, Value]:
    """The same differences `x - zero`, with x as int8 and zero as int32."""
    zero = op.Cast(zero or np.int32(0), to=np.int32)
    if x.dtype == np.int8:
        return x, zero
    return op.Cast(op.Cast(x, to=np.int32) - 128, to=np.int8), zero - 128


def _per_row(parameter: Value) -> Value:
    if _is_single(parameter):
        return op.Reshape(parameter, [])
    return op.Unsqueeze(parameter, [1]) if parameter.rank == 1 else parameter


@expands("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    """The product stays in int8, which hardware has units for; sums of rows and columns account for the zero points."""
    vectors = [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1]
    a, a_zero = _signed(op.Unsqueeze(a, [0]) if a.rank == 1 else a, a_zero and _per_row(a_zero))
    b, b_zero = _signed(op.Unsqueeze(b, [1]) if b.rank == 1 else b, b_zero)
    y = primitives.integer_product(a, b)
    if b_zero.scalar != 0:
        y = y - op.ReduceSum(op.Cast(a, to=np.int32) - a_zero, [-1]) * b_zero
    if a_zero.scalar != 0:
        y = y - op.ReduceSum(op.Cast(b, to=np.int32), [-2]) * a_zero
    return op.Squeeze(y, vectors) if vectors else y


def _centred(x: Value, zero: Value | None, dtype: Any) -> Value:
    return op.Cast(x, to=dtype) if zero is None else op.Cast(x, to=dtype) - op.Cast(zero, to=dtype)


@expands("ConvInteger")
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, *, group: int, **attrs: Any
) -> Value:
    """A product with the patches of the input: XLA's CPU is some twenty times slower on an integer convolution."""
    windows = checked_windows(x, w, group=group, **attrs)
    (batch, channels, *sizes), (features, *taps) = x.known_shape, w.known_shape
    counts, depth, x_zero = [each.positions for each in windows], dims.product(taps), x_zero and op.Reshape(x_zero, [])
    # Taps in the padding read a spare last element, which is the zero point.
    flat = op.Pad(op.Reshape(x, [batch, channels, dims.product(sizes)], allowzero=1), [0, 1], x_zero, [2])
    patches = op.Gather(flat, flat_taps(windows), axis=2)
    patches = op.Reshape(patches, [batch, group, depth, dims.product(counts)], allowzero=1)
    if w_zero is not None and not _is_single(w_zero):
        w_zero = op.Reshape(w_zero, [group, features // group, 1])
    if features == group:
        # Depthwise: products of single rows would each cost a call.
        filters = _centred(op.Reshape(w, [group, depth, 1]), w_zero, np.int32)
        y = op.ReduceSum(_centred(patches, x_zero, np.int32) * filters, [2])
    else:
        y = matmul_integer(op.Reshape(w, [group, features // group, depth]), patches, w_zero, x_zero)
    return op.Reshape(y, [batch, features, *counts], allowzero=1)


@expands("QLinearMatMul")
def qlinear_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, y_scale: Value, y_zero: Value
) -> Value:
    if is_float(a.dtype) or is_float(b.dtype):
        product = _centred(a, _per_row(a_zero), np.float32) @ _centred(b, b_zero, np.float32)
    else:
        product = op.Cast(matmul_integer(a, b, a_zero, b_zero), to=np.float32)
    b_scale = op.Reshape(b_scale, []) if _is_single(b_scale) else b_scale
    factor = primitives.divide(widened(_per_row(a_scale)) * widened(b_scale), widened(_per_row(y_scale)))
    return _levels(product * factor, _per_row(y_zero), y_zero.dtype)


@expands("QLinearConv")
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **attrs: Any,
) -> Value:
    total = op.Cast(with_bias(conv_integer(x, w, x_zero, w_zero, **attrs), bias), to=np.float32)
    factor = _spread(primitives.divide(x_scale * w_scale, y_scale), total, 1)
    return _levels(total * factor, _spread(y_zero, total, 1), y_zero.dtype)
