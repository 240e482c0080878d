"""Two products in a row. MatMul, Gemm and Einsum are one thing here: tensors with a letter on each axis."""

from converter.dims import Shape
from converter.graph import Node, Value
from converter.graph.einsum import einsum_labels
from converter.match.axes import alike
from converter.match.contraction.heads import Role
from converter.scope import Declined

CONTRACTIONS = ("MatMul", "Gemm", "Einsum")

Order = tuple[int, ...]
"""The axes of a tensor of scores or weights: the leading ones, then that of the queries, then that of the keys."""


def first_product(node: Node, key_axis: int) -> tuple[Order, tuple[Value, Role], tuple[Value, Role]]:
    """The order of the scores, then the query and the key.

    In "bqhd,bkhd->bhqk" with the last axis as that of the keys, the operand with k is the key. Of the result's labels
    that it lacks, the last one, q, is that of the queries, and b and h lead.
    """
    labels, result, summed = _labels(node)
    keys = result[key_axis] if -key_axis <= len(result) else "none"
    sides = [side for side in (0, 1) if keys in labels[side]]
    free = [label for label in result if sides and label not in labels[sides[0]]]
    if len(sides) != 1 or not free:
        raise Declined("a softmax over the keys", "one over an axis that queries and keys share")
    lead = [label for label in result if label not in (free[-1], keys)]
    order = tuple(map(result.index, (*lead, free[-1], keys)))
    query, key = (
        (node.operands[side], _role(labels[side], [*lead, rows, summed], lead_of(node.output, order)))
        for side, rows in ((1 - sides[0], free[-1]), (sides[0], keys))
    )
    return order, query, key


def second_product(node: Node, weights: Value, order: Order) -> tuple[Value, Role, Order]:
    """The value, and the order of the result, whose columns are those of the value."""
    labels, result, summed = _labels(node)
    side = node.operands.index(weights)
    *lead, queries, keys = (labels[side][axis] for axis in order)
    value, own = node.operands[1 - side], labels[1 - side]
    columns = [label for label in own if label not in labels[side]]
    if keys != summed or queries in own or len(columns) != 1 or value is weights:
        raise Declined("a second product that sums over the axis of the softmax", "one over another axis")
    result_order = tuple(map(result.index, (*lead, queries, *columns)))
    if not alike(lead_of(node.output, result_order), lead_of(weights, order)):
        raise Declined("values with the batch and heads of the weights", value.type_text)
    return value, _role(own, [*lead, keys, *columns], lead_of(weights, order)), result_order


def lead_of(value: Value, order: Order) -> Shape:
    return tuple(value.known_shape[axis] for axis in order[:-2])


def _role(labels: str, wanted: list[str], lead: Shape) -> Role:
    return Role([labels.index(label) if label in labels else None for label in wanted], lead)


def _labels(node: Node) -> tuple[list[str], str, str]:
    """Those of the operands and of the result, and the one that is summed over. Raises Declined for any other op."""
    first, second = "ji" if node.attrs.get("transA") else "ij", "kj" if node.attrs.get("transB") else "jk"
    ranks = [value.rank or 0 for value in node.operands]
    if len(ranks) == 2 and min(ranks) >= (1 if node.op_type == "Einsum" else 2):
        (a, b), result = einsum_labels(node.attrs.get("equation", f"...{first},...{second}->...ik"), ranks)
        summed = {*a, *b} - set(result)
        if len(summed) == 1 and summed <= set(a) & set(b) and all(len(set(own)) == len(own) for own in (a, b)):
            return [a, b], result, summed.pop()
    raise Declined("a product of two tensors over one axis", f"another {node.op_type}")
