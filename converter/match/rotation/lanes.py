"""Follows each element of the last axis of a tensor through slices, concatenations, signs and products with tables."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError
from converter.graph import Node, Value
from converter.graph.builder import GraphBuilder
from converter.match.axes import alike, fixed_sizes, padded
from converter.match.casts import is_float_cast
from converter.match.numbers import number_factor
from converter.match.walks import RESHAPES, data_operands, made_by
from converter.scope import ScopeGraph

SELECTIONS = frozenset({"Slice", "Split", "Gather"})
LANE_OPS = RESHAPES | SELECTIONS | {"Concat", "Transpose", "Neg", "Mul", "Div", "Add", "Sub", "Cast"}

_FOLLOWED = LANE_OPS | {"MatMul"}
_DEEPEST = 14
_MOST_LANES = 4096
_WIDEST_PERMUTATION = 128


class Term(NamedTuple):
    """`sign` * x[..., lane], times the element `entry` of the trailing `depth` axes of `table`, if there is one."""

    lane: int
    sign: float = 1
    table: Value | None = None
    depth: int = 0
    entry: int = 0


class Lanes:
    """`lanes[value]` is an array over the axes that stand for the last one of `x`. Each element is a sum of terms.

    For x of [2, 7, 8] reshaped to [2, 7, 4, 2], it has the shape [4, 2], and its element [1, 0] is the term of lane 2.
    It is None if the value is no such function of x.
    """

    def __init__(self, x: Value, graph: ScopeGraph) -> None:
        *self._outer, width = x.known_shape
        self._graph = graph
        own = np.frompyfunc(lambda lane: (Term(lane),), 1, 1)
        self._known: dict[Value, np.ndarray | None] = {
            x: own(np.arange(width)) if isinstance(width, int) and width <= _MOST_LANES else None
        }

    def __getitem__(self, value: Value) -> np.ndarray | None:
        return self._read(value, _DEEPEST)

    def _read(self, value: Value, depth: int) -> np.ndarray | None:
        if value not in self._known:
            rank, shape = len(self._outer), value.known_shape
            tail = fixed_sizes(shape[rank:])
            fits = alike((*self._outer, *tail), shape) and 0 < math.prod(tail) <= _MOST_LANES
            node = made_by(value, _FOLLOWED, self._graph) if depth and fits else None
            self._known[value] = self._apply(node, value, tail, depth) if node else None
        return self._known[value]

    def _apply(self, node: Node, result: Value, tail: tuple[int, ...], depth: int) -> np.ndarray | None:
        if scaled := number_factor(node):
            lanes = self._read(scaled[0], depth - 1)
            return None if lanes is None else _scaled(lanes, scaled[1])
        if node.op_type == "MatMul":
            matrix = signed_permutation(node.operands[1])
            if matrix is None or (lanes := self._read(node.operands[0], depth - 1)) is None or lanes.ndim != 1:
                return None
            signs, sources = matrix.sum(0), np.abs(matrix).argmax(0)
            return _mapped(lanes[sources], lambda term, sign: term._replace(sign=term.sign * sign), signs)
        operands = data_operands(node)
        found = [self._read(operand, depth - 1) for operand in operands]
        known = [lanes for lanes in found if lanes is not None]
        if node.op_type == "Mul" and len(known) == 1:
            return _times(known[0], operands[found[0] is not None], tail)
        if len(known) < len(found) or (node.op_type in ("Add", "Sub") and known[0].shape != known[1].shape):
            return None
        first = known[0]
        match node.op_type:
            case "Add" | "Sub":
                second = known[1] if node.op_type == "Add" else _scaled(known[1], -1)
                # Without `out`, the sum of two arrays of rank 0 would be their element.
                return np.add(first, second, out=np.empty_like(first))
            case "Cast":
                return first if is_float_cast(node) else None
        if node.op_type in RESHAPES:
            return first.reshape(tail)
        moved = _moved(node, node.outputs.index(result), known, len(self._outer))
        return moved.reshape(tail) if moved is not None and moved.size == math.prod(tail) else None


def _moved(node: Node, port: int, parts: list[np.ndarray], outer: int) -> np.ndarray | None:
    """What a Slice, Split, Gather, Concat or Transpose makes of lanes: it is folded on their numbers, 0, 1, 2..."""
    selectors = node.inputs[len(parts) :]
    if any(value and not value.is_constant for value in selectors):
        return None
    if list(node.attrs.get("perm", range(outer))[:outer]) != list(range(outer)):
        return None
    lanes = np.concatenate([part.ravel() for part in parts])
    pieces = np.split(np.arange(lanes.size), np.cumsum([part.size for part in parts[:-1]], dtype=int))
    numbers = [piece.reshape((1,) * outer + part.shape) for piece, part in zip(pieces, parts, strict=True)]
    # An op that works on one of the outer axes does not fit their size of 1.
    with GraphBuilder() as builder, suppress(InvalidProgramError):
        taken = builder.emit(node.op_type, [*numbers, *selectors], node.attrs, outputs=len(node.outputs))[port].constant
        return None if taken is None else lanes[taken.ravel()]
    return None


def signed_permutation(weight: Value) -> np.ndarray | None:
    """The elements of a small square constant that has one 1 or -1 in each column, and zeros elsewhere."""
    shape = fixed_sizes(weight.known_shape)
    if not weight.is_constant or len(shape) != 2 or not 0 < shape[0] == shape[1] <= _WIDEST_PERMUTATION:
        return None
    matrix = np.asarray(weight.constant)
    is_one = np.count_nonzero(matrix) == len(matrix) and np.all(np.abs(matrix).max(0) == 1)
    return matrix.astype(int) if is_one else None


def _mapped(lanes: np.ndarray, change: Callable[[Term, int], Term], entries: np.ndarray | int = 0) -> np.ndarray:
    apply = np.frompyfunc(lambda terms, entry: tuple(change(term, entry) for term in terms), 2, 1)
    return apply(np.atleast_1d(lanes), entries).reshape(np.broadcast_shapes(lanes.shape, np.shape(entries)))


def _scaled(lanes: np.ndarray, number: float) -> np.ndarray:
    return _mapped(lanes, lambda term, _: term._replace(sign=term.sign * number))


def _times(lanes: np.ndarray, table: Value, tail: tuple[int, ...]) -> np.ndarray | None:
    """Each term times its entry of a table. A constant table of 1 and -1 changes only the signs."""
    depth = len(tail)
    own = padded(table.known_shape, depth)[-depth:] if depth else ()
    if lanes.ndim != depth or not dims.is_static(own):
        return None
    entries = np.arange(math.prod(fixed_sizes(own))).reshape(fixed_sizes(own))
    signs = table.elements if table.data is not None and table.data.size == entries.size else None
    if signs and set(signs) == {1, -1}:
        return _mapped(lanes, lambda term, entry: term._replace(sign=term.sign * signs[entry]), entries)
    if any(term.table for terms in lanes.flat for term in terms):
        return None
    return _mapped(lanes, lambda term, entry: Term(term.lane, term.sign, table, depth, entry), entries)
