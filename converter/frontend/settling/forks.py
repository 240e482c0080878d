"""Nodes whose results have one of several ranks: a Squeeze without axes, and an If whose branches differ."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations
from typing import NamedTuple

from converter import dims
from converter.dims import Dim, Size
from converter.graph import Graph, Node, Value, op
from converter.graph.replay import Replay
from converter.graph.shapes import is_fresh

_MOST_OPEN_SIZES = 4


class Course(NamedTuple):
    """One way that a fork can go. Its functions add nodes to the active builder."""

    condition: Callable[[], Value]
    results: Callable[[], Sequence[Value]]
    described: str
    """Completes "only where"."""


def is_fork(node: Node) -> bool:
    if node.domain or all(value.shape is not None or value.container for value in node.outputs):
        return False
    return node.op_type == "If" or (
        node.op_type == "Squeeze" and not (node.input(1) and node.operands[1].shape != (0,))
    )


def only_reshapes(fork: Node) -> bool:
    """Whether every course gives the same elements, as in TorchScript's `squeeze` on a dynamic axis."""

    def sources(graph: Graph) -> list[Value]:
        reshaped = {n.output: n.operands[0] for n in graph.nodes if n.output.made_by("Squeeze", "Unsqueeze")}
        return [reshaped.get(value, value) for value in graph.outputs]

    return fork.op_type == "Squeeze" or operator.eq(*map(sources, fork.subgraphs))


def courses_of(fork: Node) -> list[Course]:
    """The likeliest first. Empty where they cannot be told."""
    x = fork.operands[0]
    if fork.op_type == "If":
        first, second = (partial(Replay().call, fork.attrs[f"{side}_branch"], []) for side in ("then", "else"))
        return [
            Course(lambda: x, first, "its condition is true"),
            Course(lambda: ~x, second, "its condition is false"),
        ]
    undecided = list(dict.fromkeys(s for s in reversed(x.shape or ()) if isinstance(s, Dim) and dims.bounds(s)[0] <= 1))
    if len(undecided) > _MOST_OPEN_SIZES or not undecided:
        return []
    # A batch, which comes first, is the last size to be taken for 1.
    subsets = (ones for count in range(len(undecided) + 1) for ones in combinations(undecided, count))
    return [_squeezing(x, {size: size in ones for size in reversed(undecided)}) for ones in subsets]


def _squeezing(x: Value, is_one: dict[Dim, bool]) -> Course:
    def condition() -> Value:
        return reduce(operator.and_, (op.Equal(size, 1) if one else ~op.Equal(size, 1) for size, one in is_one.items()))

    def name(size: Size) -> str:
        return f"axis {x.known_shape.index(size)} of its input" if is_fresh(size) else str(dims.labelled(size))

    axes = [
        axis for axis, size in enumerate(x.known_shape) if size == 1 or (isinstance(size, Dim) and is_one.get(size))
    ]
    described = " and ".join(f"{name(size)} is {'1' if one else 'not 1'}" for size, one in is_one.items())
    return Course(condition, lambda: [op.Squeeze(x, axes) if axes else x], described)
