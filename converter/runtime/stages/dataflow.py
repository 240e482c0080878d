"""A function's ops as plain Python records over numbered values, which are far quicker to walk than MLIR's objects."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from jaxlib.mlir import ir

from converter.runtime import mlir

Slot = int

# The operands whose values decide the shape of an op's result.
_SIZE_OPERANDS = {
    "stablehlo.dynamic_broadcast_in_dim": slice(1, 2),
    "stablehlo.dynamic_conv": slice(2, 3),
    "stablehlo.dynamic_gather": slice(2, 3),
    "stablehlo.dynamic_iota": slice(0, 1),
    "stablehlo.dynamic_pad": slice(2, 5),
    "stablehlo.dynamic_reshape": slice(1, 2),
    "stablehlo.real_dynamic_slice": slice(1, 4),
    "stablehlo.rng": slice(2, 3),
    # Targets of custom calls.
    "shape_assertion": slice(None),
    "stablehlo.dynamic_reduce_window": slice(-5, None),
    "stablehlo.dynamic_rng_bit_generator": slice(1, 2),
    "stablehlo.dynamic_top_k": slice(1, 2),
}

# What StableHLO's shape refinement evaluates on integer constants.
_SIZE_ARITHMETIC = {
    f"stablehlo.{name}"
    for name in [
        *("add", "subtract", "multiply", "divide", "remainder", "maximum", "minimum", "clamp", "sign"),
        *("and", "or", "compare", "select", "convert", "broadcast_in_dim", "concatenate", "reshape", "slice"),
    ]
}
_KNOWN_WITHOUT_DATA = {"stablehlo.constant", "stablehlo.get_dimension_size"}
_MOST_SIZES = 128


class Footprint(NamedTuple):
    """What staging needs to know of a type. `elements` is None where the shape is dynamic."""

    elements: int | None
    holds_sizes: bool


@dataclass(eq=False, slots=True)
class Subflow:
    arguments: list[Slot]
    nodes: list[Node]
    results: list[Slot]


@dataclass(eq=False, slots=True)
class Node:
    operation: ir.Operation
    name: str
    position: int
    """Orders the nodes of all regions so that each comes after those whose results it reads."""
    operands: list[Slot]
    results: list[Slot]
    regions: list[Subflow]
    reads: list[Slot]
    """The operands, and what the regions capture."""
    sizes: list[Slot]
    """The operands whose values decide a shape."""
    dynamic: bool
    """Whether it, or anything inside it, has to be specialised."""
    size_arithmetic: bool

    @property
    def reads_data(self) -> bool:
        """Whether shape refinement cannot tell its result, even where it knows the sizes that go in."""
        return not self.size_arithmetic and self.name not in _KNOWN_WITHOUT_DATA


class Dataflow:
    """The body of a function. It is valid while the function is unchanged."""

    def __init__(self, function: ir.Operation) -> None:
        self.slots: dict[ir.Value, Slot] = {}
        self.types: list[ir.Type] = []
        self.footprints: list[Footprint] = []
        self.producers: dict[Slot, Node] = {}
        self.slice_limits: set[Node] = set()
        self._footprint = cache(_footprint)
        self._count = 0
        self.body = self._region(mlir.body(function))

    def needed_as_numbers(self, nodes: Iterable[Node]) -> set[Slot]:
        """The values that the shapes of `nodes` follow from, through size arithmetic."""
        found: set[Slot] = set()
        pending = [slot for node in walk(nodes) for slot in node.sizes]
        while pending:
            if (slot := pending.pop()) not in found:
                found.add(slot)
                if (producer := self.producers.get(slot)) and producer.size_arithmetic:
                    pending += producer.operands
        return found

    def _are_ones(self, slot: Slot) -> bool:
        producer = self.producers.get(slot)
        return producer is not None and set(mlir.integers(producer.operation.results[0]) or [0]) == {1}

    def _define(self, value: ir.Value) -> Slot:
        self.slots[value] = len(self.types)
        self.types.append(value.type)
        self.footprints.append(self._footprint(self.types[-1]))
        return len(self.types) - 1

    def _region(self, block: ir.Block) -> Subflow:
        arguments = [self._define(argument) for argument in block.arguments]
        *operations, terminator = (view.operation for view in block.operations)
        nodes = [self._node(operation) for operation in operations]
        return Subflow(arguments, nodes, [self.slots[value] for value in terminator.operands])

    def _node(self, operation: ir.Operation) -> Node:
        name, first_inner = operation.name, len(self.types)
        operands = [self.slots[value] for value in operation.operands]
        regions = [self._region(block) for region in operation.regions for block in region.blocks]
        inner = [node for region in regions for node in region.nodes]
        used_inside = [s for node in inner for s in node.reads] + [s for region in regions for s in region.results]
        reads = list(dict.fromkeys(operands + [slot for slot in used_inside if slot < first_inner]))
        results = [self._define(value) for value in operation.results]
        sizes = operands[_SIZE_OPERANDS.get(_kind(operation), slice(0))]
        limit = self.producers.get(operands[2]) if name == "stablehlo.real_dynamic_slice" else None
        if limit and limit.name == "stablehlo.add" and limit.operands[0] == operands[1] and self._are_ones(operands[3]):
            # With limit = start + sizes, refinement needs only the sizes: the start may stay data.
            sizes = [limit.operands[1]]
            self.slice_limits.add(limit)
        footprints = [self.footprints[slot] for slot in reads + results]
        dynamic = bool(sizes) or any(each.elements is None for each in footprints) or any(n.dynamic for n in inner)
        arithmetic = name in _SIZE_ARITHMETIC and all(each.holds_sizes for each in footprints)
        self._count += 1
        node = Node(operation, name, self._count, operands, results, regions, reads, sizes, dynamic, arithmetic)
        self.producers.update(dict.fromkeys(results, node))
        return node


def takes_sizes(operation: ir.Operation) -> bool:
    return _kind(operation) in _SIZE_OPERANDS


def _kind(operation: ir.Operation) -> str:
    name = operation.name
    return mlir.attribute(operation, "call_target_name").value if name == "stablehlo.custom_call" else name


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for region in node.regions:
            yield from walk(region.nodes)


def _footprint(tensor: ir.Type) -> Footprint:
    if not isinstance(tensor, ir.RankedTensorType):
        return Footprint(0, False)
    if not tensor.has_static_shape:
        return Footprint(None, False)
    elements = math.prod(tensor.shape)
    integers = isinstance(tensor.element_type, ir.IntegerType)
    return Footprint(elements, integers and tensor.rank <= 1 and elements <= _MOST_SIZES)
