"""A replacement given as nodes and edges, checked and then traced like a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from converter import fused
from converter.errors import InvalidParameterError, context, suggestion
from converter.graph import FusedOp, Value, op
from converter.graph.schemas import schema_of

INPUT_FROM_FUSION_SCOPE = "<fusion input>"
OUTPUT_TO_FUSION_SCOPE = "<fusion output>"

Layout: TypeAlias = Literal["NCHW", "NHWC"]


class Edge(NamedTuple):
    """The other end of a port: an inner node by name, the boundary, or (for an input) a constant or None."""

    peer: Any
    port: int


def built_in_op(name: str) -> FusedOp | None:
    """The op that a name alone stands for."""
    found = getattr(fused, name, None)
    return found if isinstance(found, FusedOp) and found not in (*fused.LAYERS, *fused.QUANTIZED) else None


class InnerNodeInfo:
    """One node of a many-to-many fusion. An edge between two inner nodes may be declared at either end, or at both."""

    def __init__(self, name: str, type: str | FusedOp, attrs: dict[str, Any]) -> None:
        self.name, self.type, self.attrs = name, type, attrs
        self.inputs: list[Edge] = []
        self.outputs: list[Edge] = []
        self.input_layouts: dict[int | str, Layout] = {}
        self.output_layouts: dict[int | str, Layout] = {}

    def insert_input(self, peer: InnerNodeInfo | str | np.ndarray | float | None, port: int = 0) -> InnerNodeInfo:
        """Feeds its next input from an output of `peer`, or from a boundary port with `INPUT_FROM_FUSION_SCOPE`.

        An array or a number is a constant, and None leaves an optional input out.
        """
        self.inputs.append(Edge(peer.name if isinstance(peer, InnerNodeInfo) else peer, port))
        return self

    def insert_output(self, peer: InnerNodeInfo | str, port: int = 0) -> InnerNodeInfo:
        """Sends its next output to an input of `peer`, or to a boundary port with `OUTPUT_TO_FUSION_SCOPE`."""
        self.outputs.append(Edge(peer.name if isinstance(peer, InnerNodeInfo) else peer, port))
        return self

    def set_input_layout(self, port: int | str, layout: Layout) -> InnerNodeInfo:
        """Says how the tensor at a port is laid out. Ops compute in NCHW, so an NHWC tensor is transposed for them.

        A port is a number, or a name from the op's schema. The name of a variadic port covers all its tensors.
        """
        self.input_layouts[port] = layout
        return self

    def set_output_layout(self, port: int | str, layout: Layout) -> InnerNodeInfo:
        """Like `set_input_layout`: the result at an NHWC port is transposed from NCHW."""
        self.output_layouts[port] = layout
        return self


def wire(nodes: Sequence[InnerNodeInfo], inputs: Any, outputs: Any) -> Callable[..., list[Value]]:
    """Checks the nodes, given the number of boundary ports where known, and returns the function that emits them."""
    if not nodes:
        raise InvalidParameterError("a result of type SCOPE_TO_MULTI_NODES needs at least one inner node")
    named: dict[str, InnerNodeInfo] = {}
    for node in nodes:
        if not node.name or node.name in (*named, INPUT_FROM_FUSION_SCOPE, OUTPUT_TO_FUSION_SCOPE):
            raise InvalidParameterError(f"each inner node needs a name of its own, which {node.name!r} is not")
        named[node.name] = node
    feeds = _feeds(named)
    counts = {name: len(node.outputs) for name, node in named.items()}
    for name, edges in feeds.items():
        expected = (outputs or 1) if name == OUTPUT_TO_FUSION_SCOPE else 0
        if missing := set(range(max(len(edges), expected))) - edges.keys():
            raise InvalidParameterError(f"nothing feeds port {min(missing)} of {name!r}")
        for peer, port in (edge for edge in edges.values() if isinstance(edge.peer, str)):
            if peer != INPUT_FROM_FUSION_SCOPE and peer not in named:
                raise InvalidParameterError(f"{name!r} reads {peer!r}, which is unknown. {suggestion(peer, named)}")
            if port < 0 or (peer == INPUT_FROM_FUSION_SCOPE and inputs and port >= inputs):
                raise InvalidParameterError(f"{name!r} reads port {port} of {peer!r}, which has no such port")
            counts[peer] = max(counts.get(peer, 0), port + 1)
    if outputs and len(feeds[OUTPUT_TO_FUSION_SCOPE]) > outputs:
        raise InvalidParameterError(f"the fusion has no output port {outputs}")
    peers = {name: [p for p, _ in feeds[name].values() if isinstance(p, str) and p in named] for name in named}
    try:
        order = list(TopologicalSorter(peers).static_order())
    except CycleError as error:
        raise InvalidParameterError(f"the inner nodes form a cycle: {' -> '.join(error.args[1])}") from None
    if unused := [name for name in named if not counts[name]]:
        raise InvalidParameterError(f"nothing reads inner node {unused[0]!r}")
    for node in nodes:
        with context(f"inner node {node.name!r}"):
            _operator(node)

    def inner_nodes(*arguments: Value | None) -> list[Value]:
        results: dict[str, Sequence[Any]] = {INPUT_FROM_FUSION_SCOPE: arguments}

        def operands(name: str) -> list[Any]:
            edges = (edge for _, edge in sorted(feeds[name].items()))
            return [results[peer][port] if isinstance(peer, str) else peer for peer, port in edges]

        for name in order:
            with context(f"inner node {name!r}"):
                results[name] = _emit(named[name], operands(name), counts[name])
        return operands(OUTPUT_TO_FUSION_SCOPE)

    return inner_nodes


def _feeds(named: dict[str, InnerNodeInfo]) -> dict[str, dict[int, Edge]]:
    """What feeds each port of each inner node, and of the boundary's outputs."""
    feeds = {name: dict(enumerate(node.inputs)) for name, node in named.items()}
    feeds[OUTPUT_TO_FUSION_SCOPE] = {}
    for name, node in named.items():
        for own_port, (peer, port) in enumerate(node.outputs):
            if peer not in feeds:
                raise InvalidParameterError(f"{name!r} feeds {peer!r}, which is unknown. {suggestion(peer, named)}")
            known = feeds[peer].setdefault(port, Edge(name, own_port))
            if not isinstance(known.peer, str) or known != (name, own_port):
                raise InvalidParameterError(f"port {port} of {peer!r} is fed by both {known.peer!r} and {name!r}")
    return feeds


