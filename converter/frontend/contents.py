"""What a model's file holds, as it is written. Nothing is imported, so this works for models that do not convert."""

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import NodeProto, TensorProto, TypeProto

from converter.errors import Unsupported, context
from converter.frontend.formats import is_tensorflow
from converter.frontend.onnx.loader import read, stored_tensors
from converter.frontend.onnx.ordering import count_nodes, subgraphs
from converter.frontend.onnx.tensors import element_type, stored_bytes
from converter.frontend.onnx.upgrades import RESOLVED_ON_IMPORT
from converter.graph import sequences
from converter.graph.ir import ML_DOMAIN
from converter.graph.schemas import STANDARD_DOMAINS, schema_of


@dataclass
class Contents:
    kind: str
    facts: dict[str, Any]
    ops: Counter[str]
    weight_bytes: Counter[str] = field(default_factory=Counter)
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    unknown: list[Unsupported] = field(default_factory=list)
    """The ops that no use of can be converted."""


def contents_of(path: Path, signature: str | None, lowered: Container[tuple[str, str]]) -> Contents:
    """`lowered` has the domain and type of each op that has a lowering."""
    with context(str(path)):
        return _of_tensorflow(path, signature) if is_tensorflow(path) else _of_onnx(path, lowered)


def _of_onnx(path: Path, lowered: Container[tuple[str, str]]) -> Contents:
    from converter.frontend.onnx.contrib import CONTRIB

    proto = read(path)
    graph, functions = proto.graph, {(f.domain, f.name, f.overload): f for f in proto.functions}
    count_nodes(graph, functions)
    by_op: dict[tuple[str, str], list[NodeProto]] = {}
    for node in _walk([*graph.node, *(node for function in proto.functions for node in function.node)]):
        by_op.setdefault(("" if node.domain in STANDARD_DOMAINS else node.domain, node.op_type), []).append(node)

    def is_known(domain: str, op_type: str) -> bool:
        if (
            (domain, op_type) in lowered
            or (domain, op_type) in CONTRIB
            or any(k[:2] == (domain, op_type) for k in functions)
        ):
            return True
        if (domain, op_type) == (ML_DOMAIN, "ZipMap"):
            return True
        schema = schema_of(op_type, domain)
        is_defined = schema is not None and (schema.onnx.has_function or schema.onnx.has_context_dependent_function)
        return is_defined or (not domain and op_type in {*RESOLVED_ON_IMPORT, *sequences.OPS, "SequenceMap"})

    names = {key: ".".join(filter(None, key)) for key in by_op}
    facts = {
        "producer": f"{proto.producer_name} {proto.producer_version}".strip(),
        "opsets": {entry.domain or "ai.onnx": entry.version for entry in proto.opset_import},
    }
    contents = Contents("an ONNX model", facts, Counter({names[key]: len(nodes) for key, nodes in by_op.items()}))
    weights = {tensor.name for tensor in graph.initializer}
    contents.inputs = {info.name: _type_text(info.type) for info in graph.input if info.name not in weights}
    contents.outputs = {info.name: _type_text(info.type) for info in graph.output}
    contents.unknown = [Unsupported(names[k], len(n), n[0].name) for k, n in sorted(by_op.items()) if not is_known(*k)]
    for tensor in stored_tensors(proto):
        contents.weight_bytes[_element_name(tensor.data_type)] += stored_bytes(tensor)
    return contents


def _walk(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _walk(graph.node)


def _element_name(number: int) -> str:
    return "string" if number == TensorProto.STRING else element_type(number).name if number else "?"


def _type_text(kind: TypeProto) -> str:
    match kind.WhichOneof("value"):
        case "tensor_type":
            tensor = kind.tensor_type
            sizes = (d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in tensor.shape.dim)
            shape = ", ".join(map(str, sizes)) if tensor.HasField("shape") else "..."
            return f"{_element_name(tensor.elem_type)}[{shape}]"
        case "sequence_type":
            return f"sequence of {_type_text(kind.sequence_type.elem_type)}"
        case "optional_type":
            return f"optional {_type_text(kind.optional_type.elem_type)}"
        case "map_type":
            return f"map from {_element_name(kind.map_type.key_type)} to {_type_text(kind.map_type.value_type)}"
    return "?"


def _of_tensorflow(path: Path, signature: str | None) -> Contents:
    from converter.frontend.tensorflow.reading import read as read_graph
    from converter.frontend.tensorflow.tensors import declared_shape
    from converter.frontend.tensorflow.tensors import element_type as tensorflow_type

    source = read_graph(path, signature)
    graph = source.graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    kind = "a TensorFlow graph" if source.variables is None else "a TensorFlow SavedModel"
    contents = Contents(kind, {"producer": f"GraphDef version {graph.versions.producer}"}, Counter(n.op for n in nodes))
    for node in graph.node:
        if node.op.startswith("Placeholder") and (source.inputs is None):
            shape = declared_shape(node.attr["shape"].shape) if "shape" in node.attr else None
            sizes = "..." if shape is None else ", ".join("?" if size is None else str(size) for size in shape)
            contents.inputs[node.name] = f"{tensorflow_type(node.attr['dtype'].type) or 'other'}[{sizes}]"
    contents.inputs |= dict.fromkeys(source.inputs or (), "?")
    contents.outputs = dict.fromkeys(source.outputs or (), "?")
    for node in nodes:
        if node.op in ("Const", "VarHandleOp", "VariableV2") and (dtype := tensorflow_type(node.attr["dtype"].type)):
            stored = node.attr["value"].tensor.tensor_shape if node.op == "Const" else node.attr["shape"].shape
            contents.weight_bytes[dtype.name] += math.prod(max(dim.size, 0) for dim in stored.dim) * dtype.itemsize
    return contents
