"""Inspects an ONNX or TensorFlow model, and tries its conversion without fusing or writing anything."""

from collections.abc import Sequence
from pathlib import Path

from converter import frontend
from converter.errors import InvalidOptionError, InvalidParameterError, ScopeFuseError
from converter.frontend.cache import commit_of
from converter.frontend.contents import contents_of
from converter.frontend.onnx import expand_functions
from converter.graph.advice import completing_flags
from converter.graph.requirements import restrictions
from converter.lowering import can_lower, lower
from converter.lowering.registry import built_in
from converter.report.inspection import Inspection
from converter.scope import Plugin, load_passes


def inspect_source(path: Path, options: frontend.ImportOptions, plugins: Sequence[Plugin]) -> Inspection:
    lowerings = load_passes(plugins).lowerings
    contents = contents_of(path, options.signature, {*lowerings, *(("", op_type) for op_type in built_in())})
    found = Inspection(str(path), contents.kind, contents.facts, contents.inputs, contents.outputs, contents.ops)
    found.weight_bytes, found.converts = contents.weight_bytes, False
    if commit := commit_of(path):
        found.facts["commit"] = commit
    model = None
    try:
        model = frontend.load(path, options)
        graph = model.graph
        found.notes = [*model.notes, *restrictions(graph)]
        if model.framework == "tensorflow":
            found.inputs = {value.name: value.type_text for value in graph.inputs}
            found.outputs = {name: v.type_text for name, v in zip(model.output_names, graph.outputs, strict=True)}
        with completing_flags(graph.inputs, options.example_shapes):
            expand_functions(model, keep=lambda node: can_lower(node, lowerings))
            lower(model, lowerings)
        found.converts = True
    except ScopeFuseError as error:
        if model is None and isinstance(error, InvalidOptionError | InvalidParameterError):
            raise
        found.problem = str(error)
        # An import that stops early has not seen the later nodes.
        found.unsupported = [*error.unsupported] or (contents.unknown if model is None else [])
    return found
