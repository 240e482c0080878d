"""The nodes of one graph as a networkx graph, indexed so that reading a region costs no more than its size."""

from collections.abc import Iterable

import networkx as nx

from converter.graph.ir import Graph, Node, Value

MOST_BETWEEN = 256


class Dataflow:
    """What reads what. Only a `GraphEditor` changes it.

    While it is in use, `Value.consumers` lists the nodes of this graph that read a value. Constants have no such list.
    """

    def __init__(self, graph: Graph) -> None:
        self._outputs = set(graph.outputs)
        # Tuples, because there is always room for more between two of them.
        self._positions: dict[Node, tuple[int, ...]] = {}
        self._by_type: dict[str, dict[Node, None]] = {}
        self._flow: nx.DiGraph[Node] = nx.DiGraph()
        self.dataflow: nx.DiGraph[Node] = self._flow.copy(as_view=True)
        """An edge from each Node to its readers. It is read-only, and follows every rewrite."""
        for node in graph.nodes:
            for value in (*node.operands, *node.outputs):
                value.consumers.clear()
        self._link(graph.nodes, ())

    def __contains__(self, node: object) -> bool:
        return node in self._positions

    def find(self, *op_types: str) -> list[Node]:
        """The nodes of these op types, in topological order."""
        return self.ordered(node for op_type in set(op_types) for node in self._by_type.get(op_type, ()))

    def ordered(self, nodes: Iterable[Node]) -> list[Node]:
        """These nodes in topological order, less any that are not in the graph."""
        return sorted(filter(self._positions.__contains__, nodes), key=self._positions.__getitem__)

    def is_output(self, value: Value) -> bool:
        """Whether the graph returns this value."""
        return value in self._outputs

    def producer(self, value: Value | None) -> Node | None:
        """The node of this graph that computes a value. None for inputs, constants, sizes and outer values."""
        node = value and value.producer
        return node if node and node in self._positions and not node.is_sizes else None

    def readers(self, value: Value) -> list[Node]:
        """The nodes that read or capture the elements of a value, not just its shape."""
        return [node for node in value.consumers if not node.is_sizes]

    def between(
        self, inputs: Iterable[Value | None], outputs: Iterable[Value], limit: int = MOST_BETWEEN
    ) -> list[Node] | None:
        """The nodes that compute `outputs` from `inputs` and constants. None if they need more, or exceed `limit`."""
        known, pending = set(inputs), list(outputs)
        found: set[Node] = set()
        while pending:
            value = pending.pop()
            if value in known or value.is_constant or value.sizes is not None or value.producer in found:
                continue
            if (node := self.producer(value)) is None or len(found) == limit:
                return None
            found.add(node)
            pending.extend(node.operands)
        return self.ordered(found)

    def dependents(self, values: Iterable[Value], last: Node) -> set[Node]:
        """The nodes that depend on these values, as far as `last` in the order: a search of all would be quadratic."""

        def is_early(node: Node) -> bool:
            return self._positions[node] <= self._positions[last]

        if not (first := [node for value in values for node in value.consumers if is_early(node)]):
            return set()
        return set().union(*nx.bfs_layers(nx.subgraph_view(self._flow, filter_node=is_early), first))

    def _link(self, nodes: list[Node], slot: tuple[int, ...]) -> None:
        for index, node in enumerate(nodes):
            self._positions[node] = (*slot, index)
            self._by_type.setdefault(node.op_type, {})[node] = None
            for value in dict.fromkeys(node.operands):
                if not value.is_constant:
                    value.consumers.append(node)
        self._flow.add_nodes_from(nodes)
        self._draw_inputs(nodes)

    def _draw_inputs(self, nodes: Iterable[Node]) -> None:
        edges = ((value.producer, node) for node in nodes for value in node.operands)
        self._flow.add_edges_from((source, node) for source, node in edges if source and source in self._positions)
