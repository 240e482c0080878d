"""Patterns of features."""

from collections.abc import Sequence
from typing import TypeAlias

from converter.errors import InvalidParameterError
from converter.graph import Node
from converter.scope.bound import Bound
from converter.scope.features import BindingFeature, Declined, Match, ScopeBaseFeature
from converter.scope.recovery import Recovered, ScopeRecovery
from converter.scope.tree import Scope, ScopeGraph


class ScopePattern:
    """Features that must all match. The outermost scope that has them takes the sub-type; the root never does.

    With binding features, the scopes are those that they find. These, and with a `RecoveredFeature` all recovered
    scopes, are taken even where one lies inside another match.
    """

    def __init__(self, sub_type: str, *features: ScopeBaseFeature) -> None:
        if not isinstance(sub_type, str) or not sub_type:
            raise InvalidParameterError("the first argument of ScopePattern is its sub-type, a name of your choice")
        if not features or not all(isinstance(feature, ScopeBaseFeature) for feature in features):
            raise InvalidParameterError(f"pattern {sub_type!r} needs one or more features, as separate arguments")
        self.sub_type = sub_type
        self.features = features
        binding = [feature for feature in features if isinstance(feature, BindingFeature)]
        self.recovery = PatternRecovery(self, binding) if binding else None

    def __repr__(self) -> str:
        return f"{self.sub_type}: {', '.join(map(repr, self.features))}"

    def misses(self, scope: Scope) -> list[Match]:
        """Why each feature that the scope lacks does not match."""
        return [
            outcome if isinstance(outcome, Match) else Match(False, type(feature).__name__, "no match")
            for feature in self.features
            if not (outcome := feature.match(scope))
        ]


class PatternRecovery(ScopeRecovery):
    """Runs the binding features of a pattern. The best reading gives the scope, and all of them are its details."""

    def __init__(self, pattern: ScopePattern, features: list[BindingFeature]) -> None:
        super().__init__(pattern.sub_type, features[0].anchors)
        if not self.anchors:
            raise InvalidParameterError(f"{features[0]!r} has no anchors, so another binding feature must go before it")
        self.pattern, self._features = pattern, features

    def grow(self, anchor: Node, graph: ScopeGraph) -> Recovered | None:
        is_foreign = anchor.domain and not anchor.is_fused
        if is_foreign or any(value.shape is None or value.dtype is None for value in anchor.operands):
            return None
        readings = [Bound(anchor)]
        for feature in self._features:
            readings = _continued(readings, feature, graph)
        readings = [bound for bound in readings if any(graph.is_output(v) or v.consumers for v in bound.outputs)]
        for index, bound in enumerate(readings):
            if nodes := bound.nodes(graph):
                return Recovered(_own_nodes(nodes, bound, graph), readings[index:])
        if readings:
            raise Declined("a block that depends on its operands alone", "a further tensor that it reads")
        return None


def _continued(readings: list[Bound], feature: BindingFeature, graph: ScopeGraph) -> list[Bound]:
    """Raises the feature's first objection if no reading gets past it."""
    found: list[Bound] = []
    objection = None
    for bound in readings:
        try:
            found.extend(feature.bind(bound, graph))
        except Declined as declined:
            objection = objection or declined
    if not found:
        objection = objection or Declined(f"such a block around the {readings[0].anchor.op_type}", "none", quiet=True)
        objection.feature = feature
        raise objection
    return found


def _own_nodes(nodes: list[Node], bound: Bound, graph: ScopeGraph) -> list[Node]:
    """Less those that others need too, such as the mask of all layers, which would drag the scope to the root."""
    own = {bound.anchor, *(output.producer for output in bound.outputs)}
    for node in reversed(nodes):
        if all(reader in own or reader.is_sizes for reader in graph.dataflow.successors(node)):
            own.add(node)
    return [node for node in nodes if node in own]


Batch: TypeAlias = ScopePattern | Sequence[ScopePattern]
Patterns: TypeAlias = ScopePattern | Sequence[ScopePattern | Sequence[Batch]]
"""Alternatives, each a sequence of batches of patterns. A lone pattern may stand at any level."""


def alternatives(patterns: Patterns) -> list[list[list[ScopePattern]]]:
    def listed(given: object) -> list:
        if isinstance(given, ScopePattern):
            return [given]
        if not isinstance(given, list | tuple) or not given:
            raise InvalidParameterError(f"define_patterns() must return a ScopePattern or lists of them, not {given!r}")
        return list(given)

    nested = [[listed(batch) for batch in listed(sequence)] for sequence in listed(patterns)]
    if not all(isinstance(item, ScopePattern) for sequence in nested for batch in sequence for item in batch):
        raise InvalidParameterError("define_patterns() may nest three lists deep: alternatives, batches, patterns")
    return nested
