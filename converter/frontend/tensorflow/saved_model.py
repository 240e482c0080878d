"""Reads a SavedModel: one signature, and the checkpoint entry of each variable."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from converter.errors import InvalidOptionError, InvalidProgramError, UnsupportedDataTypeError, suggestion
from converter.frontend.tensorflow.checkpoint import Checkpoint
from converter.frontend.tensorflow.source import Body, Port, Source

DEFAULT_SIGNATURE = "serving_default"


def serving_graph(saved_model: Any) -> Any:
    """The MetaGraphDef for serving on a CPU, or the nearest to it."""
    if not saved_model.meta_graphs:
        raise InvalidProgramError("the SavedModel holds no graph")
    return min(saved_model.meta_graphs, key=lambda m: ("serve" not in m.meta_info_def.tags, len(m.meta_info_def.tags)))


def chosen_signature(meta_graph: Any, wanted: str | None) -> Any:
    """None if there is none, and none was asked for."""
    names = sorted(name for name in meta_graph.signature_def if not name.startswith("__saved_model_"))
    if wanted is not None and wanted not in names:
        raise InvalidOptionError(f"--signature: the model has no signature {wanted!r}. {suggestion(wanted, names)}")
    if wanted is None and len(names) > 1 and DEFAULT_SIGNATURE not in names:
        raise InvalidOptionError(f"the model has several signatures. Choose one with --signature: {', '.join(names)}.")
    name = wanted or (DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in names else next(iter(names), None))
    return None if name is None else meta_graph.signature_def[name]


def source_of(file: Path, saved_model: Any, signature: str | None) -> Source:
    meta_graph = serving_graph(saved_model)
    source = Source(file, meta_graph.graph_def, variables={}, files={file})
    if (chosen := chosen_signature(meta_graph, signature)) is not None:
        source.inputs, source.outputs = _ports(chosen.inputs), _ports(chosen.outputs)
    if keys := dict(_restored(source, source.main, {})):
        checkpoint = Checkpoint(file.parent / "variables" / "variables")
        source.variables = {name: partial(checkpoint.tensor, key) for name, key in keys.items()}
        source.files |= checkpoint.files
    return source


def _ports(tensors: Mapping[str, Any]) -> dict[str, Port]:
    for key, tensor in tensors.items():
        if not tensor.name:
            raise UnsupportedDataTypeError(f"{key!r} of the signature is a sparse or ragged tensor; export dense ones")
    return {key: Port.parse(tensors[key].name) for key in sorted(tensors)}


def _restored(source: Source, body: Body, outer: Mapping[str, str]) -> Iterator[tuple[str, bytes]]:
    """Each variable's node with its checkpoint key, as the graph's own restoring ops pair them.

    `outer` gives the node of the main graph that each argument of a function stands for.
    """
    is_main = body is source.main
    keys: dict[str, list[bytes]] = {}
    for node in body.nodes.values():
        if node.op in ("Assign", "AssignVariableOp"):
            variable, value = node.input(0).node, body.origin(node.input(1))
            if (restore := body[value.node]).op == "RestoreV2" and (is_main or variable in outer):
                if restore.name not in keys:
                    keys[restore.name] = list(getattr(body[restore.input(1).node].attr("value"), "string_val", ()))
                if not 0 <= value.slot < len(keys[restore.name]):
                    raise InvalidProgramError(f"RestoreV2 {restore.name!r} names no tensor for its output {value.slot}")
                yield variable if is_main else outer[variable], keys[restore.name][value.slot]
        elif is_main and node.op.endswith("PartitionedCall") and "restore" in node.attr("f"):
            function = source.function(node.attr("f"))
            pairs = zip(function.arguments, node.inputs, strict=False)
            yield from _restored(source, function, {argument.node: given.node for argument, given in pairs})
