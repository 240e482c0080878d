"""Turns a result into nodes: first on stand-ins for its inputs, for the probe, and then on the inputs themselves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from converter import dims
from converter.dims import Dim
from converter.fusion.boundary import Boundary
from converter.fusion.log import RefusedError
from converter.fusion.weights import MovedWeights, moves_to_products
from converter.graph import FusedOp, Node, Value, op
from converter.graph.builder import GraphBuilder, active_builder
from converter.graph.ir import FUSED_DOMAIN, Graph
from converter.graph.replay import Replay
from converter.scope import SCOPE_TO_MULTI_NODES, FusionScopesResult
from converter.scope.inner_nodes import built_in_op, wire
from converter.scope.region import is_weight


def function_of(result: FusionScopesResult, boundary: Boundary) -> Callable[..., Any] | None:
    """What traces the replacement, or None if the result only groups."""
    if result.type == SCOPE_TO_MULTI_NODES:
        if isinstance(boundary.arguments, Mapping):
            raise RefusedError("validation", "a list of inputs, which inner nodes read by port", "a mapping")
        emit = wire(result.inner_nodes, len(boundary.arguments), len(boundary.outputs))
        return lambda *arguments, **_: emit(*arguments)
    if result.inner_nodes:
        raise RefusedError("validation", "the type SCOPE_TO_MULTI_NODES, as there are inner nodes", repr(result.type))
    if callable(result.type):
        return result.type
    if not (isinstance(result.type, str) and result.type.isidentifier()):
        expected = "a fused op, a function, or a name of letters, digits and underscores as the type"
        raise RefusedError("validation", expected, repr(result.type))
    return built_in_op(result.type)


def traced(function: Callable[..., Any], result: FusionScopesResult, boundary: Boundary) -> tuple[list[Value], Graph]:
    """The inputs that the probe varies, and the replacement as a graph with one input for each."""
    varied = [value for value in boundary.inputs if _is_varied(value, result)]
    with GraphBuilder() as builder:
        stand_ins: dict[Value | None, Value] = {value: _stand_in(builder, value) for value in varied}
        for value in boundary.carriers:
            builder.know(value)
        attrs = attributes_for(function, result.attrs)
        if isinstance(boundary.arguments, Mapping):
            made = function(**{name: stand_ins.get(v, v) for name, v in boundary.arguments.items()}, **attrs)
        else:
            made = function(*(stand_ins.get(value, value) for value in boundary.arguments), **attrs)
        results = as_results(made, len(boundary.outputs))
        graph = builder.finish([_conformed(builder, *pair) for pair in zip(results, boundary.outputs, strict=True)])

    own = {*graph.inputs, *(value for node in graph.nodes for value in node.outputs)}
    for value in (*(v for node in graph.nodes if not node.is_sizes for v in node.operands), *graph.outputs):
        if value not in own and not value.is_constant and value.sizes is None:
            raise RefusedError("validation", "a function that reads only its arguments and constants", repr(value))
    return varied, graph


def attributes_for(function: Callable[..., Any], attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Those of a fused op are written into the output, so they must be plain."""
    return _attributes(attrs) if isinstance(function, FusedOp) else attrs


def as_results(made: Any, count: int) -> Sequence[Value]:
    """What a pass's function returned, if it is so many values."""
    results = [made] if isinstance(made, Value) else made
    if not isinstance(results, list | tuple) or not all(isinstance(value, Value) for value in results):
        raise RefusedError("validation", "a function that returns values", repr(made))
    if len(results) != count:
        raise RefusedError("validation", f"{count} results", str(len(results)))
    return results


def instantiate(
    builder: GraphBuilder, graph: Graph, inputs: Sequence[Value], boundary: Boundary, weights: MovedWeights
) -> list[Value]:
    """Adds the traced graph on the real inputs, which folds the arithmetic on weights. Each result is a new value."""
    for value in (*inputs, *boundary.carriers):
        builder.know(value)
    results = _Instance(weights, moves_to_products(graph)).call(graph, inputs, keep_scopes=False)
    made = set(builder.nodes)
    for port, value in enumerate(results):
        if value.producer not in made or value.sizes is not None or value in results[:port]:
            results[port] = builder.append(Node("Identity", [value], [_like(value)], {})).output
    return results


