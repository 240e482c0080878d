"""From a TensorFlow file to a Model."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from converter.dims import Dim
from converter.errors import InvalidParameterError, InvalidProgramError, UnsupportedDataTypeError
from converter.frontend.inputs import DeclaredInput, add_inputs
from converter.frontend.options import ImportOptions
from converter.frontend.tensorflow import dataflow, dropout, functional, ops, variables  # noqa: F401  (they register ops)
from converter.frontend.tensorflow.boundary import PLACEHOLDERS, Boundary, boundary_of, input_name, upstream
from converter.frontend.tensorflow.failures import Failure, error_of, failures_in
from converter.frontend.tensorflow.layout import keep_channels_first
from converter.frontend.tensorflow.reading import read
from converter.frontend.tensorflow.source import Port, Source, SourceNode
from converter.frontend.tensorflow.tensors import declared_shape
from converter.frontend.tensorflow.tracer import Import, Tracer
from converter.graph.advice import completing_flags
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Model, Value
from converter.graph.pruning import drop_unread_results

_LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS = 21


def load(path: Path, options: ImportOptions) -> Model:
    source = read(path, options.signature)
    options = replace(
        options,
        input_shapes={input_name(name): shape for name, shape in options.input_shapes.items()},
        frozen={input_name(name): array for name, array in options.frozen.items()},
        example_shapes={input_name(name): shape for name, shape in options.example_shapes.items()},
    )
    shared = Import(source)
    boundary = boundary_of(source, shared.structure(source.main), options)
    run_nodes = upstream(source.main, boundary.outputs.values(), boundary.inputs.values(), controls=True)
    source.require_limits(source.main[name] for name in run_nodes)
    changing = variables.changing(source, source.main, (source.main[name] for name in run_nodes))

    with GraphBuilder() as builder:
        inputs = add_inputs(builder, dict(_declarations(source, boundary, options)), options)
        tracer = Tracer(shared, source.main, {**changing, **{boundary.inputs[name]: x for name, x in inputs.items()}})
        results = tracer.trace(list(boundary.outputs.values()))
        if failures := failures_in(results):
            with completing_flags(builder.inputs, options.example_shapes):
                raise error_of(failures)
        for name, result in zip(boundary.outputs, results, strict=True):
            if not isinstance(result, Value):
                raise UnsupportedDataTypeError(f"the output {name!r} is a list. Choose its stacked form instead.")
        graph = builder.finish([result for result in results if isinstance(result, Value)])
    drop_unread_results(graph)
    read_values = {*graph.outputs, *(value for node in graph.nodes for value in node.operands)}
    graph.inputs = [value for value in graph.inputs if value in read_values or value.name not in boundary.optional]

    model = Model(
        graph,
        list(boundary.outputs),
        name=source.file.resolve().parent.name if source.variables is not None else path.stem,
        path=path,
        framework="tensorflow",
        source_node_count=len(shared.names) + len(inputs),
        files=source.files,
        source_names=dict(_named_values(tracer)),
        frozen={name: inputs[name].data.array() for name in options.frozen},  # type: ignore[union-attr]
        is_cut=bool(options.in_nodes or options.out_nodes),
    )
    keep_channels_first(model)
    return model


def _named_values(tracer: Tracer) -> Iterator[tuple[str, Value]]:
    traced = {
        Port(name, slot): result
        for name, results in tracer.results.items()
        if name in tracer.body.nodes and not isinstance(results, Failure) and tracer.body[name].op != "Switch"
        for slot, result in enumerate(results)
    }
    return ((str(port), result) for port, result in {**traced, **tracer.bound}.items() if isinstance(result, Value))


def _declarations(source: Source, boundary: Boundary, options: ImportOptions) -> Iterator[tuple[str, DeclaredInput]]:
    """An input of a type that cannot be converted is left out, and fails only if an output needs it."""
    for name, port in boundary.inputs.items():
        node = source.main[port.node]
        if not node.op.startswith("Placeholder"):
            yield name, _at_cut(source, name, port, options)
        elif (declared := _placeholder(source, node)).dtype is not None:
            is_old = source.graph_def.versions.producer <= _LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS
            is_open = is_old and declared.shape == () and name in (*options.input_shapes, *options.frozen)
            yield name, declared._replace(shape=None) if is_open else declared
        elif name in (*options.input_shapes, *options.frozen):
            raise UnsupportedDataTypeError(f"the input {name!r} holds no real numbers. Cut it off with --in-nodes.")


def _placeholder(source: Source, node: SourceNode) -> DeclaredInput:
    dtype, shape = node.attr("dtype"), node.attrs.get("shape")
    if not isinstance(dtype, np.dtype | None) or not isinstance(shape, tuple | None):
        raise InvalidProgramError(f"the dtype or shape of the placeholder {node.name!r} is damaged. Export it again.")
    # Old graphs wrote an unknown shape as they wrote a scalar's.
    is_unknown = shape == () and 0 < source.graph_def.versions.producer <= _LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS
    return DeclaredInput(dtype, None if is_unknown else shape)


def _at_cut(source: Source, name: str, port: Port, options: ImportOptions) -> DeclaredInput:
    """The type of an inner tensor: from tracing up to it where that works, else from what its node declares."""
    body = source.main
    starts = {n.name: _placeholder(source, n) for n in body.nodes.values() if n.op in PLACEHOLDERS}
    with GraphBuilder() as builder:
        inputs = add_inputs(builder, {key: d for key, d in starts.items() if d.dtype is not None}, ImportOptions())
        (found,) = Tracer(Import(source), body, {Port(key): value for key, value in inputs.items()}).trace([port])
    is_given = name in (*options.input_shapes, *options.frozen)
    if isinstance(found, Value):
        sizes = [None if is_given or isinstance(size, Dim) else size for size in found.shape or ()]
        return DeclaredInput(found.dtype, None if found.shape is None else sizes)

    node = body[port.node]
    attributes = ("output_types", "component_types", "Tout", "DstT", "out_type", "dtype", "T")
    types = next((node.attrs[key] for key in attributes if key in node.attrs), None)
    dtype = next(iter(types[port.slot :]), None) if isinstance(types, tuple) else types
    if dtype is None:
        readers = (other for other in body.nodes.values() if other.inputs[:1] == [port])
        dtype = next((r.attrs[key] for r in readers for key in ("SrcT", "T") if key in r.attrs), None)
    if dtype is None or isinstance(dtype, tuple):
        raise InvalidParameterError(f"--in-nodes: {name!r} is no tensor of numbers whose type shows. Cut elsewhere.")
    shapes: Any = next(
        (node.raw_attrs[key].list.shape for key in ("_output_shapes", "output_shapes") if key in node.raw_attrs), []
    )
    return DeclaredInput(dtype, declared_shape(shapes[port.slot]) if port.slot < len(shapes) else None)
