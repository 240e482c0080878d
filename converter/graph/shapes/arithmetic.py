"""Shapes of elementwise ops, reductions and products."""

from functools import partial

from converter import dims
from converter.dims import Shape, Size
from converter.graph.einsum import einsum_labels
from converter.graph.ir import Value
from converter.graph.shapes.rules import axes_of, axis_of, fresh_size, same_size, shape_rule, sizes_in


@shape_rule(
    "Abs Cast Ceil Clip Cos CumSum Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity InstanceNormalization "
    "IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round ScatterND Sigmoid Sign Sin Softplus Sqrt Tanh Trilu"
)
def unchanged(x: Value, *others: Value | None) -> Shape:
    return x.known_shape


@shape_rule("Softmax LogSoftmax Hardmax")
def along_axis(x: Value, *, axis: int) -> Shape:
    axis_of(axis, len(x.known_shape))
    return x.known_shape


@shape_rule(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min "
    "Mod Mul Or Pow Sub Sum Where Xor"
)
def broadcasting(*operands: Value) -> Shape:
    return dims.broadcast_shapes(*(operand.known_shape for operand in operands))


@shape_rule(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)
def reduction(x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int) -> list[Shape | None]:
    shape = x.known_shape
    reduced = [] if axes is None or axes.shape == (0,) else axes_of(axes, len(shape))
    if reduced is None:
        return [tuple(size if size == 1 else fresh_size() for size in shape) if keepdims else None]
    if not reduced and not noop_with_empty_axes:
        reduced = list(range(len(shape)))
    return [tuple(1 if i in reduced else size for i, size in enumerate(shape) if keepdims or i not in reduced)]


@shape_rule("MatMul MatMulInteger")
def matmul(a: Value, b: Value, *zero_points: Value | None) -> Shape:
    left, right = a.known_shape, b.known_shape
    if not left or not right:
        raise ValueError("it cannot multiply scalars")
    same_size(left[-1], right[-2:][0])
    return (*dims.broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))


@shape_rule("Einsum")
def einsum(*operands: Value, equation: str) -> Shape:
    terms, result = einsum_labels(equation, [len(operand.known_shape) for operand in operands])
    sizes: dict[str, Size] = {}
    for label, size in zip("".join(terms), (size for operand in operands for size in operand.known_shape), strict=True):
        sizes[label] = dims.broadcast(sizes.get(label, 1), size)
    return tuple(sizes[label] for label in result)


@shape_rule("LRN")
def across_channels(x: Value, *, size: int) -> Shape:
    if len(x.known_shape) < 2 or size < 1:
        raise ValueError("it needs an axis of channels and a positive size")
    return x.known_shape


def recurrent(gates: int, x: Value, w: Value, r: Value, *others: Value | None, hidden_size: int | None = None) -> None:
    """ONNX infers the shapes from `hidden_size`, and does not compare it with the weights."""
    hidden = same_size(r.known_shape[-1], r.known_shape[-1] if hidden_size is None else hidden_size)
    for weights in (w, r):
        same_size(weights.known_shape[1], gates * hidden)
    # The bias, the lengths, the two initial states and the peepholes.
    for operand, widths in zip(others, (2 * gates, None, 1, 1, 3), strict=False):
        if operand and widths:
            same_size(operand.known_shape[-1], widths * hidden)


for _op_type, _gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
    shape_rule(_op_type)(partial(recurrent, _gates))


@shape_rule("TopK")
def top_k(x: Value, k: Value, *, axis: int) -> Shape:
    shape: list[Size] = list(x.known_shape)
    length, shape[axis] = shape[axis_of(axis, len(shape))], (sizes_in(k) or [fresh_size()])[0]
    if dims.bounds(length - shape[axis])[1] < 0:
        raise ValueError(f"it cannot take {shape[axis]} of {length} elements")
    return tuple(shape)
