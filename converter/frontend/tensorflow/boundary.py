"""Decides which tensors are a model's inputs and outputs."""

from collections.abc import Iterable
from dataclasses import dataclass

import networkx

from converter.errors import InvalidParameterError, InvalidProgramError, suggestion
from converter.frontend.options import ImportOptions
from converter.frontend.tensorflow.frames import Structure
from converter.frontend.tensorflow.registry import IMPORTERS
from converter.frontend.tensorflow.source import RESULT_COUNTS, Body, Port, Source, SourceNode

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_GIVE_NO_RESULT = ("NoOp", "Assert", "Assign", "Save", "Restore", "MergeV2Checkpoints", "VarIsInitializedOp", "PrintV2")
_BRANCHING = ("Switch", "If", "StatelessIf")
_PLUMBING = ("Switch", "NextIteration", "TensorArrayCloseV3", "ControlTrigger", *PLACEHOLDERS)


@dataclass(frozen=True)
class Boundary:
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    optional: set[str]
    """The inputs that only branches read, and that nobody named. They go if those branches are never taken."""


def boundary_of(source: Source, structure: Structure, options: ImportOptions) -> Boundary:
    body, signed = source.main, source.inputs or {}
    outputs = {name: _port(body, source.outputs, name, "--out-nodes") for name in options.out_nodes}
    if not outputs and source.outputs is None and source.variables is not None:
        raise InvalidProgramError(
            "the SavedModel has no signature. Save it with tf.saved_model.save(model, folder, signatures=...), or give "
            "--out-nodes."
        )
    outputs = outputs or source.outputs or _final_tensors(body, structure)
    inputs = {input_name(name): _port(body, signed, name, "--in-nodes") for name in options.in_nodes}
    named = {input_name(name) for name in (*options.input_shapes, *options.frozen)}
    needed = upstream(body, outputs.values(), inputs.values())
    is_whole = not options.in_nodes and not options.out_nodes
    others = {key: port for key, port in signed.items() if is_whole or port.node in needed or key in named}
    for node in body.nodes.values():
        is_needed = node.op in PLACEHOLDERS and node.name in needed and (not is_whole or source.inputs is None)
        is_named = node.op.startswith("Placeholder") and node.name in named
        if (is_needed or is_named) and Port(node.name) not in signed.values():
            others.setdefault(node.name, Port(node.name))
    readers = (body[name] for name in needed if body[name].op not in _BRANCHING)
    always_read = {*outputs.values(), *(port for node in readers for port in node.inputs)}
    optional = {key for key, port in others.items() if port not in always_read} - {*named, *signed}
    return Boundary(
        inputs | {key: port for key, port in others.items() if port not in inputs.values()}, outputs, optional
    )


def input_name(spelled: str) -> str:
    """An input goes by the name of its node, whether or not the user adds `:0`."""
    return spelled.removesuffix(":0")


def upstream(body: Body, ports: Iterable[Port], cuts: Iterable[Port] = (), *, controls: bool = False) -> set[str]:
    """The nodes that the tensors depend on, short of the cuts."""
    pending, stops, found = list(ports), set(cuts), set()
    while pending:
        port = pending.pop()
        if port not in stops and port.node not in found and port.node in body.nodes:
            found.add(port.node)
            node = body[port.node]
            pending += [*node.inputs, *(map(Port, node.controls) if controls else ())]
    return found


def _port(body: Body, signature: dict[str, Port] | None, name: str, flag: str) -> Port:
    port = (signature or {}).get(name) or Port.parse(name)
    if port.node not in body.nodes:
        known = [*(signature or ()), *body.nodes]
        raise InvalidParameterError(f"{flag}: the graph has no node {port.node!r}. {suggestion(port.node, known)}")
    return port


def _final_tensors(body: Body, structure: Structure) -> dict[str, Port]:
    """The results of the nodes that nothing reads, less those that only assert, save or were left over."""
    nodes = body.nodes.values()
    read = {name for node in nodes for name in (*(port.node for port in node.inputs), *node.controls)}
    used_loops = {structure.place(node.input(0).node) for node in nodes if node.op == "Exit" and node.name in read}
    ends = [
        node
        for node in nodes
        if node.name not in read
        and not node.op.startswith(_GIVE_NO_RESULT)
        and node.op not in _PLUMBING
        and "/AssertGuard" not in node.name
        and not structure.place(node.name)
        and not (node.op == "Exit" and structure.place(node.input(0).node) in used_loops)
    ]
    flow: networkx.DiGraph[str] = networkx.DiGraph((port.node, node.name) for node in nodes for port in node.inputs)
    starts = [node.name for node in nodes if node.op.startswith("Placeholder") and _is_data(node)]
    flow.add_nodes_from(starts)
    fed = {name for layer in networkx.bfs_layers(flow, starts) for name in layer}
    ends = [node for node in ends if node.name in fed] or ends
    if not ends:
        raise InvalidProgramError("no node of the graph looks like a result. Name the outputs with --out-nodes.")
    ports = [Port(node.name, slot) for node in ends for slot in range(_result_count(node))]
    return {input_name(str(port)): port for port in ports}


def _is_data(placeholder: SourceNode) -> bool:
    """A Saver's file name is a placeholder too."""
    return placeholder.attrs.get("dtype") is not None or placeholder.op in PLACEHOLDERS


def _result_count(node: SourceNode) -> int:
    if node.op.startswith("FusedBatchNorm"):
        return 1
    if node.op in IMPORTERS and IMPORTERS[node.op].outputs:
        return len(IMPORTERS[node.op].outputs)
    if node.op in ("Split", "SplitV", "Unpack", "DynamicPartition"):
        return next((node.attrs[name] for name in RESULT_COUNTS if name in node.attrs), 1)
    listed = node.attrs.get("Tout", node.attrs.get("T"))
    return len(node.inputs) if node.op == "ShapeN" else len(listed) if isinstance(listed, tuple) else 1
