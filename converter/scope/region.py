"""Sets of nodes, and the values that cross their boundary."""

from collections.abc import Collection, Iterable

from converter.graph import Node, Value, is_float
from converter.scope.dataflow import Dataflow

_MOST_INDICES = 64
"""An integer constant up to this size is taken for axes, a shape or the like, not for a weight."""


def is_weight(value: Value) -> bool:
    few = 1 if is_float(value.dtype) or value.dtype == bool else _MOST_INDICES
    return value.data is not None and value.data.size > few


class Region:
    """Some nodes of one graph. Shape arithmetic is never a member, and never counts as an input or a reader."""

    def __init__(self, graph: Dataflow, nodes: Iterable[Node]) -> None:
        self.graph = graph
        self.hold(nodes)

    def hold(self, nodes: Iterable[Node]) -> None:
        """Makes these its members."""
        self._nodes = dict.fromkeys(node for node in nodes if not node.is_sizes)

    @property
    def members(self) -> Collection[Node]:
        """Its nodes, in no order."""
        return self._nodes

    @property
    def nodes(self) -> dict[str, Node]:
        """All members by name, in topological order."""
        return {node.name: node for node in self.find()}

    def find(self, *op_types: str) -> list[Node]:
        """The members of these op types (all, if none is given), in topological order."""
        return self.graph.ordered(node for node in self.members if not op_types or node.op_type in op_types)

    @property
    def inputs(self) -> list[Value]:
        """The computed values and model inputs that it reads from outside, in order of first use."""
        return [value for value in self._read_from_outside() if not value.is_constant and value.sizes is None]

    @property
    def weights(self) -> list[Value]:
        """The constants that it reads, in order of first use, less single numbers and short lists of indices."""
        scales = {value for node in self.find("Resize") for value in node.operands[1:]}
        return [value for value in self._read_from_outside() if is_weight(value) and value not in scales]

    @property
    def outputs(self) -> list[Value]:
        """Its values that are read outside: by another node, by the body of an If or a Loop, or as a graph output."""
        members, graph = self.members, self.graph
        return [
            value
            for node in graph.ordered(members)
            for value in node.outputs
            if graph.is_output(value) or any(not (other in members or other.is_sizes) for other in value.consumers)
        ]

    def _read_from_outside(self) -> Iterable[Value]:
        members = self.members
        read = (value for node in self.graph.ordered(members) for value in node.operands)
        return dict.fromkeys(value for value in read if value.producer not in members)
