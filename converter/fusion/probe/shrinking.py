"""Decides which large static sizes a probe may make small: those that no constant or attribute depends on.

Equal sizes shrink to equal ones. One that a Reshape splits stays the product of its parts.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from converter import dims
from converter.fusion.probe.axes import Axes, Axis, is_tangled
from converter.fusion.probe.symbols import BROADCASTING, averaged
from converter.graph import Node, Value
from converter.graph.ir import Graph

_SMALL_ENOUGH = 4096
"""Graphs with no larger tensor run as they are."""
_SMALL_SIZE = 8
_MOST_INSPECTED = 4 << 20

TARGET_PORT = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0}
"""The operand that states the shape of the result, and is computed anew for the small sizes."""

_ANY_SIZE = BROADCASTING | frozenset(
    "Abs BatchNormalization Cast Ceil Celu Clip ConstantOfShape Cos Cosh Elu Erf Exp Flatten Floor Gelu HardSigmoid "
    "HardSwish Identity InstanceNormalization IsInf IsNaN LeakyRelu Log LogSoftmax LpNormalization Mish Neg Not "
    "Reciprocal ReduceMax ReduceMean ReduceMin Relu Reshape Round Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign "
    "Sqrt Squeeze Swish Tan Tanh ThresholdedRelu Transpose Unsqueeze GlobalAveragePool GlobalMaxPool "
    "BitShift BitwiseAnd DynamicQuantizeLinear MatMulInteger QLinearMatMul".split()
)
_SUMS = frozenset(
    "Conv ConvTranspose Einsum Gemm MatMul LpNormalization ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSum "
    "ReduceSumSquare".split()
)


def shrunk_shapes(graphs: Sequence[Graph], least: int) -> dict[Value, tuple[int, ...]]:
    """The small fixed sizes of each value of these flattened graphs. It is empty if they run as they are."""
    nodes = [node for graph in graphs for node in graph.nodes]
    values = {value for graph in graphs for node in graph.walk() for value in (*node.operands, *node.outputs)}
    if max((math.prod(fixed_shape(value)) for value in values), default=0) <= _SMALL_ENOUGH:
        return {}
    axes = Axes(graphs)
    nodes = [node for graph in graphs for node in graph.walk()] if axes.are_apart else nodes
    pinned = {axis for node in nodes for axis in _depended_on(node, axes)}
    constants = {value for node in nodes for value in node.operands if value.is_constant}
    pinned.update(axis for value in constants if not can_be_cropped(value) for axis in axes.of(value))
    if any(node.op_type in _SUMS for node in nodes):
        # A sum and a mean differ by the count, which may be hidden in any constant.
        means = ((node.operands[0], sizes) for node in nodes if (sizes := averaged(node)))
        pinned.update(axis for x, sizes in means for axis in axes.of(x) if axis.size in sizes)
    shapes = {value: axes.of(value) for value in (*values, *(value for graph in graphs for value in graph.inputs))}
    small = _small_sizes({axis for value in values for axis in shapes[value]}, axes.products, pinned, least)
    return {value: tuple(small.get(axis, axis.size) for axis in shape) for value, shape in shapes.items()}


def _small_sizes(
    axes: set[Axis], products: set[tuple[Axis, tuple[Axis, ...]]], pinned: set[Axis], least: int
) -> dict[Axis, int]:
    ordered = sorted(axes.union(*(parts for _, parts in products)))
    sizes = {axis.size for axis in ordered}
    while True:
        for whole, parts in sorted(products, reverse=True):
            pinned.update(parts if whole in pinned else ())
        unused = (size for size in count(least) if size not in sizes)
        parts_of = dict(sorted(products))
        small: dict[Axis, int] = {}
        stand_ins: dict[int, int] = {}
        for axis in ordered:
            if axis in parts_of:
                small[axis] = math.prod(small[part] for part in parts_of[axis])
            elif axis in pinned or axis.size <= _SMALL_SIZE:
                small[axis] = axis.size
            else:
                stand_ins[axis.size] = small[axis] = stand_ins.get(axis.size) or min(axis.size, next(unused))
        broken = {whole for whole, parts in products if small[whole] != math.prod(small[part] for part in parts)}
        if not broken:
            return small
        pinned |= broken


def is_depthwise(node: Node) -> bool:
    """Then its `group` is the number of channels, and shrinks with them."""
    return node.op_type in ("Conv", "ConvTranspose") and fixed_shape(node.operands[1])[:2] == (node.attrs["group"], 1)


def can_be_cropped(constant: Value) -> bool:
    """Whether its leading corner is the same constant for smaller sizes: 0, 1, 2..., uniform, or a causal mask."""
    shape = fixed_shape(constant)
    if not _SMALL_SIZE < max(shape, default=0) <= math.prod(shape) <= _MOST_INSPECTED:
        return False
    array = np.asarray(constant.constant)
    if array.size == max(shape) and np.array_equal(array.ravel(), np.arange(array.size)):
        return True
    if len(shape) < 2 or min(shape[-2:]) < 2:
        return bool(np.all(array == array.item(0)))
    corner = array.reshape(-1, *shape[-2:])[0]
    below, within = (np.tri(shape[-2], shape[-1], offset, dtype=bool) for offset in (-1, 0))
    return bool(np.all(array == np.where(below, corner[1, 0], np.where(within, corner[0, 0], corner[0, 1]))))


def fixed_shape(value: Value) -> tuple[int, ...]:
    """In a flattened graph, only a size that depends on data is left out."""
    return tuple(size for size in value.shape or () if isinstance(size, int))


def _depended_on(node: Node, axes: Axes) -> Iterator[Axis]:
    operands, result = node.operands, axes.of(node.output)
    values = [*operands, *node.outputs]
    everything = [axis for value in values for axis in axes.of(value)]
    is_known = all(value.shape is not None if axes.are_apart else dims.is_static(value.shape) for value in values)
    match node.op_type:
        case _ if not is_known:
            yield from everything
        case "Conv" | "ConvTranspose" if not node.attrs.get("output_shape"):
            yield from axes.of(operands[1])[2:]
            if node.attrs["group"] > 1 and not is_depthwise(node):
                yield from (*axes.of(operands[1]), axes.of(operands[0])[1], result[1])
        case "QLinearConv" if node.attrs["group"] == 1:
            yield from axes.of(operands[3])[2:]
        case "QuantizeLinear" | "DequantizeLinear":
            # The length of a block stays, and so then must the axis that is cut into blocks.
            if node.attrs["block_size"]:
                yield from (axis for value in operands[:2] for axis in axes.at(value, node.attrs["axis"]))
        case "Slice" | "Split" | "Concat" | "Pad" | "Tile":
            data = [*(operands if node.op_type == "Concat" else operands[:1]), *node.outputs]
            for index, sizes in enumerate(zip(*(value.known_shape for value in data), strict=True)):
                yield from (axis for value in data for axis in axes.at(value, index) if len(set(sizes)) > 1)
        case "Gather":
            # Indices that are an input of the probe are drawn to fit.
            if operands[1].is_constant or operands[1].producer or axes.are_apart:
                yield from axes.at(operands[0], node.attrs["axis"])
        case "TopK" | "GatherElements" | "ScatterElements" if axes.are_apart:
            indexed = (value for value in values if value.rank == node.output.rank)
            yield from (axis for value in indexed for axis in axes.at(value, node.attrs["axis"]))
        case "ScatterND" | "GatherND" if axes.are_apart and isinstance(depth := operands[1].known_shape[-1], int):
            yield from axes.at(operands[0], *range(node.attrs.get("batch_dims", 0) + depth))
            yield from axes.of(operands[1])
        case "Loop" if axes.are_apart:
            pass
        case "Attention" if len(node.inputs) <= 4:
            for shape in map(axes.of, operands[:3]):
                yield from shape[1::2] if len(shape) == 4 else shape[2:]
        case "RotaryEmbedding":
            yield from (axes.of(value)[-1] for value in operands[:3])
        case "GroupNormalization":
            yield result[1]
        case "Trilu" if len(operands) == 1 or operands[1].scalar in (-1, 0, 1):
            pass
        case "Reshape" | "Flatten" if is_tangled(node):
            yield from (*axes.of(operands[0]), *result)
        case op_type if op_type not in _ANY_SIZE and op_type not in _SUMS:
            yield from everything
