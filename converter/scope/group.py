"""The scopes and nodes that become one fusion."""

from collections.abc import Iterable, Sequence
from typing import Any

from converter.graph import Node
from converter.scope.bound import Bound
from converter.scope.region import Region
from converter.scope.tree import Scope, ScopeGraph


class ScopesResult(Region):
    """The scopes and loose nodes that become one fusion.

    `details` carries anything from the pass's matching to its `generate_fusion_result`. For a recovered scope it
    defaults to what the recovery returned. A group of one scope that binding features found has `bound` instead.
    """

    graph: ScopeGraph
    bound: Bound
    """Set by the engine: the reading that it is asking about."""

    def __init__(self, scopes: Iterable[Scope] = (), nodes: Iterable[Node] = (), *, details: Any = None) -> None:
        self.scopes = list(scopes)
        self.loose_nodes = list(nodes)
        self.hold([*(node for scope in self.scopes for node in scope.members), *self.loose_nodes])
        first = self.scopes[0] if self.scopes else None
        self.anchor = first.anchor if first else None
        self.details = first.details if first and details is None else details
        self.readings: Sequence[Bound] = (
            first.readings if first and len(self.scopes) + len(self.loose_nodes) == 1 else ()
        )
        if first:
            # A group of loose nodes alone is given its graph by the engine.
            self.graph = first.graph

    @property
    def scope(self) -> Scope:
        """The first scope, or for loose nodes alone, the one that holds them all."""
        return self.scopes[0] if self.scopes else self.graph.scope_tree.common_ancestor(self._nodes)
