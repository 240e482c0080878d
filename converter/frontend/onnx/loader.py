"""From an ONNX file to a Model: its inputs, outputs and header."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, TypeProto

from converter import dims
from converter.errors import InvalidParameterError, InvalidProgramError, UnsupportedOpError, suggestion
from converter.frontend import wire
from converter.frontend.inputs import DeclaredInput, add_inputs
from converter.frontend.onnx.importer import Frame, Importer, declared_types, standard_opset
from converter.frontend.onnx.ordering import count_nodes, require_own_names, subgraphs
from converter.frontend.onnx.tensors import PAYLOADS, TensorReader, element_type, external_location
from converter.frontend.options import ImportOptions
from converter.graph.advice import completing_flags
from converter.graph.builder import GraphBuilder
from converter.graph.ir import BASE_OPSET, FUSED_DOMAIN, FUSED_DOMAIN_VERSION, Model, Value
from converter.graph.schemas import NEWEST_OPSET, STANDARD_DOMAINS
from converter.graph.shapes import is_fresh


def read(path: Path) -> ModelProto:
    """The file's message, in which each large tensor holds only a marker (see `wire`)."""
    try:
        proto = wire.parse(path, ModelProto, PAYLOADS)
    except DecodeError as error:
        with path.open("rb") as file:
            starts_like_onnx = file.read(1) == b"\x08"
        if starts_like_onnx:
            raise InvalidProgramError(f"it is truncated or damaged ({error}). Download or export it again.") from None
        proto = ModelProto()
    if not proto.HasField("graph"):
        raise InvalidProgramError(
            "it is not an ONNX or TensorFlow model. Give a .onnx file, a .pb file or a SavedModel."
        )
    return proto


def load(path: Path, options: ImportOptions) -> Model:
    proto = read(path)
    if not proto.opset_import and proto.ir_version >= 3:
        raise InvalidProgramError("it names no opset, so it is probably truncated. Download or export it again.")
    imports = [*(entry for function in proto.functions for entry in function.opset_import), *proto.opset_import]
    _require_known_opsets(imports)
    opset = standard_opset(proto.opset_import, 1)
    if any(entry.domain == FUSED_DOMAIN and entry.version > FUSED_DOMAIN_VERSION for entry in proto.opset_import):
        raise InvalidProgramError("it was written by a newer ScopeFuse. Upgrade to read it.")
    graph = proto.graph
    functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
    node_count = count_nodes(graph, functions)
    output_names = [_tensor_name(graph, name, "--out-nodes") for name in options.out_nodes]
    output_names = list(dict.fromkeys(output_names or (info.name for info in graph.output)))
    if not any(output_names):
        raise InvalidProgramError("it has no outputs. Name some with --out-nodes.")

    importer = Importer(
        TensorReader(path, without_data=options.without_data), functions, keep_whole=not options.fixed_ranks
    )
    initializers = importer.initializers(graph)
    # An initializer that is also an input stays a weight, unless the user treats it as an input.
    asked_for = options.input_shapes.keys() | options.frozen.keys()
    types = {info.name: info.type for info in graph.input if info.name not in initializers or info.name in asked_for}
    declared = {name: _declared(kind) for name, kind in types.items()}
    require_own_names(graph.node, types.keys() | initializers.keys())
    cut = [_tensor_name(graph, name, "--in-nodes") for name in options.in_nodes]
    declared |= _declare_inner(path, [name for name in cut if name not in declared], options)

    with GraphBuilder() as builder:
        inputs = add_inputs(builder, declared, options)
        for name, value in inputs.items():
            if name in types and not types[name].HasField("tensor_type"):
                value.container = types[name]
            named = zip(declared[name].shape or (), value.shape or (), strict=False)
            importer.named_sizes |= {given: size for given, size in named if isinstance(given, str)}
        frame = Frame({**initializers, **inputs}, opset, declared=declared_types(graph))
        with completing_flags(builder.inputs, options.example_shapes):
            result = builder.finish(importer.run(graph.node, output_names, frame))
    if is_cut := bool(options.in_nodes or options.out_nodes):
        used = {*result.outputs, *(value for node in result.nodes for value in node.operands)}
        result.inputs = [value for value in result.inputs if value in used or value.name in cut]

    others = {entry.domain: entry.version for entry in imports}
    return Model(
        result,
        output_names,
        name=path.stem,
        path=path,
        source_node_count=node_count,
        opsets={"": max(opset, BASE_OPSET)} | {k: v for k, v in others.items() if k not in STANDARD_DOMAINS},
        module_classes=importer.scopes.module_classes,
        header=_header(proto),
        files=importer.tensors.files,
        source_names={name: value for name, value in frame.values.items() if value},
        frozen={name: array for name in options.frozen if (array := inputs[name].constant) is not None},
        is_cut=is_cut,
    )


