"""Products and look-ups with quantised weights, each of which stands for (level - zero) * scale."""

from typing import Any

import numpy as np

from converter import dims
from converter.errors import InvalidParameterError
from converter.fused.operands import cast_like, plus, reshaped, widened
from converter.graph import Value, fused_op, op


def unpacked(packed: Value, bits: int) -> Value:
    """Splits each byte along the last axis, low bits first."""
    if bits == 8:
        return packed
    *rows, width = packed.known_shape
    shifted = op.BitShift(op.Unsqueeze(packed, [-1]), list(range(0, 8, bits)), direction="RIGHT")
    return reshaped(op.BitwiseAnd(shifted, 2**bits - 1), [*rows, width * (8 // bits)])


@fused_op
def block_quantized_matmul(x: Value, levels: Value, scale: Value, zero: Value | None = None, *, bits: int) -> Value:
    """x @ weightsᵀ, where each row of the weights is cut into blocks that have a scale and a zero of their own.

    `levels` is uint8 [outputs, blocks, bytes], each byte with 8 / `bits` levels, low bits first. `scale` and `zero` are
    [outputs, blocks]. The zero is by default the middle level. Levels beyond the width of `x` are unused.
    """
    if bits not in (2, 4, 8) or levels.dtype != np.uint8 or levels.rank != 3:
        raise InvalidParameterError(
            f"levels must be 2, 4 or 8 bits in uint8 of rank 3, not {bits} in {levels.type_text}"
        )
    wide, (outputs, blocks, _) = widened(x), levels.known_shape
    centre = 2 ** (bits - 1) if zero is None else op.Unsqueeze(cast_like(zero, wide), [2])
    weights = (cast_like(unpacked(levels, bits), wide) - centre) * op.Unsqueeze(cast_like(scale, wide), [2])
    weights, depth = reshaped(weights, [outputs, blocks * weights.known_shape[2]]), x.known_shape[-1]
    if dims.is_static([depth]) and depth != weights.known_shape[1]:
        weights = op.Slice(weights, [0], [depth], [1])
    return cast_like(wide @ op.Transpose(weights, perm=(1, 0)), x)


@fused_op
def dynamic_quantize(x: Value) -> list[Value]:
    """uint8 levels, and the scale and the zero with which they span the range of `x` and 0."""
    return op.DynamicQuantizeLinear(x, outputs=3)


@fused_op
def dynamic_quantized_matmul(x: Value, levels: Value, scale: Value, zero: Value | None = None) -> Value:
    """Quantises `x` as `dynamic_quantize` does, multiplies it by 8-bit `levels` [inputs, outputs] exactly, and scales.

    `scale` and `zero` are single numbers, or one for each output.
    """
    x_levels, x_scale, x_zero = dynamic_quantize(x)
    return op.Cast(op.MatMulInteger(x_levels, levels, x_zero, zero), to=np.float32) * (x_scale * scale)


@fused_op
def quantized_matmul(
    x: Value,
    levels: Value,
    scale: Value,
    zero: Value | None = None,
    x_scale: Value | None = None,
    x_zero: Value | None = None,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    transposed: bool = False,
) -> Value:
    """x @ weights + bias. The weights are [inputs, outputs] or `transposed`, with one scale or one for each output.

    With `x_scale`, `x` is levels too. With `y_scale` and `y_zero`, so is the result.
    """
    weights = op.DequantizeLinear(levels, scale, zero, axis=int(not transposed))
    y = _real(x, x_scale, x_zero) @ (op.Transpose(weights, perm=(1, 0)) if transposed else weights)
    return _levels(plus(y, bias), y_scale, y_zero)


@fused_op
def quantized_conv(
    x: Value,
    levels: Value,
    scale: Value,
    zero: Value | None = None,
    x_scale: Value | None = None,
    x_zero: Value | None = None,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    group: int = 1,
    strides: tuple[int, ...] | None = None,
    dilations: tuple[int, ...] | None = None,
    pads: tuple[int, ...] | None = None,
    auto_pad: str = "NOTSET",
) -> Value:
    """ONNX's Conv, on operands like those of `quantized_matmul`. The weights are [outputs, inputs, taps...]."""
    geometry: Any = {"group": group, "strides": strides, "dilations": dilations, "pads": pads, "auto_pad": auto_pad}
    y = op.Conv(_real(x, x_scale, x_zero), op.DequantizeLinear(levels, scale, zero, axis=0), bias, **geometry)
    return _levels(y, y_scale, y_zero)


@fused_op
def quantized_embedding(indices: Value, levels: Value, scale: Value, zero: Value | None = None) -> Value:
    """Rows of a table of `levels`, dequantised by one scale and zero, or by one for each row."""
    rows = op.Gather(levels, indices)
    if dims.product(scale.known_shape) == 1:
        return op.DequantizeLinear(rows, scale, zero)
    own_scale, own_zero = (each and op.Unsqueeze(op.Gather(each, indices), [-1]) for each in (scale, zero))
    centred = op.Cast(rows, to=np.float32) - (op.Cast(own_zero, to=np.float32) if own_zero else 0)
    return cast_like(centred * widened(own_scale or scale), scale)


def _real(x: Value, scale: Value | None, zero: Value | None) -> Value:
    return x if scale is None else op.DequantizeLinear(x, scale, zero)


def _levels(y: Value, scale: Value | None, zero: Value | None) -> Value:
    return y if scale is None else op.QuantizeLinear(y, scale, zero)
