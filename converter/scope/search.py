"""Adds the regions that a pass recovered to the tree, and searches the tree for the pass's patterns."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from converter.graph import Node
from converter.scope.features import RecoveredFeature
from converter.scope.patterns import PatternRecovery, Patterns, ScopePattern, alternatives
from converter.scope.recovery import ScopeRecovery
from converter.scope.tree import Scope, ScopeTree

OnMiss: TypeAlias = Callable[[Scope, ScopePattern], None]


class Grown(NamedTuple):
    """What a rule found around an anchor."""

    rule: ScopeRecovery
    anchor: Node
    nodes: list[Node]
    details: Any


def recovery_rules(own: ScopeRecovery | Sequence[ScopeRecovery], patterns: Patterns) -> list[ScopeRecovery]:
    """The rules of a pass: its own, then those of its patterns with binding features."""
    listed = (pattern for batches in alternatives(patterns) for batch in batches for pattern in batch)
    binding = dict.fromkeys(pattern.recovery for pattern in listed if pattern.recovery)
    return [*([own] if isinstance(own, ScopeRecovery) else own), *binding]


def add_recovered(tree: ScopeTree, regions: Iterable[Grown]) -> None:
    """Where several anchors lead to the same nodes, the first one counts."""
    for rule, anchor, nodes, details in sorted(regions, key=lambda region: -len(region.nodes)):
        scope = tree._recover(rule.name, nodes)
        if isinstance(rule, PatternRecovery):
            scope._readings_by.setdefault(rule.pattern, details)
            details = None
        if scope.anchor is None:
            scope.anchor, scope.details = anchor, details


def match_patterns(tree: ScopeTree, patterns: Patterns, on_miss: OnMiss | None = None) -> list[Scope]:
    """The matches of the last batch of each alternative that gets that far. Assigns sub-types on the way."""
    matches: dict[Scope, ScopePattern] = {}
    assigned: dict[Scope, ScopePattern] = {}
    for batches in alternatives(patterns):
        own: dict[Scope, ScopePattern] = {}
        for batch in batches:
            # Of several patterns that match one scope, the first gives the sub-type.
            found = {scope: pattern for pattern in reversed(batch) for scope in _search(tree, pattern, on_miss)}
            _assign(tree, found)
            own |= found
            if not found:
                break
        else:
            matches, assigned = found | matches, own | assigned
        # What one alternative assigned must not be counted by the next.
        for scope in own:
            scope.sub_type = ""
    _assign(tree, assigned | matches)
    positions = tree.root.graph._positions
    return sorted(matches, key=lambda scope: (max(map(positions.__getitem__, scope.members)), scope.op_counts.total()))


def _assign(tree: ScopeTree, found: dict[Scope, ScopePattern]) -> None:
    tree._marked += found
    for scope, pattern in found.items():
        scope.sub_type, scope.readings = pattern.sub_type, scope._readings_by.get(pattern, ())


def _search(tree: ScopeTree, pattern: ScopePattern, on_miss: OnMiss | None) -> list[Scope]:
    rule = next((feature for feature in pattern.features if isinstance(feature, RecoveredFeature)), None)
    if pattern.recovery:
        pending = [scope for scope in dict.fromkeys(tree._marked) if pattern in scope._readings_by]
    else:
        pending = list(filter(rule.match, dict.fromkeys(tree._marked))) if rule else tree.root.sub_scopes
    pending.reverse()
    found = []
    while pending:
        scope = pending.pop()
        if all(feature.match(scope) for feature in pattern.features):
            found.append(scope)
            continue
        if on_miss:
            on_miss(scope, pattern)
        if not rule and not pattern.recovery:
            pending.extend(reversed(scope.sub_scopes))
    return found