def _operator(node: InnerNodeInfo) -> FusedOp | Callable[..., Any]:
    if isinstance(node.type, FusedOp):
        return node.type
    if schema := schema_of(node.type):
        for name in node.attrs.keys() - schema.attribute_types.keys():
            known = suggestion(name, schema.attribute_types)
            raise InvalidParameterError(f"{node.type} has no attribute {name!r}. {known}")
        return getattr(op, node.type)
    if definition := built_in_op(node.type):
        return definition
    raise InvalidParameterError(f"{node.type!r} is neither an ONNX op nor a built-in fused op")


def _emit(node: InnerNodeInfo, operands: list[Any], count: int) -> list[Value]:
    operator = _operator(node)
    schema = None if isinstance(operator, FusedOp) else schema_of(str(node.type))
    names = [formal.name for formal in schema.onnx.inputs] if schema else getattr(operator, "operands", ())
    operands = _laid_out(operands, node.input_layouts, names, lambda rank: (0, rank - 1, *range(1, rank - 1)))
    results = operator(*operands, **node.attrs, **({"outputs": count} if schema else {}))
    results = [results] if isinstance(results, Value) else results
    if len(results) < count:
        raise InvalidParameterError(f"it has no output port {count - 1}")
    names = [formal.name for formal in schema.onnx.outputs] if schema else []
    return _laid_out(results, node.output_layouts, names, lambda rank: (0, *range(2, rank), 1))


def _laid_out(
    values: list[Any], layouts: dict[int | str, Layout], names: Sequence[str], perm: Callable[[int], tuple[int, ...]]
) -> list[Any]:
    port_names = [names[min(port, len(names) - 1)] if names else "" for port in range(len(values))]
    for key, layout in layouts.items():
        if layout not in ("NCHW", "NHWC"):
            raise InvalidParameterError(f"a layout is 'NCHW' or 'NHWC', not {layout!r}")
        if key not in (*range(len(values)), *port_names):
            raise InvalidParameterError(f"it has no port {key!r} to give a layout. {suggestion(str(key), names)}")
    values = list(values)
    for port, value in enumerate(values):
        if layouts.get(port, layouts.get(port_names[port])) == "NHWC":
            if (rank := getattr(value, "rank", None) or np.ndim(value)) < 3:
                raise InvalidParameterError(f"the layout NHWC needs 3 or more dimensions at port {port}, not {rank}")
            values[port] = op.Transpose(value, perm=perm(rank))
    return values
