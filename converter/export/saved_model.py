"""Writes a module as a SavedModel: one `XlaCallModule` op, which reads the weights from variables.

The graph is built as in TensorFlow 1, because only there a signature may have keys such as `input:0`.
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from converter.errors import (
    InvalidParameterError,
    InvalidProgramError,
    UnsupportedDataTypeError,
    UnsupportedOpError,
)
from converter.export import portable
from converter.export.arguments import is_native, read_narrow_weights, stored_type, trial_shapes, with_weights
from converter.export.format import Runner
from converter.export.lowered import refusal, require_no_custom_calls, require_sizes_from_shapes
from converter.graph.data import Data
from converter.runtime import mlir
from converter.runtime.attributes import scope_of
from converter.runtime.mlir import ir, stablehlo
from converter.runtime.rewrites.grouping import keep_grouping
from converter.runtime.rewrites.inlining import inline_calls
from converter.runtime.signature import Signature, TensorInfo
from converter.runtime.stages.dataflow import Dataflow, walk
from converter.runtime.stages.specialising import guard_divisions, refined

# isort: split
# After the runtime, which has told XLA to keep quiet.
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

_CALLING_CONVENTION = 9
_STABLEHLO = "1.0.0"
_SIGNATURE = "serving_default"
_RENAMED = Path("assets.extra", "renamed_inputs.json")


def write_saved_model(module: ir.Module, weights: Mapping[str, Data], folder: Path) -> dict[str, str]:
    """Returns the keys of the inputs that could not keep their names."""
    signature = Signature.of(mlir.main_function(module))
    for info in (*signature.inputs, *signature.outputs):
        if not is_native(info.dtype):
            raise UnsupportedDataTypeError(f"TensorFlow cannot pass {info.name!r}, a tensor of {info.dtype}, to XLA")
    artifact, keys = _artifact(module, signature), _keys([info.name for info in signature.inputs])
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        inputs = [v1.placeholder(info.dtype, info.shape, f"input_{n}") for n, info in enumerate(signature.inputs)]
        stored = {at: weights[info.name] for at, info in signature.weights.items()}
        # Variables, since a graph with constants could hold 2 GB at most.
        initial = {at: v1.placeholder(stored_type(data.dtype), data.shape) for at, data in stored.items()}
        variables = {at: v1.Variable(x, name=f"weight_{at}", use_resource=True) for at, x in initial.items()}
        with tf.control_dependencies(_assertions(signature.inputs, inputs)):
            given = iter(inputs)
            arguments = [variables[at] if at in stored else next(given) for at in range(len(inputs) + len(stored))]
            results = xla.call_module(
                arguments,
                version=_CALLING_CONVENTION,
                module=artifact,
                Tout=[info.dtype for info in signature.outputs],
                Sout=[tf.TensorShape(info.shape) for info in signature.outputs],
                platforms=["CPU"],
                disabled_checks=[xla.call_module_disable_check_platform()],
            )
        outputs = {info.name: tf.identity(y) for info, y in zip(signature.outputs, results, strict=True)}
        sides = (dict(zip(keys.values(), inputs, strict=True)), outputs)
        described = ({name: v1.saved_model.build_tensor_info(x) for name, x in side.items()} for side in sides)
        definition = v1.saved_model.build_signature_def(*described, tf.saved_model.PREDICT_METHOD_NAME)
        with v1.Session(graph=graph) as session:
            for at, data in stored.items():
                session.run(variables[at].initializer, {initial[at]: data.array().view(stored_type(data.dtype))})
            builder = v1.saved_model.Builder(str(folder))
            builder.add_meta_graph_and_variables(session, [tf.saved_model.SERVING], {_SIGNATURE: definition})
            builder.save()
    if renamed := {name: key for name, key in keys.items() if key != name}:
        (folder / _RENAMED).parent.mkdir()
        (folder / _RENAMED).write_text(json.dumps(renamed), encoding="ascii")
    return renamed


def open_saved_model(folder: Path) -> Runner:
    try:
        loaded = tf.saved_model.load(str(folder))
    except (OSError, tf.errors.OpError) as error:
        raise InvalidProgramError(f"TensorFlow cannot load {folder}: {error}") from None
    renamed = json.loads((folder / _RENAMED).read_bytes()) if (folder / _RENAMED).exists() else {}

    def run(feeds: Mapping[str, Any]) -> dict[str, np.ndarray]:
        try:
            got = loaded.signatures[_SIGNATURE](
                **{renamed.get(name, name): tf.constant(x) for name, x in feeds.items()}
            )
        except (TypeError, tf.errors.OpError) as error:
            raise InvalidParameterError(f"TensorFlow: {' '.join(str(error).split())[-600:]}") from None
        return {name: np.asarray(y) for name, y in got.items()}

    return Runner("the SavedModel on TensorFlow", run)


def _artifact(module: ir.Module, signature: Signature) -> bytes:
    # XLA has no kernels for our composites, and cannot refine the shapes inside one.
    inline_calls(module)
    require_no_custom_calls(module, "TensorFlow")
    require_sizes_from_shapes(module, "TensorFlow")
    guard_divisions(main := mlir.main_function(module))
    _require_refinable_control_flow(module, signature)
    keep_grouping(module)
    read_narrow_weights(main, signature)
    for operation in mlir.nested_operations(main):
        if operation.name == "chlo.erf":
            # XLA's own erf is both faster and closer than the polynomial that serialising would put here.
            with ir.InsertionPoint(operation), operation.location:
                call = stablehlo.CustomCallOp([operation.result.type], operation.operands, "mhlo.erf").operation
            call.attributes["mhlo.attributes"] = ir.DictAttr.get({})
            call.attributes["mhlo.version"] = ir.Attribute.parse("1 : i64")
            operation.result.replace_all_uses_with(call.result)
            operation.erase()
    module.operation.attributes["jax.uses_shape_polymorphism"] = ir.BoolAttr.get(True)
    return portable.serialised(module, _STABLEHLO)


def _require_refinable_control_flow(module: ir.Module, signature: Signature) -> None:
    """TensorFlow compiles the module whole, so branches must agree in their shapes, and loops keep theirs."""
    flow = Dataflow(mlir.main_function(module))
    if not (found := [node for node in walk(flow.body.nodes) if node.dynamic and len(node.regions) > 1]):
        return
    for shapes in trial_shapes(signature):
        try:
            with mlir.parsed(mlir.bytecode(module)) as copy:
                refined(copy, with_weights(signature, shapes), [])
            return
        except (InvalidParameterError, UnsupportedOpError):
            continue
    ops = [(node.name, scope_of(node.operation), "its shapes depend on the path taken") for node in found]
    raise refusal("TensorFlow", ops, "Pin the shapes with --input-shape, or use --emit hlir.")


def _assertions(infos: Sequence[TensorInfo], inputs: Sequence[Any]) -> list[Any]:
    """The module takes its symbols and bounds for granted, and TensorFlow does not read them."""
    checks = []
    first: dict[str, tuple[Any, str]] = {}
    for info, x in zip(infos, inputs, strict=True):
        for axis in (axis for axis, size in enumerate(info.shape) if size is None):
            size, place, (low, high) = tf.shape(x)[axis], f"axis {axis} of {info.name!r}", info.bounds[axis]
            if low > 0:
                checks.append(tf.Assert(size >= low, [f"{place} must be at least {low}"]))
            if high is not None and high < 2**31:
                checks.append(tf.Assert(size <= high, [f"{place} must be at most {high}"]))
            other, other_place = first.setdefault(info.symbols[axis] or place, (size, place))
            if other is not size:
                checks.append(tf.Assert(tf.equal(size, other), [f"{place} must equal {other_place}"]))
    return checks


def _keys(names: Sequence[str]) -> dict[str, str]:
    """TensorFlow's Python API tells keywords apart only by their letters and digits, and takes `self` for its own."""
    taken, keys = {"self"}, {}
    for name in names:
        key = name
        while (plain := _as_keyword(key)) in taken:
            key += "_"
        taken.add(plain)
        keys[name] = key
    return keys


def _as_keyword(name: str) -> str:
    plain = re.sub(r"[\W_]", "_", name)
    return plain if plain[:1].isalpha() else f"arg_{plain}"
