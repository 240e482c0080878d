"""A TensorFlow graph as its file has it, with protobuf's spellings resolved."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from converter.errors import InvalidProgramError
from converter.frontend.limits import MOST_NODES, require_depth, require_node_count
from converter.frontend.tensorflow.registry import IMPORTERS
from converter.frontend.tensorflow.tensors import declared_shape, element_type
from converter.graph.data import Data

RESULT_COUNTS = ("num_split", "num", "num_partitions")
"""The attributes that say how many results a node has."""


class Port(NamedTuple):
    """An output of a node."""

    node: str
    slot: int = 0

    @classmethod
    def parse(cls, text: str) -> "Port":
        node, colon, slot = text.rpartition(":")
        return cls(node, int(slot)) if colon and slot.isdecimal() else cls(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.slot}"


class FunctionName(str):
    """An attribute that refers to a function of the library."""

    __slots__ = ()


@dataclass(eq=False)
class SourceNode:
    name: str
    op: str
    inputs: list[Port] = field(default_factory=list)
    controls: list[str] = field(default_factory=list)
    raw_attrs: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """Python values. A type that the graph lacks is None, and a tensor stays a message."""
        attrs = {name: _decoded(attr) for name, attr in self.raw_attrs.items() if not name.startswith("_")}
        for name in attrs.keys() & RESULT_COUNTS:
            if not isinstance(attrs[name], int) or not 0 <= attrs[name] <= MOST_NODES:
                raise InvalidProgramError(f"{self.op} {self.name!r} cannot have {name} = {attrs[name]!r}")
        return attrs

    @property
    def functions(self) -> list[str]:
        """The functions that its attributes name."""
        items = (item for attr in self.attrs.values() for item in (attr if isinstance(attr, tuple) else [attr]))
        return [item for item in items if isinstance(item, FunctionName)]

    def attr(self, name: str) -> Any:
        if name not in self.attrs:
            raise InvalidProgramError(f"{self.op} {self.name!r} lacks its attribute {name!r}")
        return self.attrs[name]

    def input(self, index: int) -> Port:
        if index >= len(self.inputs):
            raise InvalidProgramError(f"{self.op} {self.name!r} lacks its input {index}")
        return self.inputs[index]


@dataclass(eq=False)
class Body:
    """The nodes of the main graph or of a function. A function's arguments are nodes of the op `_Arg`."""

    nodes: dict[str, SourceNode]
    arguments: list[Port] = field(default_factory=list)
    results: list[Port] = field(default_factory=list)

    def __getitem__(self, name: str) -> SourceNode:
        if name not in self.nodes:
            raise InvalidProgramError(f"the node {name!r} is read, but the graph does not hold it")
        return self.nodes[name]

    def origin(self, port: Port) -> Port:
        """The tensor that `port` is a plain copy of."""
        for _ in self.nodes:
            node = self[port.node]
            if node.op != "Identity":
                break
            port = node.input(0)
        return port