def external_files(path: Path) -> set[PurePosixPath]:
    """The files that hold a model's tensors, relative to its folder."""
    tensors = stored_tensors(read(path))
    return {external_location(tensor) for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL}


def stored_tensors(proto: ModelProto) -> Iterator[TensorProto]:
    """All of them: in subgraphs, functions and attributes too."""

    def in_graph(graph: GraphProto) -> Iterator[TensorProto]:
        yield from graph.initializer
        yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
        yield from in_nodes(graph.node)

    def in_nodes(nodes: Sequence[NodeProto]) -> Iterator[TensorProto]:
        for node in nodes:
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
            for graph in subgraphs(node):
                yield from in_graph(graph)

    yield from in_graph(proto.graph)
    for function in proto.functions:
        yield from in_nodes(function.node)


def _require_known_opsets(imports: Sequence[OperatorSetIdProto]) -> None:
    for entry in imports:
        if entry.version not in range(1 if entry.domain in STANDARD_DOMAINS else 0, 2**31):
            raise InvalidProgramError(f"opset {entry.version} of the domain {entry.domain!r} cannot exist")
    if (opset := standard_opset(imports, 1)) > NEWEST_OPSET:
        raise UnsupportedOpError(f"it uses opset {opset}, but the installed onnx ends at {NEWEST_OPSET}. Upgrade onnx.")


def _declared(kind: TypeProto) -> DeclaredInput:
    if not kind.HasField("tensor_type"):
        return DeclaredInput(None, None)
    tensor = kind.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param.strip("?") or None
        for dim in tensor.shape.dim
    ]
    return DeclaredInput(element_type(tensor.elem_type), shape if tensor.HasField("shape") else None)


def _declare_inner(path: Path, names: Sequence[str], options: ImportOptions) -> dict[str, DeclaredInput]:
    """The types of tensors that become inputs, learnt by importing what computes them."""
    if not names:
        return {}
    shapes = {name: shape for name, shape in options.input_shapes.items() if name not in names}
    upstream = load(path, ImportOptions(input_shapes=shapes, out_nodes=names, example_shapes=options.example_shapes))

    def declared(value: Value) -> DeclaredInput:
        shape = [s if isinstance(s, int) else None if is_fresh(s) else str(dims.labelled(s)) for s in value.shape or ()]
        return DeclaredInput(value.dtype, None if value.shape is None else shape)

    return dict(zip(upstream.output_names, map(declared, upstream.graph.outputs), strict=True))


def _tensor_name(graph: GraphProto, given: str, flag: str) -> str:
    """The tensor that the user means by its name, by `node`, or by `node:port`."""
    tensors = dict.fromkeys([*(info.name for info in graph.input), *(tensor.name for tensor in graph.initializer)])
    tensors |= dict.fromkeys(name for node in graph.node for name in node.output if name)
    if given in tensors:
        return given
    nodes = {node.name: list(node.output) for node in graph.node if node.name}
    name, _, port = given.rpartition(":")
    name, index = (name, int(port)) if port.isdecimal() and given not in nodes else (given, 0)
    outputs = nodes.get(name, [name] if name in tensors else None)
    if outputs is None:
        raise InvalidParameterError(
            f"{flag}: no tensor or node is named {given!r}. {suggestion(name, nodes | tensors)}"
        )
    if index >= len(outputs) or not outputs[index]:
        raise InvalidParameterError(f"{flag}: {name!r} has no output {index}; its ports start at 0")
    return outputs[index]


def _header(proto: ModelProto) -> ModelProto:
    header = ModelProto()
    for name in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        if proto.HasField(name):
            setattr(header, name, getattr(proto, name))
    header.metadata_props.extend(proto.metadata_props)
    header.graph.name, header.graph.doc_string = proto.graph.name, proto.graph.doc_string
    header.graph.metadata_props.extend(proto.graph.metadata_props)
    header.graph.input.extend(proto.graph.input)
    header.graph.output.extend(proto.graph.output)
    return header
