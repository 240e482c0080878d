"""Writes the fused graph as ONNX: `model.onnx`, and its weights in `model.onnx.data`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from onnx import FunctionProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from converter.export.onnx.opset import opset_for
from converter.graph.data import Data
from converter.graph.inference import type_proto
from converter.graph.ir import (
    FUSED_ATTRIBUTES_KEY,
    FUSED_DOMAIN,
    FUSED_DOMAIN_VERSION,
    ML_DOMAIN,
    Graph,
    Model,
    Node,
    Value,
)
from converter.graph.schemas import onnx_type
from converter.graph.to_onnx import Serialiser
from converter.version import __version__

MODEL = "model.onnx"
WEIGHTS = "model.onnx.data"

_LARGEST_EMBEDDED = 1024
"""Shape inference cannot read external data, so shapes, axes and the like stay in the model."""
_ALIGNMENT = 64
_PAGE = 4096
_LEAST_MAPPED = 1 << 20


def write_onnx(model: Model, folder: Path) -> None:
    """Each composite becomes a local function. Weights pass through memory a piece at a time."""
    opsets = {**model.opsets, "": opset_for(model), FUSED_DOMAIN: FUSED_DOMAIN_VERSION}
    with (folder / WEIGHTS).open("wb") as weights:
        writer = _ModelWriter(_Functions(opsets), weights)
        proto = writer.model(model.graph, model.output_names, opsets)
        is_empty = not weights.tell()
    if is_empty:
        (folder / WEIGHTS).unlink()
    proto.functions.extend(writer.functions.written.values())
    proto.graph.value_info.extend(writer.declared)
    proto.graph.name = model.name
    proto.producer_name, proto.producer_version = "scopefuse", __version__
    if model.header is not None:
        _restore_header(proto, model.header)
    (folder / MODEL).write_bytes(proto.SerializeToString())


class _Functions:
    """The local functions of a model. Variants of one composite are overloads."""

    def __init__(self, opsets: dict[str, int]) -> None:
        self.opsets = opsets
        self.written: dict[bytes, FunctionProto] = {}
        self._by_body: dict[tuple[Graph, str], FunctionProto] = {}

    def of(self, node: Node) -> FunctionProto:
        assert node.body is not None
        # ONNX's own attributes know neither booleans nor double precision.
        attributes = json.dumps(node.attrs)
        if (node.body, attributes) not in self._by_body:
            function = _FunctionWriter().function(node.body, self.opsets)
            function.name, function.domain = node.op_type, FUSED_DOMAIN
            function.attribute.extend(node.attrs)
            function.metadata_props.add(key=FUSED_ATTRIBUTES_KEY, value=attributes)
            if (key := function.SerializeToString()) not in self.written:
                function.overload = str(sum(other.name == function.name for other in self.written.values()))
                self.written[key] = function
            self._by_body[node.body, attributes] = self.written[key]
        return self._by_body[node.body, attributes]


class _FunctionWriter(Serialiser):
    """Composites in the body are inlined, because onnxruntime loses the overload of a call inside a function."""

    def unique(self, wanted: str) -> str:
        """Values are numbered, so that equal bodies give equal functions."""
        return super().unique("t")

    def _info(self, name: str, value: Value) -> ValueInfoProto:
        """Without names for the sizes, which differ from call to call: onnxruntime reuses buffers by those names."""
        return helper.make_value_info(name, type_proto(value, {}))

    def function(self, body: Graph, opsets: dict[str, int]) -> FunctionProto:
        graph = self.graph(body)
        constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in self.initializers]
        return FunctionProto(
            input=[info.name for info in graph.input],
            output=[info.name for info in graph.output],
            node=[*constants, *graph.node],
            opset_import=[helper.make_opsetid(*item) for item in opsets.items()],
        )


class _ModelWriter(Serialiser):
    def __init__(self, functions: _Functions, weights: BinaryIO) -> None:
        super().__init__()
        self.functions = functions
        self.declared: list[ValueInfoProto] = []
        """The types that no reader could infer: those of the results of custom ops."""
        self._weights = weights
        # Nodes and values are named apart.
        self._node_names = Serialiser()

    def fused(self, node: Node) -> None:
        inputs = [self.name(value) for value in node.operands]
        self.add(node.op_type, inputs, [self.define(value) for value in node.outputs], node.attrs, FUSED_DOMAIN)
        self.nodes[-1].overload = self.functions.of(node).overload

    def tensor(self, data: Data, name: str) -> TensorProto:
        if data.nbytes <= _LARGEST_EMBEDDED or data.dtype == object:
            return super().tensor(data, name)
        file = self._weights
        file.write(bytes(-file.tell() % (_PAGE if data.nbytes >= _LEAST_MAPPED else _ALIGNMENT)))
        offset = file.tell()
        file.writelines(_payload(data))
        tensor = TensorProto(name=name, data_type=onnx_type(data.dtype), dims=data.shape)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", WEIGHTS), ("offset", offset), ("length", file.tell() - offset)):
            tensor.external_data.add(key=key, value=str(value))
        return tensor

    def annotate(self, node: Node, written: list[NodeProto]) -> None:
        """A node's name is the path of its scope, which is how readers of ONNX find scopes."""
        for proto in written:
            proto.name = self._node_names.unique(_scoped_name(node, proto.op_type))
        if node.domain not in ("", ML_DOMAIN) and not node.is_fused and not node.is_sizes:
            typed = (value for value in node.outputs if value.dtype is not None or value.container is not None)
            for value in typed:
                names = {size: str(size) for size in value.shape or () if not isinstance(size, int) and size.name}
                self.declared.append(helper.make_value_info(self.name(value), type_proto(value, names)))


def _scoped_name(node: Node, op_type: str) -> str:
    *path, last = node.name.split("/")
    if not node.is_sizes and node.source is not None and tuple(filter(None, path)) == node.scope:
        return node.name
    return "/".join((*node.scope, op_type if node.is_sizes or node.source is None else last))


def _payload(data: Data) -> Iterable[bytes | memoryview]:
    is_packed = data.dtype.itemsize == 1 and data.dtype.name not in ("bool", "int8", "uint8")
    return [numpy_helper.from_array(data.array()).raw_data] if is_packed else data.chunks()


def _restore_header(proto: ModelProto, header: ModelProto) -> None:
    """Puts back the source's descriptions, its metadata, and its names for the dimensions of the outputs."""
    proto.domain, proto.model_version, proto.doc_string = header.domain, header.model_version, header.doc_string
    proto.metadata_props.extend(header.metadata_props)
    proto.graph.name, proto.graph.doc_string = header.graph.name or proto.graph.name, header.graph.doc_string
    proto.graph.metadata_props.extend(header.graph.metadata_props)
    declared = {info.name: info for info in (*header.graph.output, *header.graph.input)}
    of_inputs = {dim.dim_param for info in header.graph.input for dim in info.type.tensor_type.shape.dim}
    for info in (*proto.graph.input, *proto.graph.output):
        if (source := declared.get(info.name)) is None:
            continue
        info.doc_string = source.doc_string
        info.metadata_props.extend(source.metadata_props)
        own, given = info.type.tensor_type, source.type.tensor_type
        if not info.type.WhichOneof("value") or (own.elem_type and not own.HasField("shape")):
            info.type.CopyFrom(source.type)
        elif len(own.shape.dim) == len(given.shape.dim):
            for dim, named in zip(own.shape.dim, given.shape.dim, strict=True):
                if not dim.HasField("dim_value") and named.dim_param and dim.dim_param not in of_inputs - {""}:
                    dim.dim_param = named.dim_param
