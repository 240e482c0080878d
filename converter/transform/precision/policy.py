"""Which nodes may compute in half precision at any input size, judged from the graph alone.

Half precision starts only at products, and lasts through plain ops only as far as the next product. Everything else
stays float32, and so do residual sums, norm statistics, positions, angles and masks, whatever the samples show.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cache

import ml_dtypes
import numpy as np

from converter import fused
from converter.accuracy.rounding import MOVING_OPS
from converter.graph.data import Data
from converter.graph.einsum import einsum_labels
from converter.graph.ir import Graph, Node, Value
from converter.lowering.weights import is_weight

_PRODUCTS = frozenset("MatMul Gemm Einsum Conv ConvTranspose LSTM GRU RNN".split())
_PLAIN = MOVING_OPS | frozenset(
    "Add Sub Mul Div Neg Abs Max Min Clip Relu LeakyRelu PRelu Elu Selu Sigmoid HardSigmoid Tanh Erf MaxPool "
    "AveragePool GlobalAveragePool GlobalMaxPool Resize".split()
)
_BUILT_IN = {getattr(fused, name) for name in fused.__all__}
_WIDE_INSIDE = _BUILT_IN - {*fused.OPT_IN, *fused.QUANTIZED}
"""They take half precision and compute in float32."""
_ANGLES = ("cos", "sin", "key_cos", "key_sin")
_BOUNDED = ("Sin", "Cos", "Sigmoid", "Tanh")
_LEAST_TABLE = 1 << 12


def narrowed_ports(node: Node) -> list[int]:
    """The inputs that a node takes in half precision, if it computes in that."""
    ports = [port for port, value in enumerate(node.inputs) if value and value.dtype == np.float32]
    if node.definition in (fused.attention, fused.multi_head_attention, fused.rotary_embedding):
        return [port for port in ports if node.attrs["operands"][port] not in (*_ANGLES, "bias")]
    return [port for port in ports if port == 0 or node.op_type != "Resize"]


def has_half_inside(node: Node) -> bool:
    """Whether it is a fused op whose definition computes in the type of its operands."""
    return node.definition is not None and node.definition not in (*_WIDE_INSIDE, *fused.QUANTIZED)


def is_product(node: Node) -> bool:
    if node.body is not None and has_half_inside(node):
        return any(map(is_product, node.body.walk()))
    return node.definition is fused.attention or (not node.domain and node.op_type in _PRODUCTS)


def is_plain(node: Node) -> bool:
    return node.definition in _WIDE_INSIDE or (not node.domain and node.op_type in _PLAIN)


class Policy:
    def __init__(self, graph: Graph, dtype: np.dtype) -> None:
        self.dtype, self.nodes = dtype, list(_all_nodes(graph))
        self._fits = cache(self._can_hold)
        self._readers: dict[Value, list[Node | None]] = defaultdict(list)
        """None stands for the end of a graph."""
        for value in graph.outputs:
            self._readers[value].append(None)
        for node in self.nodes:
            for value in () if node.is_sizes else filter(None, node.inputs):
                self._readers[value].append(node)
            for value in (value for inner in _graphs_in(node) for value in inner.outputs):
                self._readers[value].append(None)
        self._moved_weights: set[Node] = set()
        self._counts: set[Value] = set()
        for node in self.nodes:
            self._trace_origin(node)
        self._tables = self._find_tables()
        self.obstacles = {node: why for node in self.nodes if is_product(node) and (why := self._obstacle(node))}
        """The products that can never be half, and why."""

    def half_nodes(self, kept: Container[Node] = ()) -> set[Node]:
        half: set[Node] = set()
        for node in self.nodes:
            if node not in kept and node not in self.obstacles and (ports := narrowed_ports(node)):
                inputs = [value for port in ports if (value := node.inputs[port])]
                varying = [value for value in inputs if not self._is_fixed(value)]
                follows = is_plain(node) and varying and all(value.producer in half for value in varying)
                if is_product(node) or (follows and all(map(self._holds, inputs))):
                    half.add(node)
        half |= {node for node in self._tables if node not in kept}
        for node in reversed(self.nodes):
            readers = [self._narrows(each, value, half) for value in node.outputs for each in self._readers[value]]
            if node in self._tables or is_product(node):
                continue
            if node in self._moved_weights and node not in kept and readers and all(readers):
                half.add(node)
            elif not any(readers):
                # Rounding would gain nothing, and the square in a variance could overflow.
                half.discard(node)
        return half

    @staticmethod
    def _narrows(reader: Node | None, value: Value, half: set[Node]) -> bool:
        return reader is not None and reader in half and any(reader.inputs[p] is value for p in narrowed_ports(reader))

    def _trace_origin(self, node: Node) -> None:
        floats = [value for value in node.inputs if value and value.dtype == np.float32]
        if not node.domain and node.op_type in MOVING_OPS and floats and all(map(self._is_fixed, floats)):
            # What is looked up varies with the input, and often starts the residual sum.
            if node.op_type != "Gather" or node.operands[1].is_constant:
                self._moved_weights.add(node)
        elif not (is_product(node) or node.is_fused or node.op_type in _BOUNDED):
            varying = [value for value in floats if not self._is_fixed(value)]
            source = node.inputs[0].dtype if node.op_type == "Cast" and node.inputs[0] else None
            starts = node.op_type == "Range" or (source is not None and source.kind in "iu" and source.itemsize > 1)
            if starts or node.is_sizes or (varying and self._counts.issuperset(varying)):
                self._counts.update(node.outputs)

    def _find_tables(self) -> set[Node]:
        """Look-ups of embeddings. A table that leads to a sine may hold angles, which need all their digits."""
        angles: set[Value] = set()
        for node in reversed(self.nodes):
            if node.op_type in ("Sin", "Cos") or not (is_product(node) or angles.isdisjoint(node.outputs)):
                angles.update(node.operands)
        return {
            node
            for node in self.nodes
            if node.op_type == "Gather" and (data := node.operands[0].data) and data.size >= _LEAST_TABLE
            if data.dtype == np.float32 and node.output not in angles and self._fits(data)
        }

    def _obstacle(self, product: Node) -> str:
        inputs = [value for port in narrowed_ports(product) if (value := product.inputs[port])]
        if not inputs:
            return ""
        if _is_outer_product(product) or not self._counts.isdisjoint(inputs):
            return "it may multiply positions, which grow with the input"
        if not all(map(self._holds, inputs)):
            return f"its weights do not fit {self.dtype.name}"
        if product.body is None or product.definition in _BUILT_IN:
            return ""
        for node in product.body.walk():
            if narrowed_ports(node) and not (is_plain(node) or is_product(node)):
                return f"the {node.op_type} in its definition needs float32"
            if not all(map(self._holds, node.operands)):
                return f"a constant in its definition does not fit {self.dtype.name}"
        return ""

    def _is_fixed(self, value: Value) -> bool:
        return value.is_constant or value.producer in self._moved_weights

    def _holds(self, value: Value) -> bool:
        """False for constants that half precision cannot hold, such as the fill of a mask or an epsilon."""
        if value.dtype != np.float32:
            return True
        if value.producer in self._moved_weights:
            return all(map(self._holds, value.producer.operands))
        return value.data is None or self._fits(value.data)

    def _can_hold(self, data: Data) -> bool:
        limits, magnitudes = ml_dtypes.finfo(self.dtype), np.abs(data.array())
        if magnitudes.max(initial=0, where=np.isfinite(magnitudes)) > float(limits.max):
            return False
        return is_weight(data) or not np.any((magnitudes > 0) & (magnitudes < float(limits.tiny)))


def _is_outer_product(node: Node) -> bool:
    if node.op_type == "Einsum" and None not in (ranks := [value.rank for value in node.operands]):
        labels, wanted = einsum_labels(node.attrs["equation"], [rank or 0 for rank in ranks])
        return set("".join(labels)) <= set(wanted)
    return node.op_type == "MatMul" and (node.operands[0].shape or ())[-1:] == (1,)


def _graphs_in(node: Node) -> list[Graph]:
    """A grouped op holds the model's own nodes."""
    return [node.body] if node.body is not None and node.definition is None else node.subgraphs


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for inner in _graphs_in(node):
            yield from _all_nodes(inner)
        yield node
