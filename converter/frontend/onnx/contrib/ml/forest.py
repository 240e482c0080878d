"""Decision trees as tables, which every row walks in all trees at once."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from converter.errors import InvalidProgramError
from converter.graph import Value, constant, control_flow, op

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF")
"""In the order in which TreeEnsemble numbers them."""
MEMBER, LEAF = MODES.index("BRANCH_MEMBER"), MODES.index("LEAF")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")

_TESTS: list[Callable[[Value, Value], Value]] = [
    *(operator.le, operator.lt, operator.ge, operator.gt),
    *(lambda a, b: op.Equal(a, b), lambda a, b: ~op.Equal(a, b)),
]
_COMBINERS: dict[str, tuple[np.ufunc, str, float]] = {
    **dict.fromkeys(("SUM", "AVERAGE"), (np.add, "Add", 0)),
    "MIN": (np.minimum, "Min", np.inf),
    "MAX": (np.maximum, "Max", -np.inf),
}
_MOST_TABLE_ELEMENTS = 1 << 28
_DEEPEST = 10_000


@dataclass
class Forest:
    """Nodes are numbered across all trees. The first five arrays have an entry for each."""

    modes: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    """[nodes, 2]: where to go if the test is false, and if it is true."""
    takes_missing: np.ndarray
    """Whether the test is true of NaN."""
    roots: np.ndarray
    vote_nodes: np.ndarray
    vote_targets: np.ndarray
    vote_weights: np.ndarray
    targets: int
    members: Sequence[np.ndarray] = ()
    """The set of each node that tests membership, in their order."""

    def __post_init__(self) -> None:
        count = len(self.modes)
        per_node = self.features, self.thresholds, self.children, self.takes_missing
        votes = self.vote_nodes, self.vote_targets, self.vote_weights
        if any(len(each) != count for each in per_node) or len(set(map(len, votes))) > 1 or not len(self.roots):
            raise InvalidProgramError("its lists of nodes or of weights differ in length, or are empty")
        if not 0 < self.targets * count <= _MOST_TABLE_ELEMENTS or len(self.members) != np.sum(self.modes == MEMBER):
            raise InvalidProgramError(f"its {count:,} nodes cannot have {self.targets:,} targets, or these sets")
        self._is_leaf = self.modes == LEAF
        # A row that has arrived stays where it is.
        self.children = np.where(self._is_leaf[:, None], np.arange(count)[:, None], self.children)
        self.features = np.where(self._is_leaf, 0, self.features)
        ranges = {"node": (np.concatenate([self.children.ravel(), self.roots, self.vote_nodes]), count)}
        ranges |= {"target": (self.vote_targets, self.targets), "mode": (self.modes, len(MODES))}
        for name, (indices, limit) in (ranges | {"feature": (self.features, np.inf)}).items():
            if np.any((indices < 0) | (indices >= limit)):
                raise InvalidProgramError(f"it refers to a {name} that does not exist")
        self._depth, self._tree_of = 0, np.full(count, -1)
        level, trees = self.roots, np.arange(len(self.roots))
        while True:
            self._tree_of[level] = trees
            if self._is_leaf[level].all():
                break
            inner = ~self._is_leaf[level]
            level, first = np.unique(self.children[level[inner]], return_index=True)
            trees, self._depth = trees[inner][first // 2], self._depth + 1
            if self._depth > min(count, _DEEPEST):
                raise InvalidProgramError(f"a tree has a cycle, or more than {_DEEPEST:,} levels")

    def leaves(self, x: Value) -> Value:
        """[trees, rows]: where each row of `x` ends."""
        rows, width = x.known_shape
        if isinstance(width, int) and self.features.max() >= width:
            raise InvalidProgramError(f"it reads feature {self.features.max()} of {x.type_text}")
        columns = op.Transpose(x, perm=(1, 0))
        features, children = (constant(table.ravel(), np.int32) for table in (self.features, self.children))
        thresholds, modes = constant(self.thresholds, x.dtype), constant(self.modes, np.int32)

        def descend(level: Value, going: Value, at: Value) -> list[Value]:
            value, used = op.GatherElements(columns, op.Gather(features, at), axis=0), np.unique(self.modes).tolist()
            tests = {mode: _TESTS[mode](value, op.Gather(thresholds, at)) for mode in used if mode < MEMBER}
            if MEMBER in used:
                tests[MEMBER] = self._is_member(value, at)
            if len(tests) > 1:
                tests = {mode: test & op.Equal(op.Gather(modes, at), mode) for mode, test in tests.items()}
            is_true = reduce(operator.or_, tests.values())
            if self.takes_missing.any():
                is_true |= op.IsNaN(value) & op.Gather(self.takes_missing, at)
            return [going, op.Gather(children, at * 2 + op.Cast(is_true, to=np.int32))]

        start = op.Expand(self.roots.astype(np.int32)[:, None], [len(self.roots), rows])
        return control_flow.loop(constant(self._depth), None, [start], descend)[0] if self._depth else start

    def scores(self, leaves: Value, dtype: Any, aggregate: str = "SUM") -> Value:
        """[rows, targets]. The trees are taken one by one, since a tie between classes depends on how sums round."""
        if aggregate not in _COMBINERS:
            raise InvalidProgramError(f"its aggregate_function {aggregate!r} is none of {', '.join(AGGREGATES)}")
        combine, op_type, neutral = _COMBINERS[aggregate]
        table = np.full((len(self.modes), self.targets), neutral, dtype)
        combine.at(table, (self.vote_nodes, self.vote_targets), self.vote_weights.astype(dtype))
        weights, start = constant(table), op.Expand(constant(neutral, dtype), [leaves.known_shape[1], self.targets])
        (total,) = control_flow.scan([start], [leaves], lambda y, at: [getattr(op, op_type)(y, op.Gather(weights, at))])
        if aggregate == "AVERAGE":
            return total / len(self.roots)
        return op.Where(op.Equal(total, neutral), 0, total) if neutral else total

    def has_vote(self, leaves: Value) -> Value:
        """bool[rows, targets], or a constant [targets] where every row has votes for the same."""
        table = np.zeros((len(self.modes), self.targets), bool)
        table[self.vote_nodes, self.vote_targets] = True
        reached = self._is_leaf & (self._tree_of >= 0)
        in_every_leaf = np.ones((len(self.roots), self.targets), bool)
        np.logical_and.at(in_every_leaf, self._tree_of[reached], table[reached])
        if np.array_equal(always := in_every_leaf.any(0), table[reached].any(0)):
            return constant(always)
        return op.ReduceMax(op.Gather(table.astype(np.uint8), leaves), [0], keepdims=0) > 0

    def _is_member(self, value: Value, at: Value) -> Value:
        sets = np.full((len(self.members) + 1, max(1, *map(len, self.members))), np.nan, value.dtype)
        for row, members in zip(sets[1:], self.members, strict=True):
            row[: len(members)] = members
        own = op.Gather(sets, op.Gather(np.cumsum(self.modes == MEMBER) * (self.modes == MEMBER), at))
        return op.ReduceMax(op.Cast(op.Equal(own, op.Unsqueeze(value, [2])), to=np.uint8), [2], keepdims=0) > 0
