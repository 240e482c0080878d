"""Decides which large static sizes a probe may make small: those that no constant or attribute depends on.

Sizes go by their number, so equal ones stay equal. One that a Reshape splits stays the product of its parts.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, pairwise
from operator import mul

from converter import dims
from converter.fusion.probe.symbols import BROADCASTING
from converter.graph import Node, Value
from converter.graph.ir import Graph

_SMALL_ENOUGH = 4096
"""Graphs with no larger tensor run as they are."""
_SMALL_SIZE = 8

TARGET_PORT = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0}
"""The operand that states the shape of the result, and is computed anew for the small sizes."""

_ANY_SIZE = BROADCASTING | frozenset(
    "Abs BatchNormalization Cast Ceil Celu Clip ConstantOfShape Cos Cosh Elu Erf Exp Flatten Floor Gelu HardSigmoid "  # noqa: SIM905
    "HardSwish Identity InstanceNormalization IsInf IsNaN LeakyRelu Log LogSoftmax LpNormalization Mish Neg Not "
    "Reciprocal ReduceMax ReduceMean ReduceMin Relu Reshape Round Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign "
    "Sqrt Squeeze Swish Tan Tanh ThresholdedRelu Transpose Unsqueeze GlobalAveragePool GlobalMaxPool".split()
)
_SUMS = frozenset(
    "Conv ConvTranspose Einsum Gemm MatMul LpNormalization ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSum "  # noqa: SIM905
    "ReduceSumSquare".split()
)
_MEANS = frozenset("ReduceMean LayerNormalization RMSNormalization InstanceNormalization GlobalAveragePool".split())  # noqa: SIM905


def shrunk_sizes(graphs: Sequence[Graph], least: int) -> dict[int, int]:
    """The size that stands for each size of these flattened graphs. Those left out stay."""
    nodes = [node for graph in graphs for node in graph.nodes]
    shapes = {_shape(value) for node in nodes for value in (*node.operands, *node.outputs)}
    if max(map(math.prod, shapes), default=0) <= _SMALL_ENOUGH:
        return {}
    pinned = {size for node in nodes for size in _depended_on(node)}
    if any(node.op_type in _SUMS for node in nodes):
        # A sum and a mean differ by the count, which may be hidden in any constant.
        pinned.update(size for node in nodes if node.op_type in _MEANS for size in _averaged(node))
    products = {item for node in nodes if node.op_type in ("Reshape", "Flatten") for item in _products(node, pinned)}
    sizes = sorted({size for shape in (*shapes, *(parts for _, parts in products)) for size in shape})
    while True:
        for whole, parts in sorted(products, reverse=True):
            pinned.update(parts if whole in pinned else ())
        unused = (size for size in count(least) if size not in sizes)
        parts_of = dict(sorted(products))
        small: dict[int, int] = {}
        for size in sizes:
            if size in parts_of:
                small[size] = math.prod(small[part] for part in parts_of[size])
            else:
                small[size] = size if size in pinned or size <= _SMALL_SIZE else min(size, next(unused))
        broken = {whole for whole, parts in products if small[whole] != math.prod(small[part] for part in parts)}
        if not broken:
            return small
        pinned |= broken


def _shape(value: Value) -> tuple[int, ...]:
    return tuple(size for size in value.shape or () if isinstance(size, int))


def _depended_on(node: Node) -> Iterator[int]:
    operands, result = node.operands, _shape(node.output)
    yield from (size for value in operands if value.is_constant for size in _shape(value))
    everything = [size for value in (*operands, *node.outputs) for size in _shape(value)]
    match node.op_type:
        case _ if not all(dims.is_static(value.shape) for value in (*operands, *node.outputs)):
            yield from everything
        case "Conv" | "ConvTranspose" if not node.attrs.get("output_shape"):
            yield from _shape(operands[1])[2:]
            if node.attrs["group"] > 1:
                yield from (*_shape(operands[1]), _shape(operands[0])[1], result[1])
        case "Slice" | "Split" | "Concat" | "Pad" | "Tile":
            data = operands if node.op_type == "Concat" else operands[:1]
            for sizes in zip(*map(_shape, (*data, *node.outputs)), strict=True):
                yield from sizes if len(set(sizes)) > 1 else ()
        case "Gather":
            # Indices that are an input of the probe are drawn to fit.
            if operands[1].is_constant or operands[1].producer:
                yield _shape(operands[0])[node.attrs["axis"]]
        case "Trilu" if len(operands) == 1 or operands[1].scalar in (-1, 0, 1):
            pass
        case op_type if op_type not in _ANY_SIZE and op_type not in _SUMS:
            yield from everything


def _averaged(node: Node) -> tuple[int, ...]:
    shape = _shape(node.operands[0])
    if node.op_type != "ReduceMean":
        return shape[node.attrs.get("axis", 2) :]
    axes = node.operands[1].elements if len(node.operands) > 1 else None
    return tuple(shape[axis] for axis in axes) if axes and dims.is_static(node.operands[0].shape) else shape


def _products(node: Node, pinned: set[int]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each size of a reshape as a product of the finest parts that both of its shapes are made of."""
    shapes = _shape(node.operands[0]), _shape(node.output)
    ends = [[1, *accumulate(shape, mul)] for shape in shapes]
    cuts = sorted({*ends[0], *ends[1]})
    if cuts[0] == 0 or any(b % a for a, b in pairwise(cuts)):
        pinned.update(*shapes)
        return
    for start, end in (*pairwise(ends[0]), *pairwise(ends[1])):
        parts = sorted(b // a for a, b in pairwise(cuts) if start <= a and b <= end)
        if len(parts) > 1:
            yield end // start, tuple(parts)
