"""The one way to change a ScopeGraph. It keeps the dataflow, the order and the tree current."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from converter.dims import Size
from converter.graph.ir import Graph, Node, ScopePath, Value
from converter.scope.tree import ScopeGraph


class GraphEditor:
    """The engine holds the editor, and passes see only its `graph`."""

    def __init__(self, source: Graph, module_classes: Mapping[ScopePath, str]) -> None:
        self.graph = ScopeGraph(source, module_classes)
        self._source = source
        self._ticks = count(-1, -1)

    def replace(self, old: Sequence[Node], new: list[Node], takeovers: Mapping[Value, Value]) -> list[Node]:
        """Adds `new`, each of whose results in `takeovers` becomes the old value that it maps to.

        `old` is in topological order. Returns the nodes that nothing needs any more, which are removed.
        """
        graph = self.graph
        # The new nodes go after the last old one, so whatever read an old result before that moves behind them.
        late = graph.ordered(graph.dependents(takeovers.values(), old[-1]))
        slot = (*graph._positions[old[-1]], next(self._ticks))
        readers = [node for value in takeovers.values() for node in value.consumers]
        graph._flow.remove_edges_from([(source, node) for node in readers for source in graph._flow.predecessors(node)])
        for value in takeovers.values():
            if (producer := value.producer) is not None:
                spare = Value(f"{value.name}#unused", value.dtype, value.shape, producer)
                producer.outputs = [spare if result is value else result for result in producer.outputs]
        for node in new:
            _rename(node, takeovers)
        graph._link(new, slot)
        graph._draw_inputs(readers)
        graph._positions.update((node, (*slot, index)) for index, node in enumerate(late, len(new)))
        graph.scope_tree._add(new)
        return self._remove_unused(old)

    def read_sizes_elsewhere(self, values: Iterable[Value], carriers: Mapping[Size, Value]) -> None:
        """Shape arithmetic that reads these values reads the carriers instead, so that it keeps none of them alive."""
        graph, released = self.graph, set(values)
        for node in {node: None for value in released for node in value.consumers if node.is_sizes}:
            graph._flow.remove_edges_from(list(graph._flow.in_edges(node)))
            for value in dict.fromkeys(node.operands):
                value.consumers.remove(node)
            read = [
                (carriers[size], (carriers[size].known_shape.index(size), size))
                if value in released and size in carriers
                else (value, (axis, size))
                for value, (axis, size) in zip(node.operands, node.attrs["sources"], strict=True)
            ]
            node.inputs, node.attrs = [value for value, _ in read], {"sources": tuple(source for _, source in read)}
            for value in dict.fromkeys(node.operands):
                value.consumers.append(node)
            graph._draw_inputs([node])

    def write_back(self) -> None:
        """Gives the source graph its nodes as they are now."""
        self._source.nodes = self.graph.ordered(self.graph.dataflow)

    def _remove_unused(self, candidates: Iterable[Node]) -> list[Node]:
        graph, removed, pending = self.graph, [], list(candidates)
        while pending:
            node = pending.pop()
            if node not in graph or any(value.consumers or graph.is_output(value) for value in node.outputs):
                continue
            removed.append(node)
            pending.extend(graph._flow.predecessors(node))
            graph._flow.remove_node(node)
            del graph._positions[node], graph._by_type[node.op_type][node]
            if not node.is_sizes:
                graph.scope_tree._remove(node)
            for value in dict.fromkeys(node.operands):
                if not value.is_constant:
                    value.consumers.remove(node)
        return removed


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
