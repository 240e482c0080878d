"""Rules that find scopes in the dataflow, where names give none."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from converter.errors import InvalidParameterError
from converter.graph import Node
from converter.scope.features import op_types
from converter.scope.tree import ScopeGraph


class Recovered(NamedTuple):
    """The nodes of a recovered scope, and what was worked out while finding them. It becomes `group.details`."""

    nodes: Iterable[Node]
    details: Any = None


class ScopeRecovery:
    """Grows a scope around each node of an anchor op type.

    Downstream, the region takes in readers of the types `through`, and of the types `ends`, past which it does not go.
    Upstream, it takes in producers of the types `through` and `starts` likewise, but only those that nothing outside
    it reads. It stops at `limit` nodes. For any other rule, override `grow`.
    """

    def __init__(
        self,
        name: str,
        anchors: str | Iterable[str],
        *,
        through: str | Iterable[str] = (),
        starts: str | Iterable[str] = (),
        ends: str | Iterable[str] = (),
        limit: int = 64,
    ) -> None:
        if not isinstance(name, str) or not name or "/" in name:
            raise InvalidParameterError(f"a recovery rule's name is one part of a scope path, which {name!r} is not")
        self.name, self.limit = name, limit
        self.anchors, self.through, self.starts, self.ends = map(op_types, (anchors, through, starts, ends))

    def grow(self, anchor: Node, graph: ScopeGraph) -> Iterable[Node] | Recovered | None:
        """The region around one anchor. Return None to skip it silently, or raise `Declined` to say why."""
        region = {anchor: None}
        pending = [anchor]
        while pending:
            for reader in (reader for value in pending.pop().outputs for reader in graph.readers(value)):
                if reader not in region and reader.op_type in self.through + self.ends and len(region) < self.limit:
                    region[reader] = None
                    if reader.op_type not in self.ends:
                        pending.append(reader)
        pending = list(region)
        while pending:
            for node in filter(None, map(graph.producer, pending.pop().operands)):
                if node in region or node.op_type not in self.through + self.starts or len(region) >= self.limit:
                    continue
                if not any(graph.is_output(v) or any(r not in region for r in graph.readers(v)) for v in node.outputs):
                    region[node] = None
                    if node.op_type not in self.starts:
                        pending.append(node)
        return list(region)
