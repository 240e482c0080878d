"""Validates a result against the graph: which nodes it replaces, and every edge that crosses their boundary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from converter import dims
from converter.fusion.log import RefusedError
from converter.graph import Node, Value
from converter.scope import FusionScopesResult, Region, ScopeGraph


@dataclass
class Boundary:
    region: Region
    nodes: list[Node]
    """In topological order."""
    arguments: Sequence[Value | None] | Mapping[str, Value | None]
    inputs: list[Value]
    """The distinct arguments, then the data inputs whose ports were disabled."""
    outputs: list[Value]
    carriers: list[Value]
    """Outer values that symbolic sizes can be read from."""


def validated(
    graph: ScopeGraph, nodes: Sequence[Node], result: FusionScopesResult, inputs_by_size: Mapping[dims.Size, Value]
) -> Boundary:
    """Raises RefusedError unless the nodes can be cut out along the edges that the result names."""
    region = Region(graph, nodes)
    ordered, members = region.find(), region.members
    _require(bool(ordered), "one or more nodes", ordered)
    read, used_outside = region.inputs, region.outputs
    arguments = read if result.inputs is None else result.inputs
    outputs = used_outside if result.outputs is None else result.outputs
    _require(isinstance(arguments, list | tuple | Mapping), "a list or a mapping of inputs", arguments)
    _require(isinstance(outputs, list | tuple) and bool(outputs), "a list of one or more outputs", outputs)
    given = [v for v in (arguments.values() if isinstance(arguments, Mapping) else arguments) if v is not None]

    for port, value in enumerate(outputs):
        _require(isinstance(value, Value), f"a value at output port {port}", value)
        _require(value.producer in members, "outputs that the group computes", value)
    _require(len(set(outputs)) == len(outputs), "each output once", outputs)
    allowed = set(read)
    for value in given:
        _require(isinstance(value, Value), "values of the graph as inputs", value)
        known = value in allowed or value.is_constant or value.sizes is not None
        _require(known, "inputs that the group reads from outside", value)

    kept = set(used_outside) if result.keep is True else result.keep or set()
    leaving = [*outputs, *(value for value in used_outside if value not in kept)]
    downstream = graph.dependents(leaving, ordered[-1])
    for value in read:
        if value.producer in downstream:
            left = next(other for other in leaving if value.producer in graph.dependents([other], ordered[-1]))
            path = f"a path that leaves at {left.name!r} and comes back as {value.name!r}"
            raise RefusedError("validation", "a convex group", path)

    mapped = {*given, *result._left_out}
    for value in (value for value in read if value not in mapped):
        reader = next(node for node in ordered if value in node.operands)
        edge = f"the edge {value.name!r} -> {reader.name!r} unmapped"
        raise RefusedError("validation", "a port for every edge into the group", edge)
    for value in (value for value in used_outside if value not in kept and value not in outputs):
        outside = next((repr(n.name) for n in graph.readers(value) if n not in members), "graph output")
        edge = f"the edge {value.name!r} -> {outside} unmapped"
        raise RefusedError("validation", "a port, or `keep`, for every edge out of the group", edge)

    sizes = [v.producer for node in ordered for v in node.operands if v.sizes is not None and v.producer]
    shapes = dict.fromkeys(value for node in sizes for value in node.operands)
    carriers = [value for value in shapes if value.producer not in members and value.producer not in downstream]
    # A size such as 4*batch does not show the batch itself, which a replacement may need.
    symbols = {symbol: None for value in read for size in value.shape or () for symbol in dims.symbols(size)}
    carriers += filter(None, map(inputs_by_size.get, map(dims.from_atom, symbols)))
    return Boundary(region, ordered, arguments, list(dict.fromkeys([*given, *read])), list(outputs), carriers)


def _require(condition: bool, expected: str, found: object) -> None:
    if not condition:
        raise RefusedError("validation", expected, repr(found))
