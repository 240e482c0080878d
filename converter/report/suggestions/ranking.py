"""Ranks the blocks that repeat by what fusing them would save."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from converter import dims
from converter.graph import Node, Value
from converter.graph.ir import Model
from converter.match import Wiring
from converter.match.walks import RESHAPES
from converter.report.suggestions.blocks import PRODUCTS, Block, blocks_in, computes
from converter.report.suggestions.source import Source
from converter.scope import Declined, Scope, ScopeGraph

OPEN_SIZE = 128
"""What a symbolic size counts as. The first axis of an input counts as 1."""

_MOVES = ("Concat", "Expand", "Gather", "Pad", "Slice", "Split", "Transpose")
_MOST_COMPARED, _MOST_LISTED = 60, 10


@dataclass(eq=False)
class Suggestion:
    source: Source
    instances: list[Block]
    """All that its plugin finds."""
    saved_bytes: int
    name: str = ""

    @property
    def saved_nodes(self) -> int:
        return sum(len(block.members) - 1 for block in self.instances)

    @cached_property
    def nodes(self) -> set[Node]:
        return {node for block in self.instances for node in block.members}

    @cached_property
    def scope(self) -> Scope:
        """The innermost named one around its first instance."""
        return self.instances[0].graph.scope_tree.common_ancestor(self.instances[0].members)

    @property
    def is_named(self) -> bool:
        return bool(self.scope.path) and self.scope.op_counts.total() == len(self.instances[0].members)


def scope_graphs(model: Model) -> list[ScopeGraph]:
    """The main graph comes last, so that the readers of its values are its own nodes."""
    graphs = [*(graph for node in model.graph.walk() for graph in node.subgraphs), model.graph]
    return [ScopeGraph(graph, model.module_classes) for graph in graphs]


def suggestions(model: Model) -> list[Suggestion]:
    """The best first. Their names are not yet unique, nor fit for Python."""
    graphs = scope_graphs(model)
    firsts = (size for value in model.graph.inputs for size in (value.shape or ())[:1])
    batches = {symbol.name: 1 for size in firsts for symbol in dims.symbols(size)}
    alike: dict[Hashable, list[Block]] = defaultdict(list)
    for block in (block for graph in graphs for block in blocks_in(graph)):
        # A product with its bias, or a composite between transposes, is one op already.
        if sum(computes(node) or node.op_type not in ("Add", *RESHAPES, *_MOVES) for node in block.members) > 1:
            alike[block.structure].append(block)

    def saving(blocks: Sequence[Block]) -> tuple[int, int]:
        return sum(_saved_bytes(block, batches) for block in blocks), sum(len(block.members) - 1 for block in blocks)

    found = []
    for blocks in sorted((each for each in alike.values() if len(each) > 1), key=saving, reverse=True)[:_MOST_COMPARED]:
        source = Source(blocks)
        if len(instances := list(_instances(Wiring(source.wiring()), graphs))) > 1:
            found.append(Suggestion(source, instances, saving(instances)[0]))
    found.sort(key=lambda each: (each.saved_bytes, each.saved_nodes), reverse=True)
    listed: list[Suggestion] = []
    for each in found:
        if not any(_is_core_of(other, each) for other in found) and not any(_repeats(each, other) for other in listed):
            each.name = _name(each)
            listed.append(each)
    return listed[:_MOST_LISTED]


def _instances(wiring: Wiring, graphs: Sequence[ScopeGraph]) -> Iterator[Block]:
    """Of two that overlap, the engine fuses the first."""
    taken: set[Node] = set()
    for graph in graphs:
        for last in graph.find(*wiring.anchors):
            with suppress(Declined):
                if taken.isdisjoint(nodes := wiring.at(last, graph)[1]):
                    taken |= nodes
                    yield Block(graph, frozenset(nodes), last)


def _saved_bytes(block: Block, batches: Mapping[str, int]) -> int:
    """One write and one read of each result of arithmetic. What a product or a composite reads must still be stored."""

    def is_streamed(value: Value) -> bool:
        return all(
            is_streamed(node.output) and node is not block.last
            if node.op_type in RESHAPES
            else computes(node) or node.op_type in _MOVES
            for node in block.graph.readers(value)
        )

    inner = (node.output for node in block.members if computes(node) and node is not block.last)
    return 2 * sum(_bytes(value, batches) for value in inner if is_streamed(value))


def _bytes(value: Value, batches: Mapping[str, int]) -> int:
    count = dims.product(value.shape or ())
    assumed = {s.name: int(min(max(batches.get(s.name, OPEN_SIZE), s.lower), s.upper)) for s in dims.symbols(count)}
    with suppress(ValueError, ZeroDivisionError):
        count = dims.substitute(count, assumed)
    return max(count, 0) * value.dtype.itemsize if isinstance(count, int) and value.dtype is not None else 0


def _is_core_of(part: Suggestion, whole: Suggestion) -> bool:
    """Whether the whole is only this part with some of its surroundings, which add little."""
    if not whole.saved_bytes or len(part.instances[0].members) >= len(whole.instances[0].members):
        return False
    if not any(block.members <= whole.instances[0].members for block in part.instances):
        return False
    share = part.saved_bytes / whole.saved_bytes
    if whole.source.is_formula:
        return share >= 0.7 and len(part.instances) > len(whole.instances)
    return share >= 0.5 if part.source.is_formula else share >= 0.95 and part.is_named >= whole.is_named


def _repeats(each: Suggestion, listed: Suggestion) -> bool:
    """A formula inside a group is still worth its own line."""
    if each.source.is_formula and not listed.source.is_formula:
        return False
    return 2 * len(each.nodes & listed.nodes) > len(each.nodes)


def _name(each: Suggestion) -> str:
    """That of its module, or else of its most telling ops."""
    if each.is_named:
        words = each.scope.module_class.rpartition(".")[2] or each.scope.last_name.rstrip("0123456789")
    else:
        op_types = list(dict.fromkeys(node.op_type for node in each.instances[0].nodes))
        telling = [op_type for op_type in op_types if op_type not in ("Add", "Mul", *RESHAPES, *_MOVES, *PRODUCTS)]
        words = " ".join((telling if len(telling) > 1 else [*dict.fromkeys([*telling, *op_types])])[:2])
        words += " block" * (not each.source.is_formula)
    return re.sub("(?<=[a-z])(?=[A-Z][a-z0-9])", "_", words)
