"""Removes the results of If and Loop that nothing reads. TensorFlow carries many for its gradients alone."""

from converter.graph.ir import Graph, Node, Value


def drop_unread_results(graph: Graph) -> None:
    live = set(graph.outputs)
    for node in reversed(graph.nodes):
        if live.isdisjoint(node.outputs):
            continue
        if (node.domain, node.op_type) == ("", "If"):
            _prune_if(node, live)
        elif (node.domain, node.op_type) == ("", "Loop"):
            _prune_loop(node, live)
        for subgraph in node.subgraphs:
            drop_unread_results(subgraph)
        node.find_captures()
        live.update(node.operands)
    graph.remove_dead_nodes()


def _prune_if(node: Node, live: set[Value]) -> None:
    kept = [index for index, value in enumerate(node.outputs) if value in live]
    for branch in node.subgraphs:
        branch.outputs = [branch.outputs[index] for index in kept]
    node.outputs = [node.outputs[index] for index in kept]


def _prune_loop(node: Node, live: set[Value]) -> None:
    """A carried value also stays if the next iteration needs it."""
    body: Graph = node.attrs["body"]
    kept = {index for index, value in enumerate(node.outputs) if value in live}
    while True:
        needed = Graph([], body.nodes, [body.outputs[0], *(body.outputs[1 + index] for index in kept)])
        needed.remove_dead_nodes()
        read = set(needed.free_values())
        carried = {index for index, value in enumerate(body.inputs[2:]) if value in read}
        if carried <= kept:
            break
        kept |= carried
    variables = [index for index in sorted(kept) if index < len(body.inputs) - 2]
    node.inputs[2:] = [node.inputs[2 + index] for index in variables]
    body.inputs[2:] = [body.inputs[2 + index] for index in variables]
    body.outputs[1:] = [body.outputs[1 + index] for index in sorted(kept)]
    node.outputs = [node.outputs[index] for index in sorted(kept)]
