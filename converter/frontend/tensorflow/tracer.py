"""Traces the nodes that a set of tensors needs into the active GraphBuilder."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from converter.errors import InternalError, ScopeFuseError, UnsupportedOpError, blaming_the_node, context
from converter.frontend.tensorflow import dilation
from converter.frontend.tensorflow.failures import Failure, Traced, failures_in
from converter.frontend.tensorflow.frames import Place, Structure
from converter.frontend.tensorflow.registry import IMPORTERS
from converter.frontend.tensorflow.source import Body, Port, Source, SourceNode, post_order
from converter.graph.builder import active_builder
from converter.graph.ir import ScopePath, SourceOp

Results: TypeAlias = Sequence[Traced] | Failure
Handler: TypeAlias = Callable[["Tracer", SourceNode], Results]

HANDLERS: dict[str, Handler] = {}

_HELPERS = frozenset({"Const", "Identity", "ReadVariableOp", "Enter", "Switch", "Pack", "Cast", "Shape", "VarHandleOp"})

_OF_UNTYPED_ATTRIBUTES = (TypeError, AttributeError)
"""No schema holds a GraphDef's attributes to their kinds, so a damaged one shows as one of these."""


def handles(*op_types: str) -> Callable[[Handler], Handler]:
    """Registers an op that needs the graph around it, or that can do without some of its inputs."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(op_types, handler))
        return handler

    return register


@dataclass
class Import:
    """What all the tracers of one model share."""

    source: Source
    structures: dict[Body, Structure] = field(default_factory=dict)
    called: list[str] = field(default_factory=list)
    """The functions that are being traced, outermost first."""
    names: set[str] = field(default_factory=set)
    """The full name of every node that was traced."""

    def structure(self, body: Body) -> Structure:
        if body not in self.structures:
            self.structures[body] = Structure(body)
        return self.structures[body]


class Tracer:
    """Traces one run of a body, or of one loop body or branch in it: the nodes at one `place`.

    `bound` gives the tensors that are not to be traced, such as arguments. `prefix` is the scope of the call.
    """

    def __init__(self, shared: Import, body: Body, bound: Mapping[Port, Traced], prefix: ScopePath = ()) -> None:
        self.shared = shared
        self.body = body
        self.prefix = prefix
        self.structure = shared.structure(body)
        self.place: Place = ()
        self.bound: ChainMap[Port, Traced] = ChainMap(dict(bound))
        self.results: ChainMap[str, Results] = ChainMap()
        self._seen: set[str] = set()

    def within(self, place: Place, bound: Mapping[Port, Traced] | None = None) -> Tracer:
        """A tracer for a loop body or branch. What that reads from outside has been traced already."""
        inner = Tracer(self.shared, self.body, {}, self.prefix)
        inner.place, inner.bound, inner.results = (
            place,
            self.bound.new_child(dict(bound or {})),
            self.results.new_child(),
        )
        return inner

    def trace(self, ports: Sequence[Port]) -> list[Traced]:
        for name in post_order(self._untraced(ports), self._needs, self._seen):
            if self.structure.place(name) == self.place and name not in self.results:
                self.results[name] = self._run(self.body[name])
        return self.get(ports)

    def get(self, ports: Iterable[Port]) -> list[Traced]:
        """Tensors that have been traced."""
        return [self.bound[port] if port in self.bound else self._result(port) for port in ports]

    def imported(self, node: SourceNode) -> Results:
        """The results of the function that the table of ops has for a node."""
        if node.op not in IMPORTERS:
            raise UnsupportedOpError("the op is not supported")
        return self._apply(lambda inputs: IMPORTERS[node.op](inputs, node.attrs), node.inputs)

    def full_name(self, node: SourceNode) -> str:
        return "/".join((*self.prefix, node.name))

    def _untraced(self, ports: Iterable[Port]) -> list[str]:
        return [port.node for port in ports if port not in self.bound and port.node not in self.results]

    def _needs(self, name: str) -> list[str]:
        node = self.body[name]
        with context(f"{node.op} {name!r}"), blaming_the_node(*_OF_UNTYPED_ATTRIBUTES):
            dilated = dilation.find(self.body, node, self.bound)
        return self._untraced(dilated.inputs if dilated else self.structure.needs(node))

    def _result(self, port: Port) -> Traced:
        results = self.results.get(port.node)
        if isinstance(results, Failure):
            return results
        if results is not None and port.slot < len(results):
            return results[port.slot]
        node = self.body[port.node]
        inside = "it lies inside a loop or branch, and cannot be read from outside"
        reason = inside if results is None else f"its output {port.slot} is not available"
        return Failure((), UnsupportedOpError(reason), node.op, self.full_name(node))

    def _run(self, node: SourceNode) -> Results:
        dilated = dilation.find(self.body, node, self.bound)
        named = dilated.convolution if dilated else node
        name = self.full_name(named)
        self.shared.names.add(name)
        try:
            with (
                blaming_the_node(*_OF_UNTYPED_ATTRIBUTES),
                active_builder.get().at(self._scope(named), SourceOp(name, named.op, named.attrs)),
            ):
                if dilated:
                    return self._apply(dilated.trace, dilated.inputs)
                if handler := HANDLERS.get("PartitionedCall" if self.shared.source.has_function(node.op) else node.op):
                    return handler(self, node)
                return self.imported(node)
        except InternalError as error:
            raise InternalError(f"{node.op} {name!r}: {error}") from error
        except ScopeFuseError as error:
            return self._failure(node, error)

    def _apply(self, function: Callable[[Sequence[Any]], Results], ports: Sequence[Port]) -> Results:
        inputs = self.get(ports)
        return Failure(failures) if (failures := failures_in(inputs)) else function(inputs)

    def _failure(self, node: SourceNode, error: ScopeFuseError) -> Failure:
        inputs = self.get(port for port in node.inputs if not self._untraced([port]))
        return Failure(failures_in(inputs), error, node.op, self.full_name(node))

    def _scope(self, node: SourceNode) -> ScopePath:
        """TensorFlow names the last op of a scope after the scope itself: `l2_normalize` reads `l2_normalize/Rsqrt`."""
        inner = f"{node.name}/"
        is_last = any(port.node.startswith(inner) and self.body[port.node].op not in _HELPERS for port in node.inputs)
        parts = node.name.split("/")
        return *self.prefix, *filter(None, parts if is_last else parts[:-1])
