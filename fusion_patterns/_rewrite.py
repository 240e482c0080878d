"""The frame of every built-in pass: from an anchor node to the rewrites that the engine may confirm."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from converter import dims
from converter.dims import Shape, Size
from converter.graph import Node, Value, constant, op
from converter.scope import (
    Declined,
    FusionScopesResult,
    Recovered,
    ScopeBasePass,
    ScopeGraph,
    ScopeRecovery,
    ScopesResult,
)
from fusion_patterns._walk import is_needed, width


@dataclass(frozen=True, eq=False)
class Plan:
    """A tensor that a replacement will compute from values of the graph. Nothing is added until it is traced."""

    leaves: tuple[Value, ...]
    shape: Shape
    compute: Callable[[dict[Any, Any]], Any]

    @classmethod
    def of(cls, value: Value) -> Plan:
        return cls((value,), value.shape or (), lambda traced: traced[value])

    @classmethod
    def literal(cls, elements: Any, dtype: Any) -> Plan:
        return cls((), np.shape(elements), lambda _: constant(elements, dtype))

    @classmethod
    def call(cls, function: Callable[..., Any], *operands: Plan | None, shape: Shape | None = None) -> Plan:
        """`function` of these operands. Its shape is by default that which they broadcast to."""
        present = [operand for operand in operands if operand is not None]
        return cls(
            tuple(dict.fromkeys(leaf for operand in present for leaf in operand.leaves)),
            dims.broadcast_shapes(*(operand.shape for operand in present)) if shape is None else shape,
            lambda traced: function(*(operand and operand.trace(traced) for operand in operands)),
        )

    def trace(self, traced: dict[Any, Any]) -> Any:
        """Adds the nodes, given what stands for each leaf. A plan that is used twice is traced once."""
        if self not in traced:
            traced[self] = self.compute(traced)
        return traced[self]

    def then(self, function: Callable[[Value], Value], shape: Shape | None = None) -> Plan:
        return Plan.call(function, self, shape=shape)

    def cast(self, dtype: Any) -> Plan:
        return self.then(lambda x: x if x.dtype == dtype else op.Cast(x, to=dtype))

    def reshaped(self, shape: Sequence[Size]) -> Plan:
        shape = tuple(shape)
        return self if shape == self.shape else self.then(lambda x: op.Reshape(x, list(shape), allowzero=1), shape)

    def expanded(self, shape: Sequence[Size]) -> Plan:
        shape = tuple(shape)
        return self if shape == self.shape else self.then(lambda x: op.Expand(x, list(shape)), shape)

    def with_rank(self, rank: int) -> Plan:
        """With axes of size 1 put in front, as broadcasting does."""
        added = list(range(rank - len(self.shape)))
        return self.then(lambda x: op.Unsqueeze(x, added), (1,) * len(added) + self.shape) if added else self

    def transposed(self, perm: Sequence[int]) -> Plan:
        if list(perm) == sorted(perm):
            return self
        return self.then(lambda x: op.Transpose(x, perm=list(perm)), tuple(self.shape[axis] for axis in perm))

    def __add__(self, other: Plan) -> Plan:
        return Plan.call(lambda a, b: op.Add(*_in_one_type(a, b)), self, other)

    def __mul__(self, other: Plan | float) -> Plan:
        if isinstance(other, Plan):
            return Plan.call(lambda a, b: op.Mul(*_in_one_type(a, b)), self, other)
        return self if other == 1 else self.then(lambda x: x * other)


@dataclass(frozen=True)
class Rewrite:
    """A claim that each of these values equals its plan."""

    results: Mapping[Value, Plan]
    probe_with: Mapping[Value, Any] = field(default_factory=dict)
    block: int = 0
    """Tells apart the blocks that share one anchor. The rewrites of one block are alternatives."""

    @property
    def inputs(self) -> list[Value]:
        return list(dict.fromkeys(leaf for plan in self.results.values() for leaf in plan.leaves))

    def nodes(self, graph: ScopeGraph) -> list[Node] | None:
        return graph.between(self.inputs, self.results)


class FromAnchors(ScopeRecovery):
    """Recovers the scope of the first rewrite that `find` proposes for an anchor. The others are fallbacks."""

    def __init__(
        self, name: str, anchors: Iterable[str], find: Callable[[Node, ScopeGraph], Iterable[Rewrite]]
    ) -> None:
        super().__init__(name, anchors)
        self._find = find

    def grow(self, anchor: Node, graph: ScopeGraph) -> Recovered | None:
        if anchor.domain or any(value.shape is None or value.dtype is None for value in anchor.operands):
            return None
        rewrites = [found for found in self._find(anchor, graph) if any(is_needed(v, graph) for v in found.results)]
        for rewrite in rewrites:
            if nodes := rewrite.nodes(graph):
                return Recovered(_own_nodes(nodes, rewrite, anchor, graph), rewrites)
        if rewrites:
            raise Declined("a block that depends on its operands alone", "a further tensor that it reads")
        return None


class RewritePass(ScopeBasePass):
    """Offers the rewrites of a `FromAnchors` rule to the engine, in order."""

    def last_match_scopes_and_ops(self, graph: ScopeGraph) -> Iterator[ScopesResult]:
        for scope in self.matches:
            first, *others = (list(rewrites) for _, rewrites in groupby(scope.details, attrgetter("block")))
            yield ScopesResult([scope], details=first)
            for rewrites in others:
                if nodes := rewrites[0].nodes(graph):
                    yield ScopesResult(nodes=nodes[-1:], details=rewrites)

    def generate_fusion_result(self, group: ScopesResult) -> Iterator[FusionScopesResult]:
        for rewrite in group.details:
            if nodes := rewrite.nodes(group.graph):
                inputs = rewrite.inputs
                yield FusionScopesResult(
                    _replacement(rewrite),
                    inputs,
                    list(rewrite.results),
                    nodes=nodes,
                    keep=True,
                    probe_with={value: how for value, how in rewrite.probe_with.items() if value in inputs},
                )


def _in_one_type(left: Value, right: Value) -> tuple[Value, Value]:
    wider = max(left, right, key=width)
    return op.CastLike(left, wider), op.CastLike(right, wider)


def _replacement(rewrite: Rewrite) -> Callable[..., list[Value]]:
    def replacement(*arguments: Value) -> list[Value]:
        traced = dict(zip(rewrite.inputs, arguments, strict=True))
        return [plan.cast(output.dtype).trace(traced) for output, plan in rewrite.results.items()]

    return replacement


def _own_nodes(nodes: list[Node], rewrite: Rewrite, anchor: Node, graph: ScopeGraph) -> list[Node]:
    """Less those that others need too, such as the mask of all layers, which would drag the scope to the root."""
    own = {anchor, *(output.producer for output in rewrite.results)}
    for node in reversed(nodes):
        if all(reader in own for value in node.outputs for reader in graph.readers(value)):
            own.add(node)
    return [node for node in nodes if node in own]
