"""Reads the gates of a recurrent cell as sums of matrix products, however their weights were joined or split."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import NamedTuple

from converter import dims
from converter.graph import Node, Value, op
from converter.scope import Declined, ScopeGraph
from fusion_patterns._rewrite import Plan
from fusion_patterns._walk import is_one_of, made_by, shape_of

_MOST_STEPS = 8


@dataclass(frozen=True)
class Block:
    """Part of a weight: a range of columns, and for a matrix a range of rows."""

    weight: Value
    columns: range
    rows: range | None = None
    is_transposed: bool = False

    def plan(self) -> Plan:
        plan = Plan.of(self.weight).transposed([1, 0]) if self.is_transposed else Plan.of(self.weight)
        return _narrowed(_narrowed(plan, -1, self.columns), 0, self.rows)


@dataclass
class Gate:
    """The sum of `source @ block` over `products`, of `biases`, of single numbers, and of `others`."""

    products: dict[Value, Block] = field(default_factory=dict)
    biases: list[Block] = field(default_factory=list)
    numbers: list[Value] = field(default_factory=list)
    others: list[Value] = field(default_factory=list)


class Columns(NamedTuple):
    """As many columns of a matrix as a gate has units."""

    matrix: Value
    start: int = 0


def read_gate(columns: Columns, units: int, graph: ScopeGraph) -> Gate:
    gate = Gate()
    _add_terms(gate, columns.matrix, range(columns.start, columns.start + units), graph, _MOST_STEPS)
    return gate


def under_sigmoid(value: Value, graph: ScopeGraph) -> Columns | None:
    """What a value is the sigmoid of. Several gates may share one sigmoid, and be split after it."""
    cut = made_by(value, ("Split", "Slice"), graph)
    sigmoid = made_by(cut.operands[0] if cut else value, ("Sigmoid",), graph)
    start = _first_column(cut, value) if cut and sigmoid else 0
    return Columns(sigmoid.operands[0], start) if sigmoid and start is not None else None


def width_of(value: Value) -> int:
    shape = shape_of(value)
    if len(shape) != 2 or not isinstance(shape[1], int):
        raise Declined("a [batch, width] matrix of known width", value.type_text)
    return shape[1]


def other_operands(value: Value, op_type: str, graph: ScopeGraph) -> Iterator[tuple[Value, Value]]:
    """For each reader of this binary op type: its other operand, and its result."""
    for node in graph.readers(value):
        if is_one_of(node, (op_type,)) and len(node.operands) == 2:
            yield node.operands[node.operands[0] is value], node.output


def gated(product: Value, graph: ScopeGraph) -> Iterator[tuple[Columns, Value]]:
    """The ways to read a value as `sigmoid(gate) * factor`: the gate, and the factor."""
    if node := made_by(product, ("Mul",), graph):
        for one, other in (node.operands, node.operands[::-1]):
            if gate := under_sigmoid(one, graph):
                yield gate, other


def kernel(blocks: Sequence[Block]) -> Plan:
    """The blocks side by side. Where they lie so in one weight already, that weight."""
    merged = [blocks[0]]
    for block in blocks[1:]:
        last = merged[-1]
        if block == replace(last, columns=range(last.columns.stop, block.columns.stop)):
            merged[-1] = replace(last, columns=range(last.columns.start, block.columns.stop))
        else:
            merged.append(block)
    return _joined([block.plan() for block in merged])


def bias(gates: Sequence[Gate], units: int, dtype: object) -> Plan | None:
    """All that the gates add besides their products, side by side."""
    if not any(gate.biases or gate.numbers for gate in gates):
        return None
    if all(len(gate.biases) == 1 and not gate.numbers for gate in gates):
        return kernel([gate.biases[0] for gate in gates])
    parts = []
    for gate in gates:
        vectors = [block.plan() for block in gate.biases] or [Plan.literal([0] * units, dtype)]
        parts.append(reduce(add, [*vectors, *(Plan.literal(number.scalar, dtype) for number in gate.numbers)]))
    return _joined(parts)


def _joined(parts: Sequence[Plan]) -> Plan:
    shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
    return parts[0] if len(parts) == 1 else Plan.call(lambda *xs: op.Concat(*xs, axis=-1), *parts, shape=shape)


def _narrowed(plan: Plan, axis: int, span: range | None) -> Plan:
    if span is None or len(span) == plan.shape[axis]:
        return plan
    shape = list(plan.shape)
    shape[axis] = len(span)
    return plan.then(lambda x: op.Slice(x, [span.start], [span.stop], [axis]), tuple(shape))


def _add_terms(gate: Gate, value: Value, columns: range, graph: ScopeGraph, steps: int) -> None:
    node = made_by(value, ("Add", "Sum", "Split", "Slice", "MatMul", "Gemm"), graph) if steps else None
    if value.scalar is not None:
        gate.numbers.append(value)
    elif value.rank == 1 and dims.at_most(columns.stop, shape_of(value)[0]):
        gate.biases.append(Block(value, columns))
    elif node and node.op_type in ("Add", "Sum"):
        for operand in node.operands:
            _add_terms(gate, operand, columns, graph, steps - 1)
    elif node and (start := _first_column(node, value)) is not None:
        _add_terms(gate, node.operands[0], range(start + columns.start, start + columns.stop), graph, steps - 1)
    elif node and _is_plain_product(node):
        x, weight, *added = node.operands
        joint = made_by(x, ("Concat",), graph)
        row = 0
        for source in joint.operands if joint and joint.attrs["axis"] in (1, -1) else [x]:
            if source in gate.products:
                raise Declined("one product of each tensor in a gate", f"two of {source.name}")
            rows = range(row, row := row + width_of(source))
            gate.products[source] = Block(weight, columns, rows, bool(node.attrs.get("transB")))
        for operand in added:
            _add_terms(gate, operand, columns, graph, steps - 1)
    elif shape_of(value)[-1:] == (len(columns),):
        gate.others.append(value)
    else:
        raise Declined("a gate that is a sum of matrix products and biases", f"the term {value.name}")


def _is_plain_product(node: Node) -> bool:
    factors = (node.attrs.get("alpha", 1), node.attrs.get("beta", 1), node.attrs.get("transA", 0))
    return node.op_type in ("MatMul", "Gemm") and factors == (1, 1, 0) and node.operands[1].rank == 2


def _first_column(node: Node, part: Value) -> int | None:
    """Where a Split or Slice takes a part from, if it takes whole columns side by side."""
    if node.op_type not in ("Split", "Slice") or shape_of(node.operands[0])[:-1] != shape_of(part)[:-1]:
        return None
    if node.op_type == "Split":
        return sum(map(width_of, node.outputs[: node.outputs.index(part)]))
    starts, axes, steps = (given.elements if given else None for given in map(node.input, (1, 3, 4)))
    if starts is None or not dims.is_static(starts) or any(step != 1 for step in steps or ()):
        return None
    start = next((start for start, axis in zip(starts, axes or (0, 1), strict=False) if axis in (1, -1)), 0)
    return slice(start, None).indices(width_of(node.operands[0]))[0]
