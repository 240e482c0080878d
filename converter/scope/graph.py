"""The dataflow of one graph, indexed so that reading and rewriting a region cost no more than its size."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING

from converter.graph.ir import Graph, Node, ScopePath, Value
from converter.scope.placement import adopt_strays, hoist_shared_work
from converter.scope.tree import ScopeTree

if TYPE_CHECKING:
    import networkx as nx


class ScopeGraph:
    """The main graph of a model, or the body of an If, Loop or Scan. Passes read it; only the engine changes it.

    While it is in use, `Value.consumers` lists the nodes of this graph that read a value. Constants have no such list.
    """

    def __init__(self, graph: Graph, module_classes: Mapping[ScopePath, str] | None = None) -> None:
        self._graph = graph
        self._outputs = set(graph.outputs)
        # Tuples, because there is always room for more between two of them.
        self._positions: dict[Node, tuple[int, ...]] = {}
        self._ticks = count(-1, -1)
        self._by_type: dict[str, dict[Node, None]] = {}
        self._dataflow: nx.DiGraph | None = None
        self._inputs_by_size = {size: value for value in reversed(graph.inputs) for size in value.shape or ()}
        self.scope_tree = ScopeTree(self, module_classes or {})
        for node in graph.nodes:
            for value in (*node.operands, *node.outputs):
                value.consumers.clear()
        for index, node in enumerate(graph.nodes):
            self._link(node, (index,))
        adopt_strays(graph.nodes, self._outputs)
        hoist_shared_work(graph.nodes)
        for node in graph.nodes:
            if not node.is_sizes:
                self.scope_tree._add(node)

    def __contains__(self, node: object) -> bool:
        return node in self._positions

    @property
    def nodes(self) -> dict[str, Node]:
        """All nodes but shape arithmetic, by name, in topological order."""
        return self.scope_tree.root.nodes

    @property
    def dataflow(self) -> nx.DiGraph:
        """A networkx graph with an edge from each Node to its readers. Once asked for, it follows every rewrite."""
        if self._dataflow is None:
            import networkx as nx

            self._dataflow = nx.DiGraph()
            self._draw(self._positions)
        return self._dataflow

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

    def between(self, inputs: Iterable[Value | None], outputs: Iterable[Value], limit: int = 256) -> list[Node] | None:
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

    def _early_readers(self, values: Iterable[Value], last: Node) -> dict[Node, Value]:
        """The nodes up to `last` that depend on these values, each with the value that it was reached from."""
        limit = self._positions[last]
        reached: dict[Node, Value] = {}
        pending = [(value, value) for value in values]
        while pending:
            value, origin = pending.pop()
            for node in value.consumers:
                if node not in reached and self._positions[node] <= limit:
                    reached[node] = origin
                    pending.extend((result, origin) for result in node.outputs)
        return reached

    def _replace(self, old: Sequence[Node], new: Sequence[Node], takeovers: Mapping[Value, Value]) -> list[Node]:
        """Adds `new`, each of whose results in `takeovers` becomes the old value that it maps to.

        `old` is in topological order. Returns the nodes that nothing needs any more, which are removed.
        """
        late = self.ordered(self._early_readers(takeovers.values(), old[-1]))
        slot = (*self._positions[old[-1]], next(self._ticks))
        for value in takeovers.values():
            if (producer := value.producer) is not None:
                spare = Value(f"{value.name}#unused", value.dtype, value.shape, producer)
                producer.outputs = [spare if result is value else result for result in producer.outputs]
        for index, node in enumerate(new):
            _rename(node, takeovers)
            self._link(node, (*slot, index))
            if not node.is_sizes:
                self.scope_tree._add(node)
        self._positions.update((node, (*slot, index)) for index, node in enumerate(late, len(new)))
        removed = self._remove_unused(old)
        if self._dataflow is not None:
            self._dataflow.remove_nodes_from(removed)
            readers = [node for value in takeovers.values() for node in value.consumers]
            self._dataflow.remove_edges_from(list(self._dataflow.in_edges(readers)))
            self._draw([*new, *readers])
        return removed

    def _remove_unused(self, candidates: Iterable[Node]) -> list[Node]:
        removed, pending = [], list(candidates)
        while pending:
            node = pending.pop()
            if node not in self._positions or any(v.consumers or v in self._outputs for v in node.outputs):
                continue
            removed.append(node)
            del self._positions[node], self._by_type[node.op_type][node]
            if not node.is_sizes:
                self.scope_tree._remove(node)
            for value in dict.fromkeys(node.operands):
                if not value.is_constant:
                    value.consumers.remove(node)
                    if value.producer is not None and not value.consumers:
                        pending.append(value.producer)
        return removed

    def _write_back(self) -> None:
        self._graph.nodes = self.ordered(self._positions)

    def _link(self, node: Node, position: tuple[int, ...]) -> None:
        self._positions[node] = position
        self._by_type.setdefault(node.op_type, {})[node] = None
        for value in dict.fromkeys(node.operands):
            if not value.is_constant:
                value.consumers.append(node)

    def _draw(self, nodes: Collection[Node]) -> None:
        self.dataflow.add_nodes_from(nodes)
        self.dataflow.add_edges_from((v.producer, node) for node in nodes for v in node.operands if v.producer in self)


def _rename(node: Node, values: Mapping[Value, Value]) -> None:
    node.inputs = [value and values.get(value, value) for value in node.inputs]
    node.captures = tuple(values.get(value, value) for value in node.captures)
    node.outputs = [values.get(value, value) for value in node.outputs]
    for value in node.outputs:
        value.producer = node
    for subgraph in node.subgraphs:
        subgraph.outputs = [values.get(value, value) for value in subgraph.outputs]
        for inner in subgraph.nodes:
            _rename(inner, values)
