"""Replaces the lists that a Loop or an If carries by tensors."""

from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np
from onnx import helper

from converter import dims
from converter.frontend.settling.appending import stacking_of
from converter.frontend.settling.packing import MemberShape, Packed
from converter.graph import Graph, Node, Value, control_flow
from converter.graph.builder import active_builder
from converter.graph.inference import type_proto
from converter.graph.replay import Replay

_Member = tuple[np.dtype, MemberShape]


class _UnknownListError(Exception):
    """The members of a list cannot be told, or differ in rank."""


class ListSettler(Replay):
    """Each node is first copied as it is, which gives the members their shapes. What is not needed of that dies."""

    def __init__(self, *, fixed_ranks: bool) -> None:
        super().__init__()
        self.fixed_ranks = fixed_ranks
        self._packed: dict[Value, Packed] = {}

    def copy(self, node: Node, inputs: list[Value | None]) -> Sequence[Value]:
        if packed := self._packed.get(node.output):
            member = tuple(size and dims.substitute(size, self.sizes) for size in packed.member)
            elements, shapes = filter(None, inputs)
            return [self._standing_for(Packed(elements, shapes, member))]
        if not node.domain and inputs and inputs[0] in self._packed and (result := self._read(node, *inputs)):
            return [result]
        if node.obstacle:
            from converter.frontend.onnx.contrib import expanded

            # The obstacle may have been an unknown rank.
            if spelled := expanded(node, inputs):
                return spelled
        results = super().copy(node, inputs)
        made = results[0].producer
        if made is None or made.op_type != node.op_type or made.outputs != results:
            return results
        for old, new in zip(node.outputs, results, strict=True):
            new.name = old.name
        if self.fixed_ranks and made.subgraphs and made.op_type in ("If", "Loop"):
            return self._without_lists(made)
        return results

    def _without_lists(self, node: Node) -> Sequence[Value]:
        if not any(value.container for value in node.outputs):
            return node.outputs
        try:
            return (node.op_type == "Loop" and self._stacked(node)) or self._carried(node)
        except _UnknownListError:
            # It may come from a loop around this node, which is settled later and then comes here again.
            return node.outputs

    def _read(self, node: Node, sequence: Value | None, *others: Value | None) -> Value | None:
        assert sequence is not None
        packed, operands = self._packed[sequence], [value for value in others if value]
        match node.op_type:
            case "SequenceInsert" if operands[0].rank == len(packed.member):
                return self._standing_for(packed.inserted(*operands))
            case "SequenceErase":
                return self._standing_for(packed.erased(*operands))
            case "SequenceAt":
                return packed.at(*operands)
            case "SequenceLength":
                return packed.length()
            case "ConcatFromSequence":
                return packed.joined(node.attrs["axis"], node.attrs["new_axis"])
        return None

    def _standing_for(self, packed: Packed) -> Value:
        """A sequence that no format can hold, so that a reader which does not know it as packed is refused."""
        sequence = Value(container=helper.make_sequence_type_proto(type_proto(packed.elements, {})))
        self._packed[sequence] = packed
        return active_builder.get().append(Node("SequenceConstruct", [*packed[:2]], [sequence], {})).output

    def _again(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Copies a subgraph that has been copied already."""
        other = copy(self)
        other.values, other.sizes = {}, {}
        return other.call(graph, arguments)

    def _stacked(self, loop: Node) -> Sequence[Value] | None:
        """The results, with the first list that is only appended to as a stacked output."""
        body: Graph = loop.attrs["body"]
        found = ((port, stacking_of(loop, port)) for port, value in enumerate(body.inputs[2:]) if value.container)
        port, stacking = next((pair for pair in found if pair[1]), (0, None))
        if stacking is None:
            return None
        inputs, outputs = _without(body.inputs, 2 + port), _without(body.outputs, 1 + port)
        rest = Graph(inputs, body.nodes, [*outputs, *stacking.needs])
        rest.remove_dead_nodes()

        def iteration(*arguments: Value) -> list[Value]:
            results = self._again(rest, arguments)
            return [*results[: len(outputs)], *stacking.rows(*results[len(outputs) :])]

        initial = _without([value for value in loop.inputs[2:] if value], port)
        results: Sequence[Value] = control_flow.loop(loop.input(0), loop.input(1), initial, iteration)
        if (made := results[0].producer) and made.op_type == "Loop" and made.outputs == results:
            results = self._without_lists(made)
        others, stacks = results[: -stacking.stacks], results[-stacking.stacks :]
        return [*others[:port], stacking.sequence(*stacks), *others[port:]]

    def _carried(self, node: Node) -> Sequence[Value]:
        """The results, with each list packed. A loop then has other shapes in each iteration, which is slow."""
        members = [self._member(value) if value.container else None for value in node.outputs]

        def flat(values: Sequence[Value]) -> list[Value]:
            pairs = zip(values, members, strict=False)
            return [part for value, member in pairs for part in (self._pack(value, member)[:2] if member else [value])]

        def whole(parts: Sequence[Value]) -> list[Value]:
            rest = iter(parts)
            return [
                self._standing_for(Packed(first, next(rest), member[1])) if member else first
                for member, first in zip(members, rest, strict=False)
            ]

        if node.op_type == "If":
            first, second = node.attrs["then_branch"], node.attrs["else_branch"]
            branches = (lambda: flat(self._again(first, []))), (lambda: flat(self._again(second, [])))
            return whole(control_flow.if_(node.operands[0], *branches))

        def iteration(index: Value, going: Value, *parts: Value) -> list[Value]:
            going, *results = self._again(node.attrs["body"], [index, going, *whole(parts)])
            return [going, *flat(results)]

        initial = flat([value for value in node.inputs[2:] if value])
        return whole(control_flow.loop(node.input(0), node.input(1), initial, iteration))

    def _pack(self, sequence: Value, member: _Member) -> Packed:
        dtype, shape = member
        found = [item.shape for item in sequence.items or ()]
        shapes: list[MemberShape | None] = [self._packed[sequence].member] if sequence in self._packed else [*found]
        if (sequence.items is None and sequence not in self._packed) or not all(_fits(s, shape) for s in shapes):
            raise _UnknownListError
        return self._packed.get(sequence) or Packed.of(sequence.items or (), dtype, shape)

    def _member(self, sequence: Value) -> _Member:
        """What all that is put into a list has in common."""
        found = list(self._members(sequence))
        if len({(dtype, len(shape)) for dtype, shape in found}) != 1:
            raise _UnknownListError
        can_read = active_builder.get().can_read
        columns = zip(*(shape for _, shape in found), strict=True)
        common = (s[0] if len(set(s)) == 1 and s[0] is not None and can_read(s[0]) else None for s in columns)
        return found[0][0], tuple(common)

    def _members(self, sequence: Value) -> Iterator[_Member]:
        """Those of unknown rank are passed over: they come from the list itself, and `_pack` checks them later."""
        pending, seen = [sequence], set()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            if (packed := self._packed.get(value)) and packed.elements.dtype is not None:
                yield packed.elements.dtype, packed.member
            elif value.items is not None:
                pending += value.items
            elif value.container is None and value.shape is not None and value.dtype is not None:
                yield value.dtype, value.shape
            elif value.container and (node := value.producer) and not node.domain:
                port = node.outputs.index(value)
                match node.op_type:
                    case "SequenceInsert":
                        pending += node.operands[:2]
                    case "SequenceErase":
                        pending += node.operands[:1]
                    case "If":
                        pending += [branch.outputs[port] for branch in node.subgraphs]
                    case "Loop":
                        pending += filter(None, [node.input(2 + port), node.attrs["body"].outputs[1 + port]])


def _fits(shape: MemberShape | None, member: MemberShape) -> bool:
    """A size that became unknown may be the same size by another name. One that is another number is not."""
    if shape is None or len(shape) != len(member):
        return False
    return not any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(shape, member, strict=True))


def _without(values: Sequence[Value], index: int) -> list[Value]:
    return [*values[:index], *values[index + 1 :]]
