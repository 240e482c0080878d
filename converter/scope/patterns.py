"""Patterns of features, and the search for the scopes that match them."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from converter.errors import InvalidParameterError
from converter.scope.features import Match, RecoveredFeature, ScopeBaseFeature
from converter.scope.tree import Scope, ScopeTree


class ScopePattern:
    """Features that must all match. The outermost scope that has them takes the sub-type; the root never does.

    With a `RecoveredFeature`, a scope that lies inside another match is taken too.
    """

    def __init__(self, sub_type: str, *features: ScopeBaseFeature) -> None:
        if not isinstance(sub_type, str) or not sub_type:
            raise InvalidParameterError("the first argument of ScopePattern is its sub-type, a name of your choice")
        if not features or not all(isinstance(feature, ScopeBaseFeature) for feature in features):
            raise InvalidParameterError(f"pattern {sub_type!r} needs one or more features, as separate arguments")
        self.sub_type = sub_type
        self.features = features

    def misses(self, scope: Scope) -> list[Match]:
        """Why each feature that the scope lacks does not match."""
        return [
            outcome if isinstance(outcome, Match) else Match(False, type(feature).__name__, "no match")
            for feature in self.features
            if not (outcome := feature.match(scope))
        ]


Batch: TypeAlias = ScopePattern | Sequence[ScopePattern]
Patterns: TypeAlias = ScopePattern | Sequence[ScopePattern | Sequence[Batch]]
"""Alternatives, each a sequence of batches of patterns. A lone pattern may stand at any level."""

OnMiss: TypeAlias = Callable[[Scope, ScopePattern, list[Match]], None]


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


def match_patterns(tree: ScopeTree, patterns: Patterns, on_miss: OnMiss | None = None) -> list[Scope]:
    """The matches of the last batch of each alternative that gets that far. Assigns sub-types on the way."""
    matches: dict[Scope, str] = {}
    assigned: dict[Scope, str] = {}
    for batches in alternatives(patterns):
        # What one alternative assigned must not be counted by the next.
        tree._clear_sub_types()
        own: dict[Scope, str] = {}
        for batch in batches:
            found: dict[Scope, str] = {}
            for pattern in batch:
                for scope in _search(tree, pattern, on_miss):
                    found.setdefault(scope, pattern.sub_type)
            for scope, sub_type in found.items():
                tree._assign(scope, sub_type)
            own |= found
            if not found:
                break
        else:
            matches, assigned = found | matches, own | assigned
    tree._clear_sub_types()
    for scope, sub_type in (assigned | matches).items():
        tree._assign(scope, sub_type)
    positions = tree.root.graph._positions
    return sorted(
        matches, key=lambda scope: (max(map(positions.__getitem__, scope._members())), scope.op_counts.total())
    )


def _search(tree: ScopeTree, pattern: ScopePattern, on_miss: OnMiss | None) -> list[Scope]:
    rules = [feature for feature in pattern.features if isinstance(feature, RecoveredFeature)]
    pending = [s for s in dict.fromkeys(tree._marked) if rules[0].match(s)] if rules else tree.root.sub_scopes
    pending.reverse()
    found = []
    while pending:
        scope = pending.pop()
        if all(feature.match(scope) for feature in pattern.features):
            found.append(scope)
            continue
        if on_miss:
            on_miss(scope, pattern, pattern.misses(scope))
        if not rules:
            pending.extend(reversed(scope.sub_scopes))
    return found
