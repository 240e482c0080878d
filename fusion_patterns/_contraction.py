"""MatMul, Gemm and Einsum as one thing: two operands and a result, with a label on each axis."""

from collections.abc import Hashable
from typing import NamedTuple

from converter.graph import Node, Value
from fusion_patterns._walk import shape_of

CONTRACTIONS = ("MatMul", "Gemm", "Einsum")

Labels = tuple[Hashable, ...]


class Contraction(NamedTuple):
    operands: tuple[Value, Value]
    labels: tuple[Labels, Labels]
    result: Labels
    summed: Hashable


def contraction(node: Node) -> Contraction | None:
    """None unless exactly one axis is summed over, which both operands have."""
    if len(node.operands) != 2 or any(value.shape is None for value in node.operands):
        return None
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
        return None
    return Contraction((left, right), (a, b), result, summed.pop())


def _labels(term: str, value: Value) -> Labels:
    """The axes under an ellipsis are numbered from the right, as they broadcast."""
    before, _, after = term.partition("...")
    return (*before, *range(len(before) + len(after) - len(shape_of(value)), 0), *after)
