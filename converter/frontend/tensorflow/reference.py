"""Runs the source model on TensorFlow itself, for the accuracy check."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef

from converter.errors import InvalidProgramError, LibraryLoadError
from converter.frontend.tensorflow.boundary import PLACEHOLDERS, upstream
from converter.frontend.tensorflow.formats import Format, format_of
from converter.frontend.tensorflow.protos import SavedModel
from converter.frontend.tensorflow.reading import parse, read
from converter.frontend.tensorflow.saved_model import serving_graph
from converter.frontend.tensorflow.source import Port, Source
from converter.graph.ir import Model

Tensors: TypeAlias = Mapping[str, np.ndarray]

_runners: WeakKeyDictionary[Model, Callable[[Tensors], dict[str, np.ndarray]]] = WeakKeyDictionary()


def run(model: Model, feeds: Tensors, signature: str | None = None) -> dict[str, np.ndarray]:
    """TensorFlow's outputs by the model's names, cut where the model is. `feeds` includes the frozen inputs."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        import tensorflow as tf
    except ImportError as error:
        raise LibraryLoadError(f"TensorFlow does not load ({error}). Install scopefuse[tensorflow].") from None
    try:
        if model not in _runners:
            _runners[model] = _runner(tf.compat.v1, model, list(feeds), signature)
        return _runners[model](feeds)
    except (tf.errors.OpError, ValueError, TypeError, RuntimeError) as error:
        said = str(getattr(error, "message", error)).strip()
        # TensorFlow puts the Python stack that built the node before the cause.
        reason = next((line for line in reversed(said.splitlines()) if line.strip()[:1] not in ("", "[")), said)
        raise InvalidProgramError(f"TensorFlow cannot run the model: {reason}") from None


def _runner(tf: Any, model: Model, fed: list[str], signature: str | None) -> Callable[[Tensors], dict[str, np.ndarray]]:
    assert model.path is not None
    source = read(model.path, signature)
    inputs = {name: (source.inputs or {}).get(name) or Port.parse(name) for name in fed}
    outputs = {name: (source.outputs or {}).get(name) or Port.parse(name) for name in model.output_names}
    session = tf.Session(graph=tf.Graph(), config=tf.ConfigProto(allow_soft_placement=True))
    with session.graph.as_default():
        if source.variables is None:
            types = {value.name: value.dtype for value in model.graph.inputs} | {
                k: v.dtype for k, v in model.frozen.items()
            }
            tensors = {port: tf.placeholder(types[name], name="scopefuse_input") for name, port in inputs.items()}
            _import_part(tf, source, tensors, list(outputs.values()))
        else:
            tags = serving_graph(parse(source.file, SavedModel, format_of(source.file))).meta_info_def.tags
            tf.logging.set_verbosity(tf.logging.ERROR)
            tf.saved_model.load(session, list(tags), str(source.file.parent), clear_devices=True)
            tensors = {}
    fetches = {name: tensors.get(port, str(port)) for name, port in outputs.items()}

    def run_session(feeds: Tensors) -> dict[str, np.ndarray]:
        results = session.run(fetches, {tensors.get(port, str(port)): feeds[name] for name, port in inputs.items()})
        return {name: np.asarray(result) for name, result in results.items()}

    return run_session


def _import_part(tf: Any, source: Source, fed: Mapping[Port, Any], outputs: list[Port]) -> None:
    """Adds what lies between the cuts to the default graph, without its assertions, which the import drops too."""
    body = source.main
    for node in body.nodes.values():
        if node.op == "Assert":
            node.inputs = []
    needed = upstream(body, outputs, fed, controls=True)
    is_text = format_of(source.file) is Format.GRAPH_TEXT
    whole = source.graph_def if is_text else GraphDef.FromString(source.file.read_bytes())
    part = GraphDef(versions=whole.versions, library=whole.library)
    renamed = {port: f"scopefuse_cut_{index}" for index, port in enumerate(fed)}
    for port, name in renamed.items():
        part.node.add(name=name, op="Placeholder").attr["dtype"].type = fed[port].dtype.as_datatype_enum
    for proto in whole.node:
        if proto.name not in needed:
            continue
        node = body[proto.name]
        copy = part.node.add(name=node.name, op="NoOp" if node.op == "Assert" else proto.op)
        copy.input.extend(
            [*(renamed.get(p, str(p)) for p in node.inputs), *(f"^{n}" for n in node.controls if n in needed)]
        )
        for key in proto.attr if node.op != "Assert" else ():
            if key not in ("_class", "_output_shapes"):
                copy.attr[key].CopyFrom(proto.attr[key])
        if node.op in PLACEHOLDERS:
            # Only a branch that is never taken reads it, but TensorFlow wants a value all the same.
            copy.op = "Const"
            copy.attr["value"].tensor.dtype = copy.attr["dtype"].type
            copy.attr["value"].tensor.tensor_shape.dim.extend(
                {"size": size or 1} for size in node.attrs.get("shape") or ()
            )
            copy.attr.pop("shape", None)
    mapped = {name: fed[port] for port, name in renamed.items()}
    tf.import_graph_def(tf.GraphDef.FromString(part.SerializeToString()), input_map=mapped, name="")