@dataclass(eq=False)
class Source:
    """A graph with its function library, and for a SavedModel its signature and the values of its variables."""

    file: Path
    graph_def: Any
    inputs: dict[str, Port] | None = None
    outputs: dict[str, Port] | None = None
    variables: dict[str, Callable[[], Data]] | None = None
    files: set[Path] = field(default_factory=set)
    _functions: dict[str, Body] = field(default_factory=dict)

    @cached_property
    def main(self) -> Body:
        nodes = self.graph_def.node
        return Body(_by_name(_node(node, Port.parse) for node in nodes))

    @cached_property
    def _library(self) -> dict[str, Any]:
        return {function.signature.name: function for function in self.graph_def.library.function}

    def has_function(self, name: str) -> bool:
        return name in self._library

    def function(self, name: str) -> Body:
        if name not in self._functions:
            if name not in self._library:
                raise InvalidProgramError(f"it calls the function {name!r}, which the file does not hold")
            self._functions[name] = self._read_function(self._library[name])
        return self._functions[name]

    def require_limits(self, nodes: Iterable[SourceNode]) -> None:
        """Refuses nodes that are too many or nested too deep, once every call is expanded."""
        sizes: dict[str, int] = {}

        def count(nodes: Iterable[SourceNode], depth: int) -> int:
            require_depth(depth)
            total = 0
            for node in nodes:
                total += 1
                for name in filter(self.has_function, [node.op, *node.functions] if self._library else ()):
                    if name not in sizes:
                        sizes[name] = 0  # Recursion is refused where it is traced.
                        sizes[name] = count(self.function(name).nodes.values(), depth + 1)
                    total += sizes[name]
            return total

        require_node_count(count(nodes, 0))

    def _read_function(self, function: Any) -> Body:
        ops = {node.name: node.op for node in function.node_def}

        def port(text: str) -> Port:
            """`argument`, or `node:output:index`, where an output may be a list."""
            name, *rest = text.split(":")
            if len(rest) < 2 or not rest[1].isdecimal():
                return Port.parse(text)
            return Port(name, self._first_slot(ops.get(name, ""), rest[0]) + int(rest[1]))

        arguments = [SourceNode(argument.name, "_Arg") for argument in function.signature.input_arg]
        nodes = _by_name([*arguments, *(_node(node, port) for node in function.node_def)])
        results = [port(function.ret[result.name]) for result in function.signature.output_arg]
        return Body(nodes, [Port(argument.name) for argument in arguments], results)

    def _first_slot(self, op: str, output: str) -> int:
        if op in self._library:
            names = [result.name for result in self._library[op].signature.output_arg]
        else:
            names = list(IMPORTERS[op].outputs) if op in IMPORTERS else _PLUMBING_OUTPUTS.get(op, [])
        return names.index(output) if output in names else 0


_PLUMBING_OUTPUTS = {"Switch": ["output_false", "output_true"], "Merge": ["output", "value_index"]}
_PLAIN_NAMES = {f"Ref{op}": op for op in ("Switch", "Merge", "Enter", "Exit", "NextIteration", "Identity")}


def _node(proto: Any, port: Callable[[str], Port]) -> SourceNode:
    inputs = [port(text) for text in proto.input if not text.startswith("^")]
    controls = [text[1:] for text in proto.input if text.startswith("^")]
    return SourceNode(proto.name, _PLAIN_NAMES.get(proto.op, proto.op), inputs, controls, proto.attr)


def _by_name(nodes: Iterable[SourceNode]) -> dict[str, SourceNode]:
    named: dict[str, SourceNode] = {}
    for node in nodes:
        if named.setdefault(node.name, node) is not node:
            raise InvalidProgramError(f"two nodes are named {node.name!r}")
    return named


def _item(kind: str, item: Any) -> Any:
    if kind == "s":
        return item.decode(errors="replace")
    if kind == "func":
        return FunctionName(item.name)
    return element_type(item) if kind == "type" else declared_shape(item) if kind == "shape" else item


def _decoded(attr: Any) -> Any:
    kind = attr.WhichOneof("value") or "list"
    if kind == "list":
        return tuple(_item(f.name, item) for f, items in attr.list.ListFields() for item in items)
    return _item(kind, getattr(attr, kind))


def post_order(roots: Iterable[str], needs: Callable[[str], Iterable[str]], seen: set[str]) -> Iterator[str]:
    """The roots and all that they need, each after its needs. Names in `seen` are skipped, and the rest join it."""
    stack: list[tuple[str | None, Iterator[str]]] = [(None, iter(roots))]
    unfinished: set[str] = set()
    while stack:
        name, pending = stack[-1]
        needed = next((other for other in pending if other not in seen), None)
        if needed in unfinished:
            raise InvalidProgramError(f"the node {needed!r} depends on itself")
        if needed is not None:
            unfinished.add(needed)
            stack.append((needed, iter(needs(needed))))
            continue
        stack.pop()
        if name is not None:
            unfinished.remove(name)
            seen.add(name)
            yield name
