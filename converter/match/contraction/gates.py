"""Reads the gates of a recurrent cell as sums of matrix products, however their weights were joined or split."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from converter import dims
from converter.graph import Node, Value, constant, op
from converter.match.drafting import plus, transposed
from converter.match.walks import made_by
from converter.scope import Declined, ScopeGraph

_MOST_STEPS = 8


class WeightPart(NamedTuple):
    """A range of a weight's columns, and for a matrix a range of its rows."""

    weight: Value
    columns: range
    rows: range | None = None
    is_transposed: bool = False

    def drafted(self) -> Value:
        tensor = transposed(self.weight, [1, 0]) if self.is_transposed else self.weight
        for axis, span in ((-1, self.columns), (0, self.rows)):
            if span is not None and len(span) != tensor.known_shape[axis]:
                tensor = op.Slice(tensor, [span.start], [span.stop], [axis])
        return tensor


@dataclass
class Gate:
    """Some columns of a [batch, width] matrix. After `read`, they are a sum of products, biases and other terms."""

    matrix: Value
    start: int = 0
    products: dict[Value, WeightPart] = field(default_factory=dict)
    """For each tensor, the part of a weight that it is multiplied by."""
    biases: list[WeightPart] = field(default_factory=list)
    others: list[Value] = field(default_factory=list)
    numbers: list[Value] = field(default_factory=list)
    units: int = 0

    @classmethod
    def under_sigmoid(cls, value: Value, graph: ScopeGraph) -> Gate | None:
        """What a value is the sigmoid of. Several gates may share one sigmoid, and be split after it."""
        cut = made_by(value, ("Split", "Slice"), graph)
        sigmoid = made_by(cut.operands[0] if cut else value, ("Sigmoid",), graph)
        start = _first_column(cut, value) if cut and sigmoid else 0
        return cls(sigmoid.operands[0], start) if sigmoid and start is not None else None

    @classmethod
    def scaled(cls, product: Value, graph: ScopeGraph) -> Iterator[tuple[Gate, Value]]:
        """The ways to read a value as `sigmoid(gate) * factor`: the gate, and the factor."""
        if node := made_by(product, ("Mul",), graph):
            for one, other in (node.operands, node.operands[::-1]):
                if gate := cls.under_sigmoid(one, graph):
                    yield gate, other

    def read(self, like: Value, graph: ScopeGraph) -> Gate:
        """The gate with its terms, for as many columns as `like` has. Raises Declined if it is no such sum."""
        gate = Gate(self.matrix, self.start, units=_width(like))
        gate._add(self.matrix, range(self.start, self.start + gate.units), graph, _MOST_STEPS)
        return gate

    def _add(self, value: Value, columns: range, graph: ScopeGraph, steps: int) -> None:
        node = made_by(value, ("Add", "Sum", "Split", "Slice", "MatMul", "Gemm"), graph) if steps else None
        addends = []
        if value.scalar is not None:
            self.numbers.append(value)
        elif value.rank == 1 and dims.at_most(columns.stop, value.known_shape[0]):
            self.biases.append(WeightPart(value, columns))
        elif node and node.op_type in ("Add", "Sum"):
            addends = node.operands
        elif node and (start := _first_column(node, value)) is not None:
            addends, columns = node.operands[:1], range(start + columns.start, start + columns.stop)
        elif node and _is_plain_product(node):
            x, weight, *addends = node.operands
            # concat(x, h) @ weight is x times the upper rows of the weight, plus h times the lower ones.
            joint, row = made_by(x, ("Concat",), graph), 0
            for source in joint.operands if joint and joint.attrs["axis"] in (1, -1) else [x]:
                if source in self.products:
                    raise Declined("one product of each tensor in a gate", f"two of {source.name}")
                rows = range(row, row := row + _width(source))
                self.products[source] = WeightPart(weight, columns, rows, bool(node.attrs.get("transB")))
        elif value.known_shape[-1:] == (len(columns),):
            self.others.append(value)
        else:
            raise Declined("a gate that is a sum of matrix products and biases", f"the term {value.name}")
        for addend in addends:
            self._add(addend, columns, graph, steps - 1)


def joined_weights(parts: Sequence[WeightPart]) -> Value:
    """The parts side by side. Where they lie so in one weight already, that weight."""
    merged = [parts[0]]
    for part in parts[1:]:
        last = merged[-1]
        if part == last._replace(columns=range(last.columns.stop, part.columns.stop)):
            merged[-1] = last._replace(columns=range(last.columns.start, part.columns.stop))
        else:
            merged.append(part)
    return _side_by_side([part.drafted() for part in merged])


def joined_biases(gates: Sequence[Gate]) -> Value | None:
    """All that the gates add besides their products, side by side."""
    if not any(gate.biases or gate.numbers for gate in gates):
        return None
    if all(len(gate.biases) == 1 and not gate.numbers for gate in gates):
        return joined_weights([gate.biases[0] for gate in gates])
    sums = []
    for gate in gates:
        vectors = [part.drafted() for part in gate.biases] or [constant([0] * gate.units, gate.matrix.dtype)]
        sums.append(reduce(plus, [*vectors, *(constant(number.scalar, number.dtype) for number in gate.numbers)]))
    return _side_by_side(sums)


def _side_by_side(parts: Sequence[Value]) -> Value:
    return op.Concat(*parts, axis=-1) if len(parts) > 1 else parts[0]


def _width(value: Value) -> int:
    if value.rank != 2 or not isinstance(width := value.known_shape[1], int):
        raise Declined("a [batch, width] matrix of known width", value.type_text)
    return width


def _is_plain_product(node: Node) -> bool:
    factors = (node.attrs.get("alpha", 1), node.attrs.get("beta", 1), node.attrs.get("transA", 0))
    return node.op_type in ("MatMul", "Gemm") and factors == (1, 1, 0) and node.operands[1].rank == 2


def _first_column(node: Node, part: Value) -> int | None:
    """Where a Split or Slice takes a part from, if it takes whole columns side by side."""
    if node.op_type not in ("Split", "Slice") or node.operands[0].known_shape[:-1] != part.known_shape[:-1]:
        return None
    if node.op_type == "Split":
        return sum(map(_width, node.outputs[: node.outputs.index(part)]))
    starts, axes, steps = (given.elements if given else None for given in map(node.input, (1, 3, 4)))
    if starts is None or not dims.is_static(starts) or any(step != 1 for step in steps or ()):
        return None
    start = next((start for start, axis in zip(starts, axes or (0, 1), strict=False) if axis in (1, -1)), 0)
    return slice(start, None).indices(_width(node.operands[0]))[0]
