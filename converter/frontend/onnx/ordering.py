"""Finds the nodes that some tensors need, in an order in which they can run."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence

import networkx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from converter.errors import InvalidProgramError
from converter.frontend.limits import require_depth, require_node_count

FunctionKey = tuple[str, str, str]


def needed_in_order(nodes: Sequence[NodeProto], wanted: Iterable[str], given: Container[str]) -> list[NodeProto]:
    """Keeps the file's order where that is valid. `given` holds the names that need no node."""
    nodes = list(nodes)
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers:
                raise InvalidProgramError(f"two nodes give the tensor {name!r}, or one gives it twice")
            makers[name] = index

    def sources(names: Iterable[str], reader: NodeProto | None) -> list[int]:
        try:
            return [makers[name] for name in names if name and name not in given]
        except KeyError as missing:
            who = "an output is" if reader is None else f"node {reader.name!r} ({reader.op_type}) reads"
            raise InvalidProgramError(f"{who} {missing}, which no node, input or initializer gives") from None

    needs: dict[int, list[int]] = {}
    pending = sources(wanted, None)
    while pending:
        if (index := pending.pop()) not in needs:
            needs[index] = sources(reads(nodes[index]), nodes[index])
            pending += needs[index]
    if all(source < index for index, found in needs.items() for source in found):
        return [nodes[index] for index in sorted(needs)]
    graph: networkx.DiGraph[int] = networkx.DiGraph((source, index) for index in needs for source in needs[index])
    graph.add_nodes_from(needs)
    try:
        return [nodes[index] for index in networkx.lexicographical_topological_sort(graph)]
    except networkx.NetworkXUnfeasible:
        cycle = [nodes[index].name or nodes[index].op_type for index, _ in networkx.find_cycle(graph)]
        raise InvalidProgramError(f"the graph has a cycle through {', '.join(map(repr, cycle[:5]))}") from None


def require_own_names(nodes: Sequence[NodeProto], given: Container[str]) -> None:
    """Refuses a node that gives a tensor under the name of an input or an initializer of its graph."""
    for node in nodes:
        for name in node.output:
            if name and name in given:
                raise InvalidProgramError(f"{name!r} is both an input or initializer, and a result of {node.op_type}")


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs capture."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        own.update(tensor.values.name for tensor in graph.sparse_initializer)
        used = [*(name for inner in graph.node for name in reads(inner)), *(info.name for info in graph.output)]
        names += [name for name in used if name not in own]
    return names


def count_nodes(graph: GraphProto, functions: dict[FunctionKey, FunctionProto]) -> int:
    """The number of nodes with every call expanded. Refuses a model past the limits."""
    sizes: dict[tuple[FunctionKey, int], int] = {}

    def count(nodes: Sequence[NodeProto], depth: int) -> int:
        require_depth(depth)
        total = 0
        for key, uses in Counter((node.domain, node.op_type, node.overload) for node in nodes).items():
            if key in functions and (key, depth) not in sizes:
                sizes[key, depth] = count(functions[key].node, depth + 1)
            total += uses * sizes.get((key, depth), 1)
        return total + sum(count(inner.node, depth + 1) for node in nodes for inner in subgraphs(node))

    require_node_count(total := count(graph.node, 0))
    return total
