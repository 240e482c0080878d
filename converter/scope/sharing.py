"""Moves work that sibling scopes share to their common ancestor.

An exporter that merges equal nodes leaves the one copy in the first layer, which then differs from all the others.
"""

from collections.abc import Sequence

from converter.graph.ir import Node
from converter.scope.tree import common_path


def hoist_shared_work(nodes: Sequence[Node]) -> None:
    """Changes the scope of each shared node, and of the nodes that serve only it. Needs `Value.consumers`."""
    moved: set[Node] = set()
    for node in reversed(nodes):
        if node.is_sizes or not node.scope:
            continue
        readers = [reader for value in node.outputs for reader in value.consumers if not reader.is_sizes]
        if not readers or (len(readers) == 1 and readers[0] not in moved):
            continue
        ancestor = common_path([node.scope, *(reader.scope for reader in readers)])
        if ancestor != node.scope and (moved.issuperset(readers) or _is_shared(node, readers, len(ancestor))):
            node.scope = ancestor
            moved.add(node)


def _is_shared(node: Node, readers: list[Node], depth: int) -> bool:
    """Whether its own branch and a sibling use it in the same way. A module's ordinary result is not used inside it."""
    own: set[object] = set()
    siblings: set[object] = set()
    for reader in readers:
        if len(reader.scope) > depth:
            uses = own if reader.scope[depth] == node.scope[depth] else siblings
            uses.add((reader.scope[depth + 1 :], reader.op_type))
    return not own.isdisjoint(siblings)
