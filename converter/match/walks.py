"""Short walks through the dataflow, from value to value."""

from collections.abc import Collection, Iterable, Iterator

from converter.graph import Node, Value
from converter.scope import Declined, ScopeGraph

RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})

_READS_ONE_TENSOR = RESHAPES | {"Expand", "Tile", "Slice", "Split", "Gather", "Transpose"}


def is_one_of(node: Node, op_types: Collection[str]) -> bool:
    """Whether it is a standard op of one of these types, whose result has a known rank."""
    return node.op_type in op_types and not node.domain and node.output.shape is not None


def made_by(value: Value, op_types: Collection[str], graph: ScopeGraph) -> Node | None:
    """The node that computes a value, if it is of one of these types and the ranks around it are known."""
    node = graph.producer(value)
    return node if node and is_one_of(node, op_types) and None not in [v.shape for v in node.operands] else None


def only_reader(value: Value, op_types: Collection[str], graph: ScopeGraph) -> Node | None:
    """The node that alone needs a value, if it is of one of these types."""
    readers = graph.readers(value)
    alone = len(readers) == 1 and not graph.is_output(value)
    return readers[0] if alone and is_one_of(readers[0], op_types) else None


def partners(value: Value, op_type: str, graph: ScopeGraph) -> Iterator[tuple[Value, Value]]:
    """For each reader of this binary op type: its other operand, and its result."""
    for node in graph.readers(value):
        if is_one_of(node, (op_type,)) and len(node.operands) == 2:
            yield node.operands[node.operands[0] is value], node.output


def require_private(nodes: Collection[Node], results: Iterable[Value], graph: ScopeGraph) -> None:
    """An inner value that others read would stay, and be computed twice."""
    allowed = set(results)
    for value in (value for node in graph.ordered(nodes) for value in node.outputs if value not in allowed):
        if graph.is_output(value) or any(reader not in nodes for reader in graph.readers(value)):
            raise Declined("a block whose inner values nothing else needs", f"another use of {value.name!r}")


def data_operands(node: Node) -> list[Value]:
    """Its operands, less those that give axes, shapes or indices."""
    return node.operands[:1] if node.op_type in _READS_ONE_TENSOR or node.op_type[:6] == "Reduce" else node.operands


def upstream(start: Value, through: Collection[str], graph: ScopeGraph, limit: int) -> Iterator[Value]:
    """`start` and the computed values that it comes from through ops of these types, nearest first."""
    found = [start]
    for value in found:
        yield value
        if len(found) < limit and (node := made_by(value, through, graph)):
            for operand in data_operands(node):
                if len(found) < limit and not operand.is_constant and operand not in found:
                    found.append(operand)


def downstream(start: Value, through: Collection[str], graph: ScopeGraph, limit: int) -> Iterator[Value]:
    """`start` and the values that come from it through ops of these types, nearest first."""
    found = [start]
    for value in found:
        yield value
        for node in graph.readers(value):
            if len(found) < limit and is_one_of(node, through) and node.output not in found:
                found.append(node.output)
