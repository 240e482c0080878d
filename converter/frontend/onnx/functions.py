"""Spells out the ops that ONNX defines as functions of other ops."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from converter.errors import UnsupportedOpError, context
from converter.frontend.onnx.bodies import function_body
from converter.frontend.onnx.importer import Frame, Importer
from converter.frontend.onnx.tensors import TensorReader
from converter.fused.operands import in_float32
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Graph, Model, Node, Value
from converter.graph.schemas import NEWEST_OPSET, onnx_attributes, schema_of


def expand_functions(model: Model, keep: Callable[[Node], bool], opset: int = NEWEST_OPSET) -> None:
    """Replaces each node that `keep` rejects by its definition, if ONNX has one. Existing values stay."""

    def wanted(node: Node) -> bool:
        schema = schema_of(node.op_type) if not node.domain else None
        is_defined = schema and (schema.onnx.has_function or schema.onnx.has_context_dependent_function)
        return bool(is_defined) and not node.subgraphs and not keep(node)

    def holds_wanted(graph: Graph) -> bool:
        return any(wanted(node) or (node.body and holds_wanted(node.body)) for node in graph.walk())

    def add(builder: GraphBuilder, node: Node) -> None:
        if wanted(node):
            for inner in _expansion(builder, node, opset):
                add(builder, inner)
            return
        attrs = {
            name: expanded(attr, builder) if isinstance(attr, Graph) else attr for name, attr in node.attrs.items()
        }
        if node.subgraphs or node.body:
            # A copy, because bodies are shared with other models.
            node = replace(node, attrs=attrs, body=node.body and expanded(node.body, None))
            node.find_captures()
        builder.nodes.append(node)
        for value in node.outputs:
            builder.know(value)

    def expanded(graph: Graph, parent: GraphBuilder | None) -> Graph:
        if not holds_wanted(graph):
            return graph
        builder = GraphBuilder(parent)
        builder.inputs = graph.inputs
        for value in graph.inputs:
            builder.know(value)
        for node in graph.nodes:
            add(builder, node)
        return builder.finish(graph.outputs)

    model.graph = expanded(model.graph, None)


def _expansion(parent: GraphBuilder, node: Node, opset: int) -> list[Node]:
    schema = schema_of(node.op_type)
    assert schema is not None
    attributes = onnx_attributes(node.attrs, schema, defaults_too=True)
    frame = Frame({}, NEWEST_OPSET, node.scope, {attribute.name: attribute for attribute in attributes})

    def define(*inputs: Value | None) -> list[Value]:
        if (function := function_body(schema, attributes, inputs, len(node.outputs), opset)) is None:
            raise UnsupportedOpError("ONNX has no definition for these operands and attributes")
        return Importer(TensorReader(Path()), {}).call(function, inputs, len(node.outputs), frame)

    with GraphBuilder(parent) as builder, context(f"{node.op_type} {node.name!r}"):
        # A definition's squares and sums can overflow float16 where its result does not.
        is_half = all(value.dtype == np.float16 for value in node.outputs)
        results = in_float32(define, *node.inputs) if is_half else define(*node.inputs)
        for new, old in zip(results, node.outputs, strict=True):
            sizes = zip(old.shape or (), new.shape or (), strict=False)
            if any(size == 0 != own and isinstance(own, int) for size, own in sizes):
                # The definitions use Reshape, for which a size of 0 stands for another.
                raise UnsupportedOpError(f"ONNX's definition of it cannot give the empty {old.type_text}")
    for inner in builder.nodes:
        inner.name, inner.source = f"{node.name}/{inner.name.rpartition('/')[2]}", node.source
    ties = zip(results, node.outputs, strict=True)
    return [
        *builder.nodes,
        *(Node("Identity", [new], [old], {}, name=node.name, scope=node.scope) for new, old in ties),
    ]
