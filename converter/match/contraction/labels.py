"""Two products in a row. MatMul, Gemm and Einsum are one thing here: tensors with a label on each axis."""

from collections.abc import Hashable
from typing import NamedTuple

from converter.dims import Shape
from converter.graph import Node, Value
from converter.match.axes import alike
from converter.match.contraction.heads import Role
from converter.scope import Declined

CONTRACTIONS = ("MatMul", "Gemm", "Einsum")

Labels = tuple[Hashable, ...]
Order = tuple[int, ...]
"""The axes of a tensor of scores or weights: the leading ones, then that of the queries, then that of the keys."""


class Contraction(NamedTuple):
    operands: tuple[Value, Value]
    labels: tuple[Labels, Labels]
    result: Labels
    summed: Hashable


def first_product(node: Node, key_axis: int) -> tuple[Order, tuple[Value, Role], tuple[Value, Role]]:
    """The order of the scores, then the query and the key.

    In "bqhd,bkhd->bhqk" with the last axis as that of the keys, the operand with k is the key. Of the result's labels
    that it lacks, the last one, q, is that of the queries, and b and h lead.
    """
    product = _contraction(node)
    keys = product.result[key_axis] if -key_axis <= len(product.result) else None
    sides = [side for side in (0, 1) if keys in product.labels[side]]
    free = [label for label in product.result if sides and label not in product.labels[sides[0]]]
    if len(sides) != 1 or not free:
        raise Declined("a softmax over the keys", "one over an axis that queries and keys share")
    lead = [label for label in product.result if label not in (free[-1], keys)]
    order = tuple(map(product.result.index, (*lead, free[-1], keys)))
    query, key = (
        (
            product.operands[side],
            _role(product.labels[side], (*lead, rows, product.summed), lead_of(node.output, order)),
        )
        for side, rows in ((1 - sides[0], free[-1]), (sides[0], keys))
    )
    return order, query, key


def second_product(node: Node, weights: Value, order: Order) -> tuple[Value, Role, Order]:
    """The value, and the order of the result, whose columns are those of the value."""
    product = _contraction(node)
    side = product.operands.index(weights)
    *lead, queries, keys = (product.labels[side][axis] for axis in order)
    value, labels = product.operands[1 - side], product.labels[1 - side]
    columns = [label for label in labels if label not in product.labels[side]]
    if keys != product.summed or queries in labels or len(columns) != 1 or value is weights:
        raise Declined("a second product that sums over the axis of the softmax", "one over another axis")
    result = tuple(map(product.result.index, (*lead, queries, *columns)))
    if not alike(lead_of(node.output, result), lead_of(weights, order)):
        raise Declined("values with the batch and heads of the weights", value.type_text)
    return value, _role(labels, (*lead, keys, *columns), lead_of(weights, order)), result


def _role(labels: Labels, wanted: Labels, lead: Shape) -> Role:
    return Role([labels.index(label) if label in labels else None for label in wanted], lead)


def lead_of(value: Value, order: Order) -> Shape:
    return tuple(value.known_shape[axis] for axis in order[:-2])


def _contraction(node: Node) -> Contraction:
    """Raises Declined unless exactly one axis is summed over, which both operands have."""
    refusal = Declined("a product of two tensors over one axis", f"another {node.op_type}")
    if len(node.operands) != 2 or any(value.shape is None for value in node.operands):
        raise refusal
    left, right = node.operands
    first, second = "ji" if node.attrs.get("transA") else "ij", "kj" if node.attrs.get("transB") else "jk"
    equation = node.attrs.get("equation", f"...{first},...{second}->...ik").replace(" ", "")
    given, arrow, wanted = equation.partition("->")
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    a, b, result = map(_labels, [*given.split(","), wanted], (left, right, node.output))
    summed = {*a, *b} - set(result)
    sound = all(len(set(labels)) == value.rank for labels, value in ((a, left), (b, right), (result, node.output)))
    if not sound or len(summed) != 1 or not summed <= set(a) & set(b):
        raise refusal
    return Contraction((left, right), (a, b), result, summed.pop())


def _labels(term: str, value: Value) -> Labels:
    """The axes under an ellipsis are numbered from the right, as they broadcast."""
    before, _, after = term.partition("...")
    return (*before, *range(len(before) + len(after) - len(value.known_shape), 0), *after)
