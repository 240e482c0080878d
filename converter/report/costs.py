"""What each node of a finished graph holds and does, as far as its types tell without a run."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from converter import dims
from converter.accuracy.rounding import MOVING_OPS
from converter.accuracy.sizes import size_plans
from converter.graph.einsum import einsum_labels
from converter.graph.ir import Graph, Node, Value
from converter.graph.schemas import is_float

_Shape = tuple[int, ...]


class Costs:
    def __init__(self, graph: Graph, sizes: Mapping[str, int] | None = None) -> None:
        self._sizes = next(size_plans(graph, dict(sizes or {})), {})
        self._counted: set[Value] = set()
        symbols = (symbol for value in graph.inputs for size in value.shape or () for symbol in dims.symbols(size))
        self.assumed = {s.label or s.name: self._sizes[s.name] for s in symbols if s.name in self._sizes}
        """The size that each open dimension is taken to have."""

    def of(self, node: Node) -> dict[str, Any]:
        """A weight counts for the first node that asks. `operations` is None where a size depends on data."""
        weights = {value for value in _constants(node) if value not in self._counted}
        self._counted |= weights
        return {
            "weights": sum(value.data.nbytes for value in weights if value.data),
            "operations": _operations(node, self._sizes),
            "element_type": _narrowest_type(node),
        }

    def work(self, node: Node) -> tuple[int, int]:
        """The operations of its products alone, and the bytes that it reads and writes. 0 where they are unknown."""
        looks_up = any(each.op_type == "Gather" for each in (node.body.nodes[:1] if node.body else [node]))
        values = node.outputs * 2 if looks_up else (*node.operands, *node.outputs)
        shapes = ((value, _shape(value, self._sizes)) for value in values if value.dtype is not None)
        traffic = sum(math.prod(shape) * np.dtype(value.dtype).itemsize for value, shape in shapes if shape is not None)
        return _operations(node, self._sizes, only_products=True) or 0, traffic


def _constants(node: Node) -> Iterator[Value]:
    """A group holds the model's own nodes, but the constants of a definition are no weights."""
    yield from (value for value in node.operands if value.is_constant)
    for inner in node.body.walk() if node.body is not None and node.definition is None else ():
        yield from _constants(inner)


def _narrowest_type(node: Node) -> str:
    """Among floats and quantised integers. Indices and masks name only the ops that touch nothing else."""
    types = [value.dtype for value in (*node.outputs, *node.operands) if value.dtype is not None]
    numbers = [dtype for dtype in types if is_float(dtype) or ("int" in dtype.name and dtype.itemsize <= 2)]
    return min(numbers, key=_bits).name if numbers else types[0].name if types else "unknown"


def _bits(dtype: np.dtype) -> int:
    return (ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)).bits


def _operations(node: Node, sizes: Mapping[str, int], *, only_products: bool = False) -> int | None:
    """Two for each term of a product, none for moving data, and else one an element. A loop's body counts once."""
    if node.is_sizes or node.subgraphs or node.op_type in MOVING_OPS:
        return 0
    found = [_shape(value, sizes) for value in (*node.operands, node.output)]
    *operands, result = shapes = [shape for shape in found if shape is not None] or [()]
    if shapes != found:
        return None
    if node.body is not None:
        inner = {
            size.name: actual
            for value, shape in zip(node.body.inputs, operands, strict=False)
            for size, actual in zip(value.shape or (), shape, strict=False)
            if isinstance(size, dims.Dim) and size.name
        }
        counts = [_operations(each, {**sizes, **inner}, only_products=only_products) for each in node.body.walk()]
        return None if None in counts else sum(filter(None, counts))
    terms = None if node.domain else _terms(node, operands, result)
    if terms is not None:
        return 2 * terms
    return 0 if only_products else max(map(math.prod, [*operands[:1], result]))


def _terms(node: Node, operands: list[_Shape], result: _Shape) -> int | None:
    """The number of multiplications of an op that sums products. None for other ops."""
    match node.op_type:
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            return math.prod(result) * operands[0][-1]
        case "Gemm":
            return math.prod(result) * operands[0][0 if node.attrs.get("transA") else 1]
        case "Conv" | "ConvInteger" | "DeformConv":
            return math.prod(result) * math.prod(operands[1][1:])
        case "QLinearConv":
            return math.prod(result) * math.prod(operands[3][1:])
        case "ConvTranspose":
            return math.prod(operands[0]) * math.prod(operands[1][1:])
        case "LSTM" | "GRU" | "RNN":
            return math.prod(operands[0][:2]) * (math.prod(operands[1]) + math.prod(operands[2]))
        case "Einsum" if len(operands) > 1:
            labels, _ = einsum_labels(node.attrs["equation"], list(map(len, operands)))
            pairs = zip("".join(labels), (size for shape in operands for size in shape), strict=True)
            # Sorted, so that a label keeps its size where another operand broadcasts it from 1.
            return math.prod(dict(sorted(pairs)).values())
    return None


def _shape(value: Value, sizes: Mapping[str, int]) -> _Shape | None:
    shape = [dims.substitute(size, sizes) for size in value.shape or ()]
    known = tuple(size for size in shape if isinstance(size, int))
    return known if value.shape is not None and len(known) == len(shape) else None
