"""Writes a graph as ONNX messages."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from converter import dims
from converter.dims import Dim, Size
from converter.graph.data import Data
from converter.graph.inference import type_proto
from converter.graph.ir import BASE_OPSET, REQUIRE, Graph, Node, Value
from converter.graph.names import unique_name
from converter.graph.schemas import onnx_attributes, onnx_type, schema_of
from converter.graph.shapes import is_fresh


class Serialiser:
    """Writes one model. Constants become initializers of the main graph, and fused ops are inlined.

    Subclasses override `tensor` to store elements elsewhere, `fused` to keep fused ops, and `annotate` to name nodes.
    """

    def __init__(self) -> None:
        self.initializers: list[TensorProto] = []
        self.nodes: list[NodeProto] = []
        """Those of the graph being written."""
        self._names: dict[Value, str] = {}
        self._promised: dict[Value, str] = {}
        self._taken: dict[str, int] = {"": 0}
        self._small_constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}
        self._sizes: dict[Size, str] = {}

    def model(
        self, graph: Graph, output_names: Sequence[str] | None = None, opsets: Mapping[str, int] | None = None
    ) -> ModelProto:
        proto = self.graph(graph, output_names)
        proto.initializer.extend(self.initializers)
        imports = [helper.make_opsetid(*item) for item in (opsets or {"": BASE_OPSET}).items()]
        version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
        return helper.make_model(proto, opset_imports=imports, ir_version=version)

    def graph(self, graph: Graph, output_names: Sequence[str] | None = None) -> GraphProto:
        outer = self.nodes, self._sizes
        self.nodes, self._sizes = [], dict(self._sizes)
        inputs = [self._info(self.define(value), value) for value in graph.inputs]
        names = output_names or [self.unique("result") for _ in graph.outputs]
        self._taken.update(dict.fromkeys(set(names) - set(self._taken), 0))
        made_here = {value for node in graph.nodes for value in node.outputs}
        self._promised |= {value: name for value, name in zip(graph.outputs, names, strict=True) if value in made_here}
        for node in graph.nodes:
            self.node(node)
        for name, value in dict(zip(names, graph.outputs, strict=True)).items():
            if self.name(value) != name:
                self.add("Identity", [self.name(value)], [name])
        outputs = [self._info(name, value) for name, value in zip(names, graph.outputs, strict=True)]
        proto = helper.make_graph(self.nodes, self.unique("graph"), inputs, outputs)
        self.nodes, self._sizes = outer
        return proto

    def node(self, node: Node) -> None:
        first = len(self.nodes)
        if node.is_fused:
            self.fused(node)
        elif node.is_sizes:
            self._write_sizes(node)
        elif node.op_type == REQUIRE:
            self._write_requirement(node)
        else:
            attrs = {key: self.graph(attr) if isinstance(attr, Graph) else attr for key, attr in node.attrs.items()}
            inputs = [self.name(value) for value in node.inputs]
            self.add(node.op_type, inputs, [self.define(value) for value in node.outputs], attrs, node.domain)
        self.annotate(node, self.nodes[first:])

    def annotate(self, node: Node, written: list[NodeProto]) -> None:
        """Called with the messages that each node became."""

    def fused(self, node: Node) -> None:
        assert node.body is not None
        self.inline(node.body, node.operands, node.outputs)

    def inline(self, body: Graph, operands: Sequence[Value], results: Sequence[Value]) -> None:
        """Writes the nodes of `body`, which has symbols of its own, between these values."""
        outer_sizes, self._sizes = self._sizes, {}
        self._names.update(zip(body.inputs, [self.name(value) for value in operands], strict=True))
        for node in body.nodes:
            self.node(node)
        for inner, result in zip(body.outputs, results, strict=True):
            self.add("Identity", [self.name(inner)], [self.define(result)])
        self._sizes = outer_sizes

    def tensor(self, data: Data, name: str) -> TensorProto:
        return numpy_helper.from_array(data.array(), name)

    def add(
        self,
        op_type: str,
        inputs: Sequence[str],
        outputs: Sequence[str] | None = None,
        attrs: Mapping[str, Any] | None = None,
        domain: str = "",
    ) -> str:
        """Appends a message and returns the name of its first output."""
        proto = NodeProto(
            op_type=op_type, input=inputs, output=outputs or [self.unique(op_type)], domain=domain or None
        )
        proto.attribute.extend(onnx_attributes(attrs or {}, schema_of(op_type, domain)))
        self.nodes.append(proto)
        return proto.output[0]

    def define(self, value: Value) -> str:
        """Gives an input or a node's output its name."""
        self._names[value] = self._promised.pop(value, "") or self.unique(value.name)
        return self._names[value]

    def name(self, value: Value | None) -> str:
        """The name under which a value is read."""
        if value is None:
            return ""
        if value.data is not None and value not in self._names:
            self._names[value] = self._constant(value.data, value.name or "constant")
        return self._names[value]

    def dimension_name(self, size: Dim) -> str:
        return str(dims.labelled(size))

    def unique(self, wanted: str) -> str:
        return unique_name(wanted, self._taken, "_")

    def _constant(self, data: Data, wanted: str) -> str:
        key = (data.dtype.name, data.shape, data.array().tobytes()) if data.size <= 8 else None
        if key in self._small_constants:
            return self._small_constants[key]
        name = self.unique(wanted)
        self.initializers.append(self.tensor(data, name))
        if key and data.dtype != object:
            self._small_constants[key] = name
        return name

    def _info(self, name: str, value: Value) -> ValueInfoProto:
        named = {s: self.dimension_name(s) for s in value.shape or () if isinstance(s, Dim) and not is_fresh(s)}
        described = type_proto(value, named)
        return helper.make_value_info(name, described) if described.ByteSize() else ValueInfoProto(name=name)

    def _write_requirement(self, node: Node) -> None:
        """ONNX has no assertion, but a Gather fails on an index that is out of range."""
        condition, *values = map(self.name, node.operands)
        no_axes, first_axis = (self.name(Value.of(np.zeros(count, np.int64))) for count in (0, 1))
        is_broken = self.add("Not", [self.add("Reshape", [condition, no_axes])])
        index = self.add("Cast", [is_broken], None, {"to": TensorProto.INT64})
        for name, result in zip(values, node.outputs, strict=True):
            self.add("Gather", [self.add("Unsqueeze", [name, first_axis]), index], [self.define(result)])

    def _write_sizes(self, node: Node) -> None:
        for value, (axis, size) in zip(node.inputs, node.attrs["sources"], strict=True):
            if size not in self._sizes:
                self._sizes[size] = self.add("Shape", [self.name(value)], None, {"start": axis, "end": axis + 1})
        result = node.output
        steps: list[tuple[str, list[str], dict[str, int]]] = []
        if result.rank != 1:
            steps.append(("Reshape", [self.name(Value.of(np.array(result.shape, np.int64)))], {}))
        if result.dtype != np.int64:
            steps.append(("Cast", [], {"to": onnx_type(result.dtype)}))
        name = self.add("Concat", [self._size(size) for size in result.elements or ()], None, {"axis": 0})
        for op_type, operands, attrs in steps:
            name = self.add(op_type, [name, *operands], None, attrs)
        self.nodes[-1].output[0] = self.define(result)

    def _size(self, size: Size) -> str:
        """The name of a tensor of shape [1] that holds this size."""
        if not isinstance(size, Dim):
            return self.name(Value.of(np.array([size], np.int64)))
        if size not in self._sizes:
            self._sizes[size] = self._compute_size(size)
        return self._sizes[size]

    def _compute_size(self, size: Dim) -> str:
        if isinstance(call := size.atom, dims.Call):
            left, right = self._size(call.left), self._size(call.right)
            if call.function == "floordiv":
                return self.add("Div", [self.add("Sub", [left, self.add("Mod", [left, right])]), right])
            if call.function == "broadcast":
                # As a shape, it is read back as the same size. A Where would be read back as data.
                vector = self.add("Expand", [self.name(Value.of(np.zeros(1, np.uint8))), left])
                return self.add("Shape", [self.add("Expand", [vector, right])])
            return self.add(call.function.capitalize(), [left, right])
        (monomial, factor), *others = size.terms.items()
        if others:
            term = dims.product(map(dims.from_atom, monomial)) * factor
            return self.add("Add", [self._size(term), self._size(size - term)])
        rest = dims.product(map(dims.from_atom, monomial[1:])) * factor
        return self.add("Mul", [self._size(dims.from_atom(monomial[0])), self._size(rest)])
