"""Follows each element of the last axis of a tensor through slices, concatenations, signs and products with tables."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from converter import dims
from converter.graph import Node, Value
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
            case "Transpose":
                rank, perm = len(self._outer), node.attrs["perm"]
                return (
                    first.transpose([axis - rank for axis in perm[rank:]])
                    if list(perm[:rank]) == [*range(rank)]
                    else None
                )
            case "Concat":
                axis = self._axis(node.attrs["axis"], operands[0])
                return None if axis < 0 else np.concatenate(known, axis)
            case "Slice" | "Split" | "Gather":
                return self._select(node, first, result)
        return first.reshape(tail) if node.op_type in RESHAPES else None

    def _axis(self, axis: int, x: Value) -> int:
        """Negative for one of the outer axes."""
        return axis % len(x.known_shape) - len(self._outer)

    def _select(self, node: Node, lanes: np.ndarray, result: Value) -> np.ndarray | None:
        x, *others = node.inputs
        assert x is not None
        if not all(value is None or value.is_constant for value in others):
            return None
        if node.op_type == "Slice":
            starts, ends, axes, steps = (value and value.elements for value in map(node.input, range(1, 5)))
            index = [slice(None)] * lanes.ndim
            for i, (start, end) in enumerate(zip(starts or (), ends or (), strict=True)):
                if (axis := self._axis(axes[i] if axes else i, x)) >= 0:
                    index[axis] = slice(start, end, steps[i] if steps else 1)
                elif steps and steps[i] < 0:
                    return None
            return lanes[tuple(index)] if index else lanes
        if (axis := self._axis(node.attrs["axis"], x)) < 0:
            return None
        if node.op_type == "Gather":
            taken = lanes.take(np.array(node.operands[1].elements, int), axis)
            return taken.reshape(fixed_sizes(result.known_shape[len(self._outer) :]))
        sizes = fixed_sizes(tuple(part.known_shape[axis + len(self._outer)] for part in node.outputs))
        return np.split(lanes, np.cumsum(sizes), axis)[node.outputs.index(result)]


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