class _Instance(Replay):
    """Saves tracing a fused op again for the types that it has."""

    def __init__(self, weights: MovedWeights, moves: set[Node]) -> None:
        super().__init__()
        self._weights, self._moves = weights, moves

    def copy(self, node: Node, inputs: list[Value | None]) -> Sequence[Value]:
        if node in self._moves and (moved := self._weights.moved(node, inputs)):
            return [moved]
        types = [[(value.dtype, value.shape) for value in side if value] for side in (node.inputs, inputs)]
        if node.definition is None or types[0] != types[1]:
            return super().copy(node, inputs)
        twin = replace(node, inputs=inputs, outputs=list(map(_like, node.outputs)), attrs=dict(node.attrs))
        return active_builder.get().append(twin).outputs


def group(builder: GraphBuilder, result: FusionScopesResult, boundary: Boundary) -> list[Value]:
    """Adds one composite whose body is the matched nodes. Weights become operands, so equal layers share a body."""
    operands = [v for v in dict.fromkeys([*boundary.inputs, *boundary.region.weights]) if v.sizes is None]
    given = boundary.arguments if isinstance(boundary.arguments, Mapping) else {}
    names = {value: name for name, value in given.items()}
    with GraphBuilder(simplify=False) as inner:
        for value in operands:
            _stand_in(inner, value)
        needed = [size for n in boundary.nodes for v in n.operands if v.sizes is not None for size in v.sizes.ravel()]
        for value in boundary.carriers:
            missing = {s for size in needed if size not in inner._carriers for s in dims.symbols(size)}
            offered = {s for size in value.shape or () for s in dims.symbols(size)}
            if value not in operands and any(not inner.can_read(dims.from_atom(s)) for s in missing & offered):
                operands.append(value)
                _stand_in(inner, value)
        body = inner.finish(Replay().call(Graph(operands, boundary.nodes, boundary.outputs), inner.inputs))
    labels = [names.get(v) or f"{'weight' if v.is_constant else 'input'}{port}" for port, v in enumerate(operands)]
    attrs = {**_attributes(result.attrs), "operands": tuple(labels)}
    results = [_like(value) for value in boundary.outputs]
    return builder.append(Node(str(result.type), [*operands], results, attrs, FUSED_DOMAIN, body=body)).outputs


def _is_varied(value: Value, result: FusionScopesResult) -> bool:
    if value.data is None:
        return value.sizes is None
    wanted = result.probe_with.get(value)
    return is_weight(value) if wanted is None else wanted != "fixed"


def _like(value: Value) -> Value:
    return Value(dtype=value.dtype, shape=value.shape, container=value.container)


def _stand_in(builder: GraphBuilder, value: Value) -> Value:
    stand_in = builder.input(value.name, value.dtype, value.shape)
    stand_in.container = value.container
    return stand_in


def _conformed(builder: GraphBuilder, new: Value, old: Value) -> Value:
    """Two symbolic sizes may be one size spelled in two ways; the probe compares them."""
    pairs = list(zip(new.shape or (), old.shape or (), strict=False))
    differing = [(isinstance(a, Dim), isinstance(b, Dim)) for a, b in pairs if a != b]
    if new.dtype == old.dtype and new.rank == old.rank and (False, False) not in differing:
        # The region may have broadcast against a tensor that the replacement does not read.
        lost = any(isinstance(a, Dim) and _may_grow(a, b) for a, b in pairs)
        if lost and all(builder.can_read(size) for _, size in pairs):
            return op.Expand(new, [size for _, size in pairs])
        if all(map(all, differing)):
            return new
        if all(builder.can_read(size) for _, size in pairs):
            return op.Reshape(new, [size for _, size in pairs], allowzero=1)
    raise RefusedError("validation", f"the type {old.type_text} for {old.name!r}", new.type_text)


def _may_grow(new: Dim, old: dims.Size) -> bool:
    return dims.bounds(new)[0] <= 1 and (isinstance(old, int) or not {*dims.symbols(old)} <= {*dims.symbols(new)})


def _attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    def written(name: str, given: Any, nested: bool = False) -> Any:
        given = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
        if isinstance(given, list | tuple | range) and not nested:
            return tuple(written(name, item, True) for item in given)
        if not isinstance(given, int | float | str):
            raise RefusedError("validation", f"a number, a string or a list of them as {name!r}", repr(given))
        return given

    return {name: written(name, given) for name, given in attrs.items() if given is not None}
