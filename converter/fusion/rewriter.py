"""Applies one result to a graph, or refuses it and leaves the graph as it was."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import networkx as nx

from converter import fused
from converter.fusion import replacement
from converter.fusion.boundary import Boundary, validated
from converter.fusion.log import Fusion, Kind, NodeRecord, RefusedError, plain
from converter.fusion.probe import Prober
from converter.fusion.weights import MovedWeights
from converter.graph import FusedOp, Node, Value
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Graph, ScopePath
from converter.graph.names import unique_name
from converter.scope import SCOPE_TO_MULTI_NODES, FusionScopesResult, ScopeGraph, ScopesResult
from converter.scope.editing import GraphEditor
from converter.scope.paths import scope_name


class Confirmed(NamedTuple):
    """A replacement that has passed every test, and is not in the graph yet."""

    boundary: Boundary
    result: FusionScopesResult
    scope: ScopePath
    nodes: list[Node]
    results: list[Value]
    probe_error: float | None


class _Applied(NamedTuple):
    fusion: Fusion
    removed: set[Node]
    added: list[Node]


class Rewriter:
    def __init__(
        self,
        editor: GraphEditor,
        inputs: list[Value],
        prober: Prober,
        taken_names: dict[str, int],
        reserved: Mapping[str, FusedOp],
    ) -> None:
        """`reserved` has the built-in ops whose names no other composite may have."""
        self._reserved, self._weights = reserved, MovedWeights()
        self.graph = editor.graph
        self._editor = editor
        self._inputs_by_size = {size: value for value in reversed(inputs) for size in value.shape or ()}
        self._prober = prober
        self._taken_names = taken_names
        self._removed_by: dict[Node, _Applied] = {}
        self._tested_for_overflow = _tested_for_overflow(self.graph)

    def is_done(self, nodes: Iterable[Node], pass_name: str) -> bool:
        """Whether this pass has replaced all these nodes already, as when two anchors lead to one block."""
        applied = [self._removed_by.get(node) for node in nodes]
        return bool(applied) and all(a is applied[0] and a and a.fusion.pass_name == pass_name for a in applied)

    def current(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes, with each earlier fusion that lies wholly among them in place of what it replaced."""
        members = dict.fromkeys(nodes)
        for node in members:
            if not isinstance(node, Node):
                raise RefusedError("validation", "nodes", repr(node))
        while gone := [node for node in members if node not in self.graph and not node.is_sizes]:
            for node in (node for node in gone if node in members):
                if (applied := self._removed_by.get(node)) is None:
                    raise RefusedError("validation", "nodes of one graph", f"{node.name!r}, which is not in it")
                if not applied.removed <= members.keys():
                    winner = f"{applied.fusion.scope} (pass {applied.fusion.pass_name})"
                    raise RefusedError("overlap", "all or none of an earlier fusion", f"{node.name!r} in {winner}")
                for old in {node, *applied.removed}:
                    del members[old]
                members.update(dict.fromkeys(applied.added))
        return list(members)

    def confirm(self, group: ScopesResult, nodes: list[Node], result: FusionScopesResult) -> Confirmed:
        """Validates and probes. Raises RefusedError, or whatever the pass's own functions raise."""
        boundary = validated(self.graph, nodes, result, self._inputs_by_size)
        scope = self._home(group, boundary.nodes)
        builder = GraphBuilder()
        builder.scope, builder.taken_names = scope, self._taken_names
        if (function := replacement.function_of(result, boundary)) is None:
            error, results = None, replacement.group(builder, result, boundary)
            self._require_own_names(builder.nodes)
        else:
            inputs, traced = replacement.traced(function, result, boundary)
            self._require_own_names(traced.nodes)
            source = Graph(inputs, boundary.nodes, boundary.outputs)
            is_tested = not self._tested_for_overflow.isdisjoint(boundary.outputs)
            error = self._prober.confirm(source, traced, result.probe_with, keep_overflow=is_tested)
            with builder:
                results = replacement.instantiate(builder, traced, inputs, boundary, self._weights)
        new = builder.finish(results).nodes
        if result.name and (node := results[0].producer):
            node.name = unique_name("/".join((*scope, result.name)), builder.taken_names, "#")
        return Confirmed(boundary, result, scope, new, results, error)

    def apply(self, confirmed: Confirmed, pass_name: str) -> Fusion:
        old = confirmed.boundary.nodes
        before = tuple(map(NodeRecord.of, old))
        takeovers = dict(zip(confirmed.results, confirmed.boundary.outputs, strict=True))
        if any(
            node.is_fused and node.definition in (None, *fused.LAYERS, *fused.QUANTIZED) for node in confirmed.nodes
        ):
            # An earlier fusion may read a size off a value in the middle, which would then be computed twice.
            inner = (value for node in old for value in node.outputs if value not in confirmed.boundary.outputs)
            self._editor.read_sizes_elsewhere(inner, self._inputs_by_size)
        removed = self._editor.replace(old, confirmed.nodes, takeovers)
        new = [node for node in confirmed.nodes if not node.is_sizes]
        whole = [node for node in new if node.is_fused]
        if len(whole) == 1:
            whole[0].was = tuple(op_type for node in old for op_type in (node.op_type, *node.was))
        kind: Kind = "rewritten"
        op, attributes = "+".join(dict.fromkeys(node.op_type for node in new)), {}
        if len(whole) == 1 and (len(new) == 1 or confirmed.result.type != SCOPE_TO_MULTI_NODES):
            kind = "fused" if whole[0].definition else "grouped"
            op, attributes = whole[0].op_type, {name: plain(value) for name, value in whole[0].attrs.items()}
        after = tuple(map(NodeRecord.of, new))
        name = scope_name(confirmed.scope)
        fusion = Fusion(
            pass_name, name, op, kind, attributes, before, after, confirmed.probe_error, confirmed.result.description
        )
        self._removed_by.update(dict.fromkeys(removed, _Applied(fusion, set(removed).intersection(old), new)))
        return fusion

    def _require_own_names(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.is_fused and self._reserved.get(node.op_type, node.definition) is not node.definition:
                found = f"the built-in {node.op_type!r}"
                raise RefusedError("validation", "a name of its own for a new fused op", found)

    def _home(self, group: ScopesResult, nodes: list[Node]) -> ScopePath:
        """The named scope of exactly these nodes, else the recovered one, else the innermost around them."""
        tree = self.graph.scope_tree
        if group.scope.recovered_by:
            # Quantisers are added to a finished model, by tools that know nothing of its scopes.
            nodes = [node for node in nodes if not node.op_type.lower().endswith("quantizelinear")] or nodes
        around, scope = tree.common_ancestor(nodes), group.scope
        if len(group.scopes) != 1 or not scope.recovered_by:
            return around.path
        if around is not tree.root and around.op_counts.total() == len(nodes):
            return around.path
        if not scope.is_named and scope.path[: len(around.path)] == around.path:
            return scope.path
        return tree.free_path(around.path, min(scope.recovered_by))


def _tested_for_overflow(graph: ScopeGraph) -> set[Value]:
    """The values that lead to a test for NaN or infinity. There the model may count on a block to overflow."""
    tests = [*graph.find("IsNaN", "IsInf"), *(node for node in graph.find("Equal") if len(set(node.operands)) == 1)]
    # The guard of a whole Softmax is there for fully masked rows.
    tests = [node for node in tests if not (source := node.operands[0].producer) or source.op_type != "Softmax"]
    earlier = nx.bfs_layers(graph.dataflow.reverse(copy=False), tests)
    return {value for layer in earlier for node in layer if not node.is_sizes for value in node.operands}
