"""Finds the scopes that must stay float32, in a few runs of the model.

One run shows every overflow. Rounding errors of different scopes are independent, so their squares add up: the search
halves the stretches of the model that hold most of that sum, and keeps those that remove the most for the least.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes

from converter.graph.ir import Node
from converter.scope.paths import scope_name, without_index
from converter.transform.precision.policy import Policy, is_product
from converter.transform.precision.rehearsal import Rehearsal

# Other inputs reach higher than the samples, and a real back end rounds at other places than the rehearsal.
_HEADROOM, _SLACK = 2, 0.9
_MOST_RUNS = 32
_TIGHTENING = 0.6


def scope_of(node: Node) -> str:
    """A node outside every scope stands for itself."""
    return scope_name(node.scope) if node.scope else node.name


class _Stretch(NamedTuple):
    scopes: Sequence[str]
    square: float
    """Of the outputs' error, when these alone are half."""


class Search:
    def __init__(self, policy: Policy, rehearsal: Rehearsal, kept: dict[str, str]) -> None:
        """`kept` has the reason for each scope that stays float32, and grows."""
        self._policy, self._rehearsal, self.kept = policy, rehearsal, kept
        self._members: dict[str, list[Node]] = defaultdict(list)
        for node in policy.nodes:
            self._members[scope_of(node)].append(node)

    def half_nodes(self, also_kept: Sequence[str] = ()) -> set[Node]:
        return self._policy.half_nodes({node for scope in (*self.kept, *also_kept) for node in self._members[scope]})

    def keep_overflowing(self) -> None:
        """In order, since the plain ops after a scope that is kept are no longer half, and so cannot overflow."""
        dtype, peaks, half = self._policy.dtype, self._rehearsal.peaks, self.half_nodes()
        for node in self._policy.nodes:
            if node in half and peaks[node] * _HEADROOM > float(ml_dtypes.finfo(dtype).max):
                self.kept[scope_of(node)] = f"it reaches {peaks[node]:.3g}, too much for {dtype.name}"
                half = self.half_nodes()

    def keep_lossy(self, bound: float) -> float:
        """Returns the error that is left."""
        self._half, goal = self.half_nodes(), bound * _SLACK
        error, chosen, allowed = self._rehearsal.error(self._half), list[_Stretch](), goal**2
        # The same part of each layer tends to be as sensitive, so those lie side by side.
        by_role: dict[str, dict[str, None]] = defaultdict(dict)
        for node in (node for node in self._policy.nodes if node in self._half):
            by_role["/".join(map(without_index, node.scope))][scope_of(node)] = None
        stretches = [_Stretch([scope for scopes in by_role.values() for scope in scopes], error**2)]
        while error > goal and len(chosen) < len(stretches):
            tried, chosen = chosen, self._refined_choice(stretches, allowed)
            if chosen != tried:
                error = self._rehearsal.error(self.half_nodes([scope for each in chosen for scope in each.scopes]))
            # The sum of squares is only an estimate. In the end every stretch is chosen.
            allowed = allowed * _TIGHTENING if allowed > goal**2 / 100 else -1
        for scopes_kept, square in chosen:
            others = f", with {len(scopes_kept) - 1} scopes beside it," if len(scopes_kept) > 1 else ""
            effect = f"moves the outputs by {math.sqrt(square):.1e}" if square < math.inf else "spoils the outputs"
            self.kept |= dict.fromkeys(scopes_kept, f"in {self._policy.dtype.name} it{others} {effect}")
        return error

    def _refined_choice(self, stretches: list[_Stretch], allowed: float) -> list[_Stretch]:
        while True:
            chosen = sorted(stretches, key=self._gain, reverse=True)
            left = 0.0
            while chosen and left + chosen[-1].square <= allowed:
                left += chosen.pop().square
            divisible = [each for each in chosen if len(each.scopes) > 1]
            if not divisible or self._rehearsal.runs >= _MOST_RUNS:
                return chosen
            stretches.remove(worst := max(divisible, key=lambda each: each.square))
            stretches += self._halves(worst)

    def _gain(self, stretch: _Stretch) -> float:
        products = sum(is_product(node) for scope in stretch.scopes for node in self._members[scope])
        return stretch.square / max(products, 0.5)

    def _halves(self, whole: _Stretch) -> list[_Stretch]:
        middle = len(whole.scopes) // 2
        first, rest = self._measured(whole.scopes[:middle]), whole.scopes[middle:]
        # A small difference of large estimates would be noise.
        is_clear = first.square < whole.square / 2 < math.inf
        return [first, _Stretch(rest, whole.square - first.square) if is_clear else self._measured(rest)]

    def _measured(self, scopes: Sequence[str]) -> _Stretch:
        nodes = self._half.intersection(node for scope in scopes for node in self._members[scope])
        return _Stretch(scopes, self._rehearsal.error(nodes) ** 2)
