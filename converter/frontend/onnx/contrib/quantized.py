"""Quantised contrib ops: block-quantised weights, integer products, and the QLinear family."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.frontend.onnx.contrib.registry import Count, contrib_op, ranked_shape, refuse_if
from converter.fused import quantized
from converter.fused.operands import plus
from converter.graph import Value, constant, op
from converter.graph.shapes.rules import axis_of

_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]
_BNB_LEVELS = [*_FP4, *(-level for level in _FP4)], _NF4
"""What the sixteen codes of bitsandbytes' two formats stand for."""
_LSTM_ATTRIBUTES = {"hidden_size", "clip", "activations", "activation_alpha", "activation_beta"}


def unpacked(packed: Value, bits: int) -> Value:
    """Splits each byte along the last axis, low bits first."""
    if bits not in (2, 4, 8):
        raise UnsupportedOpError(f"it has {bits} bits per weight, not 2, 4 or 8")
    return quantized.unpacked(packed, bits)


def leading(x: Value, size: dims.Size, axis: int) -> Value:
    return x if x.known_shape[axis] == size else op.Slice(x, [0], [size], [axis])


@contrib_op("MatMulNBits", widen=True)
def matmul_n_bits(
    a: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: Count,
    N: Count,
    block_size: Count,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` only permits lower precision, so it is ignored."""
    refuse_if(weight_prepacked=weight_prepacked, empty_weights=0 in packed.known_shape)
    # onnxruntime does not take the zero points by `g_idx`, so nothing could confirm a reading of the two together.
    refuse_if(g_idx=groups and zeros)
    blocks = dims.ceildiv(K, block_size)
    levels = op.CastLike(unpacked(op.Reshape(packed, [N, blocks, -1]), bits), scales)
    zero: Value | int = 2 ** (bits - 1)
    if zeros is not None:
        zeros = op.Reshape(zeros, [N, -1])
        zeros = leading(unpacked(zeros, bits), blocks, 1) if zeros.dtype == np.uint8 else zeros
        zero = op.Unsqueeze(op.CastLike(zeros, scales), [2])
    scales = op.Reshape(scales, [N, blocks, 1])
    if groups is not None:
        # Each column names the block whose scale it takes.
        levels, groups = op.Unsqueeze(leading(op.Reshape(levels, [N, -1]), K, 1), [2]), leading(groups, K, 0)
        scales = op.Gather(scales, groups, axis=1)
    weights = op.Reshape((levels - zero) * scales, [N, -1])
    return plus(a @ op.Transpose(leading(weights, K, 1), perm=(1, 0)), bias)


@contrib_op("GatherBlockQuantized", whole=True)
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    shape, is_packed = data.known_shape, data.dtype == np.uint8
    along, blocked = axis_of(gather_axis, len(shape)), axis_of(quantize_axis, len(shape))
    if block_size < 0 or scales.rank != len(shape) or (is_packed and bits < 8 and along == len(shape) - 1):
        raise InvalidProgramError("its block_size, its axes or the rank of its scales do not fit its data")
    inside = (indices >= -shape[along]) & (indices < shape[along])
    indices = op.Where(inside, indices, 0)
    indices, added = op.Where(indices < 0, indices + shape[along], indices), len(indices.known_shape) - 1

    def gathered(table: Value, rows: Value, *, holds_levels: bool) -> Value:
        found = op.Gather(table, rows, axis=along)
        return op.CastLike(unpacked(found, bits) if is_packed else found, scales) if holds_levels else found

    levels = gathered(data, indices, holds_levels=True)

    def per_element(table: Value, *, holds_levels: bool) -> Value:
        """A size of 1 serves a whole axis."""
        is_shared = table.known_shape[along] == 1
        rows = indices * 0 if is_shared else indices / block_size if along == blocked else indices
        found, axis = gathered(table, rows, holds_levels=holds_levels), blocked + added * (blocked > along)
        if along == blocked or not block_size:
            return found
        return op.Gather(found, op.Range(0, levels.known_shape[axis], 1) / block_size, axis=axis)

    zero = per_element(zeros, holds_levels=True) if zeros else 2 ** (bits - 1) if is_packed else 0
    values = (levels - zero) * per_element(scales, holds_levels=False)
    return op.Where(op.Reshape(inside, [*indices.known_shape, *[1] * (len(shape) - 1 - along)], allowzero=1), values, 0)


@contrib_op("MatMulBnb4", widen=True, whole=True)
def matmul_bnb4(
    a: Value,
    packed: Value,
    scales: Value,
    *,
    K: Count,
    N: Count,
    block_size: Count,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """The blocks run through the flat weights, and each byte has its first code in the high bits."""
    refuse_if(quant_type=quant_type not in (0, 1), transB=not transB)
    codes = op.Cast(op.Gather(unpacked(op.Reshape(packed, [-1, 1]), 4), [1, 0], axis=1), to=np.int32)
    levels, blocks = op.Gather(constant(_BNB_LEVELS[quant_type], a.dtype), codes), dims.ceildiv(N * K, block_size)
    levels = op.Pad(op.Reshape(levels, [-1]), [0, blocks * block_size - dims.product(levels.known_shape)])
    weights = op.Reshape(levels, [blocks, block_size]) * op.Reshape(scales, [blocks, 1])
    weights = op.Reshape(leading(op.Reshape(weights, [-1]), N * K, 0), [N, K])
    return a @ op.Transpose(weights, perm=(1, 0))


@contrib_op("MatMulIntegerToFloat", widen=True)
def dequantized_product(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    return plus(op.CastLike(op.MatMulInteger(a, b, a_zero, b_zero), a_scale) * (a_scale * b_scale), bias)


@contrib_op("DynamicQuantizeMatMul")
def dynamic_matmul(a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None) -> Value:
    levels, a_scale, a_zero = op.DynamicQuantizeLinear(a, outputs=3)
    return dequantized_product(levels, b, a_scale, b_scale, a_zero, b_zero, bias)


@contrib_op("DynamicQuantizeLSTM", like="LSTM")
def dynamic_lstm(*inputs: Value | None, direction: str = "forward", input_forget: int = 0, **attrs: Any) -> list[Value]:
    """An LSTM whose weights are stored transposed, followed by a scale and a zero point for each of the two."""
    from converter.lowering.recurrent import lstm

    refuse_if(**dict.fromkeys(attrs.keys() - _LSTM_ATTRIBUTES, True))
    x, w, r, *rest = inputs
    if x is None or len(inputs) != 12:
        raise InvalidProgramError("it needs X, and the scales and zero points of W and R")
    ranked_shape(x, 3)

    def product(port: int, index: int, x: Value, weights: Value) -> Value:
        scale, zero = (op.Gather(parameter, index) for parameter in inputs[6 + 2 * port :][:2])
        return dynamic_matmul(x, weights, scale, zero)

    operands = [x, *(op.Transpose(weights, perm=(0, 2, 1)) for weights in (w, r)), *rest[:5]]
    return lstm(*operands, direction=direction, input_forget=input_forget, layout=0, product=product, **attrs)


@contrib_op("QuantizeLinear")
def quantize(x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    return op.QuantizeLinear(x, scale, zero, axis=axis)


@contrib_op("DequantizeLinear")
def dequantize(x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    return op.DequantizeLinear(x, scale, zero, axis=axis)


def _in_floats(compute: Callable[..., Value], counts: Container[int], *operands: Value | None) -> Value:
    """`operands` are (levels, scale, zero point) for each input, then the scale and zero point of the result.

    `counts` are the numbers of inputs that `compute` takes.
    """
    *inputs, scale, zero = operands + (None,) * ((2 - len(operands)) % 3)
    if len(inputs) // 3 not in counts:
        raise InvalidProgramError(f"it cannot have {len(operands)} inputs")
    floats = [op.DequantizeLinear(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return op.QuantizeLinear(compute(*floats), scale, zero or np.zeros((), inputs[0] and inputs[0].dtype))


def _expand_in_floats(op_type: str) -> None:
    @contrib_op(f"QLinear{op_type}", like=op_type)
    def expand(*operands: Value | None, channels_last: int = 0, **attrs: Any) -> Value:
        def compute(x: Value, *others: Value) -> Value:
            if not channels_last:
                return getattr(op, op_type)(x, *others, **attrs)
            last = len(x.known_shape) - 1
            pooled = getattr(op, op_type)(op.Transpose(x, perm=(0, last, *range(1, last))), **attrs)
            return op.Transpose(pooled, perm=(0, *range(2, last + 1), 1))

        return _in_floats(compute, (1, 2), *operands)


for _op_type in ("Add", "Mul", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool"):
    _expand_in_floats(_op_type)


@contrib_op("QLinearConcat")
def concat(scale: Value, zero: Value, *inputs: Value, axis: int) -> Value:
    return _in_floats(lambda *parts: op.Concat(*parts, axis=axis), range(1, len(inputs)), *inputs, scale, zero)


@contrib_op("QLinearWhere")
def where(condition: Value, *operands: Value) -> Value:
    return _in_floats(lambda x, y: op.Where(condition, x, y), (2,), *operands)


@contrib_op("QLinearSoftmax")
def softmax(*operands: Value | None, opset: int, axis: int = -1) -> Value:
    def compute(x: Value) -> Value:
        if opset >= 13:
            return op.Softmax(x, axis=axis)
        return op.Reshape(op.Softmax(op.Flatten(x, axis=axis), axis=1), op.Shape(x), allowzero=1)

    return _in_floats(compute, (1,), *operands)


@contrib_op("QGemm")
def gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = (op.Transpose(x, perm=(1, 0)) if flipped else x for x, flipped in ((a, transA), (b, transB)))
    y = op.CastLike(plus(op.MatMulInteger(a, b, a_zero, b_zero), bias), a_scale) * (a_scale * b_scale * alpha)
    return y if y_scale is None else op.QuantizeLinear(y, y_scale, y_zero)
