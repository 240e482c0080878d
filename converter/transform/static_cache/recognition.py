"""Finds the cache of a decoder: the inputs that are joined with new keys or values and returned."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from converter.dims import Dim
from converter.errors import InvalidOptionError
from converter.graph import Graph, Model, Node, Value

_GROUP_QUERY_POOL = (("Transpose", 0), ("GatherND", 0), ("Transpose", 0), ("Pad", 0))
_GROUP_QUERY_STARTS = (("Transpose", 0), ("GatherND", 1), ("Unsqueeze", 0), ("Where", 0), ("Less", 1))


class Join(NamedTuple):
    past: Value
    new: Value
    axis: int
    starts: Value | None = None
    """For GroupQueryAttention: where the new tokens go in each entry of the batch. Otherwise they follow the past."""


class Switch(NamedTuple):
    """The If of a merged decoder. Its other branch takes the first step, and reads no past."""

    node: Node
    cached: Graph

    @property
    def condition(self) -> Value:
        return self.node.operands[0]

    @property
    def uses_cache(self) -> bool:
        """The condition that takes the branch with the cache."""
        return self.cached is self.node.attrs["then_branch"]


@dataclass
class Decoder:
    joins: dict[int, Join] = field(default_factory=dict)
    """By the index of the output."""
    switch: Switch | None = None
    kept: dict[int, Value] = field(default_factory=dict)
    """The outputs that only the first step computes, such as an encoder's keys, and the inputs that take them back."""
    masks: list[Value] = field(default_factory=list)
    """The inputs whose last axis covers the past and the new tokens together."""


def recognise(model: Model) -> Decoder:
    graph, decoder = model.graph, Decoder()
    inner = (each for node in graph.walk() for each in (node, *(node.body.nodes if node.body else ())))
    if any(node.op_type == "multi_head_attention" and node.attrs.get("returns_cache") for node in inner):
        raise InvalidOptionError(
            "the cache lies inside hlir.multi_head_attention, which only appends. Add --disable multi_head_attention."
        )
    for index, output in enumerate(graph.outputs):
        for value, switch in _origins(output, graph):
            if (join := join_of(value)) and join.past in graph.inputs and decoder.switch in (None, switch):
                decoder.joins[index], decoder.switch = join, switch
    if not decoder.joins:
        raise InvalidOptionError(
            "the model has no cache: no input is joined with new keys along an open axis and returned. "
            "Export the decoder with its past (in Optimum, a task that ends in -with-past), and do not pin its length."
        )
    decoder.kept = dict(_kept(graph, decoder))
    decoder.masks = [value for value in graph.inputs if _covers_all_tokens(value)]
    return decoder


def join_of(value: Value) -> Join | None:
    """What a value is joined from, if its first part has an open length."""
    node, starts = value.producer, None
    if node and node.source and node.source.op_type == "GroupQueryAttention":
        # The importer spells this op out, so the nodes are known to mean what it means.
        pool, starts = _behind(value, _GROUP_QUERY_POOL), _behind(value, _GROUP_QUERY_STARTS)
        node = pool.producer if pool and starts else None
    if node is None or (node.domain, node.op_type, len(node.inputs)) != ("", "Concat", 2):
        return None
    past, new = node.operands
    if not past.shape or past.rank != new.rank:
        return None
    axis = node.attrs["axis"] % len(past.shape)
    return Join(past, new, axis, starts) if isinstance(past.shape[axis], Dim) else None


def _behind(value: Value, path: tuple[tuple[str, int], ...]) -> Value | None:
    for op_type, port in path:
        if (node := value.made_by(op_type)) is None:
            return None
        value = node.operands[port]
    return value


def _origins(output: Value, graph: Graph) -> Iterator[tuple[Value, Switch | None]]:
    node = output.producer
    if node and node.op_type == "If" and node.operands[0] in graph.inputs:
        branches = [branch for branch in node.subgraphs if join_of(branch.outputs[node.outputs.index(output)])]
        if len(branches) == 1:
            yield branches[0].outputs[node.outputs.index(output)], Switch(node, branches[0])
    else:
        # A fused Attention returns its joins through an Expand, which goes once the batches are tied.
        yield _behind(output, (("Expand", 0),)) or output, None


def _kept(graph: Graph, decoder: Decoder) -> Iterator[tuple[int, Value]]:
    """Exporters list all pasts and all presents in the same order, which pairs those that the graph does not."""
    offsets = {graph.inputs.index(join.past) - index for index, join in decoder.joins.items()}
    if (switch := decoder.switch) is None or len(offsets) > 1:
        return
    offset, read = offsets.pop(), switch.cached.free_values()
    for index, output in enumerate(graph.outputs):
        if output.producer is switch.node and 0 <= index + offset < len(graph.inputs):
            given, past = switch.cached.outputs[switch.node.outputs.index(output)], graph.inputs[index + offset]
            is_blank = given.data is not None and given.data.size == 0
            if is_blank and past in read and (past.dtype, past.rank) == (given.dtype, given.rank):
                yield index, past


def _covers_all_tokens(value: Value) -> bool:
    """By name, because a model may only index its mask. A wrong guess narrows what the module takes, and no more."""
    if not value.shape:
        return False
    is_mask = re.search("mask", value.name, re.I) and not re.search("encoder|cross|memory|source|src", value.name, re.I)
    is_cache = re.search("past|cache", value.name, re.I)
    return bool(is_mask or (re.search(r"total|past.*\+|\+.*past", str(value.shape[-1]), re.I) and not is_cache))
