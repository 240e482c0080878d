"""Corrects the scopes of nodes that an exporter misplaced."""

from collections.abc import Sequence

import networkx as nx

from converter.graph.ir import Node, ScopePath
from converter.scope.dataflow import Dataflow
from converter.scope.paths import common_path, without_index


def adopt_strays(nodes: Sequence[Node], graph: Dataflow) -> None:
    """Moves unnamed nodes into the scope that holds all their neighbours.

    Scripted functions and an exporter's own optimiser leave such nodes in the middle of a module.
    """
    if not any(node.scope for node in nodes):
        return
    strays = [node for node in nodes if not node.scope and not node.is_sizes and "/" not in node.name]
    for cluster in nx.weakly_connected_components(graph.dataflow.subgraph(strays)):
        before = [other.scope for node in cluster for other in _producers(node) if other not in cluster]
        after = [other.scope for node in cluster for other in _readers(node) if other not in cluster]
        if before and after and not any(graph.is_output(value) for node in cluster for value in node.outputs):
            scope = common_path([*before, *after])
            for node in cluster:
                node.scope = scope


def hoist_shared_work(nodes: Sequence[Node]) -> None:
    """Moves work that repeated layers share, and the nodes that serve only it, to their common ancestor.

    An exporter that merges equal nodes leaves the one copy in the first layer, which then differs from all the others.
    """
    origins: dict[Node, ScopePath] = {}
    for node in reversed(nodes):
        readers = _readers(node) if node.scope and not node.is_sizes else []
        if not readers or (len(readers) == 1 and readers[0] not in origins):
            continue
        ancestor = common_path([node.scope, *(reader.scope for reader in readers)])
        serves_moved = all(reader in origins for reader in readers)
        if ancestor != node.scope and (serves_moved or _is_shared(node, readers, len(ancestor))):
            origins[node], node.scope = node.scope, ancestor
    for node, origin in reversed(origins.items()):
        # What needs the layer's own values stays, or a path would leave the layer and come back.
        layer = origin[: len(node.scope) + 1]
        if any(producer.scope[: len(layer)] == layer for producer in _producers(node)):
            node.scope = origin


def _is_shared(node: Node, readers: list[Node], depth: int) -> bool:
    """Whether its own layer and another use it in the same way. A module's ordinary result is not used inside it."""
    own: set[object] = set()
    others: set[object] = set()
    for reader in readers:
        if len(reader.scope) > depth:
            uses = own if reader.scope[depth] == node.scope[depth] else others
            uses.add((without_index(reader.scope[depth]), reader.scope[depth + 1 :], reader.op_type))
    return not own.isdisjoint(others)


def _producers(node: Node) -> list[Node]:
    return [value.producer for value in node.operands if value.producer and not value.producer.is_sizes]


def _readers(node: Node) -> list[Node]:
    return [reader for value in node.outputs for reader in value.consumers if not reader.is_sizes]
