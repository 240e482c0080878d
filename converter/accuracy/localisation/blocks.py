"""Cuts a finished graph at the values that the source also has. A fused op is never cut, so looking changes nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from converter import dims
from converter.dims import Size
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Graph, Model, Node, Value
from converter.graph.replay import Replay

_MOST_BYTES = 128 << 20
_BYTES_PER_ELEMENT = 4
_MOST_BLOCKS = 300
"""This bounds the activations whose sizes depend on data."""


@dataclass(eq=False)
class ComparedBlock:
    """The nodes between one cut and the cuts before it. The last node makes `outputs`."""

    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]

    @property
    def node(self) -> Node:
        return self.nodes[-1]


class Isolated(NamedTuple):
    graph: Graph
    fed: dict[str, Value]
    """The value of the finished graph that each input stands for."""


def cuts(graph: Graph, named: Mapping[str, Value]) -> dict[Value, str]:
    """The named tensors that the graph computes, in its order, each with its first name."""
    names = {value: name for name, value in reversed(list(named.items()))}
    made = (value for node in graph.nodes if not node.is_sizes for value in node.outputs)
    return {v: names[v] for v in made if v in names and v.dtype is not None and v.shape is not None and not v.container}


def blocks(graph: Graph, boundaries: Collection[Value]) -> list[ComparedBlock]:
    order = {node: index for index, node in enumerate(graph.nodes)}
    found = []
    for last in graph.nodes:
        if not (outputs := [value for value in last.outputs if value in boundaries]):
            continue
        inputs: dict[Value, None] = {}
        nodes, pending = {last}, last.operands
        while pending:
            value = pending.pop()
            if value in boundaries or (value.producer is None and not value.is_constant):
                inputs[value] = None
            elif value.producer is not None and value.producer not in nodes:
                nodes.add(value.producer)
                pending.extend(value.producer.operands)
        found.append(ComparedBlock(sorted(nodes, key=order.__getitem__), list(inputs), outputs))
    return found


def stretches(chosen: Sequence[ComparedBlock], sizes: Mapping[str, int]) -> list[list[ComparedBlock]]:
    """Runs of blocks that are compared at once. Only one run's weights and activations are in memory at a time."""
    found: list[list[ComparedBlock]] = []
    room = 0
    for block in chosen:
        weights = sum(value.data.nbytes for node in block.nodes for value in node.operands if value.data)
        counts = [dims.substitute(dims.product(value.shape or ()), sizes) for value in block.outputs]
        cost = weights + _BYTES_PER_ELEMENT * sum(count for count in counts if isinstance(count, int))
        if not found or cost > room or len(found[-1]) == _MOST_BLOCKS:
            found.append([])
            room = _MOST_BYTES
        found[-1].append(block)
        room -= cost
    return found


def isolate(model: Model, chosen: Sequence[ComparedBlock], *, connected: bool = False) -> Isolated:
    """Its outputs are those of the blocks, in order. It takes the model's inputs too, which carry the symbols.

    Each block reads inputs of the graph, or if they are `connected`, the blocks before it.
    """
    inner = {value for block in chosen for value in block.outputs if connected}
    needed = dict.fromkeys([*model.graph.inputs, *(v for block in chosen for v in block.inputs if v not in inner)])
    named: dict[Size, Size] = {size: size for value in model.graph.inputs for size in value.shape or ()}

    def declarable(size: Size) -> Size:
        """An input's dimension is a number or a name, not a formula."""
        return size if isinstance(size, int) else named.setdefault(size, dims.symbol(f"fed.size.{len(named)}"))

    with GraphBuilder(simplify=False) as builder:
        copies = {
            value: builder.input(f"fed.{index}", value.dtype, value.shape and tuple(map(declarable, value.shape)))
            for index, value in enumerate(needed)
        }
        for value, copy in copies.items():
            copy.container = value.container
        fed = {copy.name: value for value, copy in copies.items()}
        outputs: list[Value] = []
        for block in chosen:
            replay = Replay()
            replay.bind(block.inputs, [copies[value] for value in block.inputs])
            replay.run(block.nodes)
            outputs.extend(map(replay.value, block.outputs))
            copies |= {value: replay.value(value) for value in block.outputs if connected}
        return Isolated(builder.finish(outputs), fed)
