"""Gives the results of each fork one rank, by trying every course on the nodes that follow.

A course on which a later node is ill-shaped is dropped, since the source fails there too. The nodes up to where the
others agree in rank again are copied into a branch for each. Where they never do, one rank is kept, and required.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Self

from converter.frontend.settling.forks import Course, courses_of, is_fork, only_reshapes
from converter.frontend.settling.lists import ListSettler
from converter.graph import Graph, Node, Value, control_flow
from converter.graph.builder import GraphBuilder, active_builder
from converter.graph.inference import ShapeError
from converter.graph.requirements import require

Ranks = Sequence[int | None]

_MOST_BRANCHED_NODES = 256
_MOST_BRANCHINGS = 64


@dataclass
class _Trial:
    course: Course
    settler: "RankSettler"
    builder: GraphBuilder

    def ranks(self, values: Sequence[Value]) -> Ranks:
        return [self.settler.values.get(value, value).rank for value in values]


class RankSettler(ListSettler):
    def __init__(self, *, fixed_ranks: bool) -> None:
        super().__init__(fixed_ranks=fixed_ranks)
        self._is_trial = False
        self._branchings = iter(range(_MOST_BRANCHINGS, 0, -1))

    def run_graph(self, graph: Graph, *, keep_scopes: bool = True) -> list[Value]:
        if self._is_trial:
            return super().run_graph(graph, keep_scopes=keep_scopes)
        return self.settle(graph.nodes, graph.outputs, [None] * len(graph.outputs))

    def settle(self, nodes: Sequence[Node], outputs: Sequence[Value], wanted: Ranks) -> list[Value]:
        """Copies the nodes, and returns the outputs. `wanted` decides among courses that end in other ranks."""
        builder, nodes, done = active_builder.get(), [node for node in nodes if not node.is_sizes], 0
        while done < len(nodes):
            node, done = nodes[done], done + 1
            self.run([node])
            made = self.values[node.output].producer
            if is_fork(node) and made is not None and made.op_type == node.op_type and is_fork(made):
                with builder.at(node.scope, node.source):
                    done += self._settle_fork(node, made, nodes[done:], outputs, wanted)
        return [self.value(value) for value in outputs]

    def _settle_fork(self, old: Node, fork: Node, rest: Sequence[Node], outputs: Sequence[Value], wanted: Ranks) -> int:
        """Returns how many of the nodes that follow it has copied too."""
        courses = courses_of(fork)
        if not courses or any(value.container for value in fork.outputs):
            return 0
        valid, count, live = self._try(old, courses, rest, outputs)
        kept = valid
        if len(valid) > 1:
            if not self.fixed_ranks:
                return 0
            if count == len(rest):
                best = max(valid, key=lambda trial: _fit(trial.ranks(outputs), wanted))
                kept = [best, *(t for t in valid if t is not best and _agree([best, t], live))]
            if count > _MOST_BRANCHED_NODES or (len(kept) > 1 and not next(self._branchings, 0)):
                kept = kept[:1]

        where = " or where ".join(trial.course.described for trial in kept)
        if len(kept) < len(valid):
            reason = (
                f"the rank after {old.op_type} {old.name!r} depends on the inputs, and HLIR has one, so it runs only "
                f"where {where}. For other inputs, pin their shapes with --input-shape, or use --emit onnx."
            )
        elif len(kept) < len(courses) and not only_reshapes(fork):
            reason = f"the nodes after If {old.name!r} can run only where {where}."
        else:
            # Where the source would fail on a size of 1, it is no harm to go on.
            reason = ""
        if len(kept) == 1:
            self.bind(old.outputs, _taken(kept[0].course, reason))
            return 0

        def follow(course: Course, reason: str = "") -> list[Value]:
            inner = self._detached()
            inner.bind(old.outputs, _taken(course, reason))
            return inner.settle(rest[:count], live, kept[0].ranks(live))

        def chain(first: _Trial, *others: _Trial) -> list[Value]:
            if not others:
                return follow(first.course, reason)
            return control_flow.if_(first.course.condition(), partial(follow, first.course), partial(chain, *others))

        self.bind(live, chain(*kept))
        return count

    def _try(
        self, old: Node, courses: Sequence[Course], rest: Sequence[Node], outputs: Sequence[Value]
    ) -> tuple[list[_Trial], int, list[Value]]:
        """Follows all courses in step, until one is left or they agree in rank.

        Returns those that are left, how many nodes that took, and the values made so far that are still to be read.
        """
        last_read = {value: index for index, node in enumerate(rest) for value in _carriers(node.operands)}
        last_read |= dict.fromkeys(_carriers(outputs), len(rest))
        trials = [_Trial(course, self._detached(), GraphBuilder(active_builder.get())) for course in courses]
        for trial in trials:
            trial.settler._is_trial, trial.builder.taken_names = True, {}
            with trial.builder:
                trial.settler.bind(old.outputs, trial.course.results())
        live, count = [value for value in old.outputs if value in last_read], 0
        while count < len(rest) and len(trials) > 1 and not _agree(trials, live):
            for trial in list(trials):
                try:
                    with trial.builder:
                        trial.settler.run([rest[count]])
                except ShapeError:
                    trials.remove(trial)
                    if not trials:
                        raise
            live = [value for value in (*live, *rest[count].outputs) if last_read.get(value, -1) > count]
            count += 1
        return trials, count, live

    def _detached(self) -> Self:
        """A settler that knows what this one does, and whose further work this one does not see."""
        other = copy(self)
        other.values, other.sizes = dict(self.values), dict(self.sizes)
        return other


def _taken(course: Course, reason: str) -> Sequence[Value]:
    return require(course.condition(), course.results(), reason) if reason else course.results()


def _carriers(values: Sequence[Value]) -> Iterator[Value]:
    """Sizes are made anew where they are needed, from the tensors that they were read off."""
    for value in values:
        yield from value.producer.operands if value.producer and value.producer.is_sizes else [value]


def _agree(trials: Sequence[_Trial], values: Sequence[Value]) -> bool:
    first, *others = (trial.ranks(values) for trial in trials)
    return None not in first and all(ranks == first for ranks in others)


def _fit(ranks: Ranks, wanted: Ranks) -> int:
    return sum(
        1 if rank == other else -1 for rank, other in zip(ranks, wanted, strict=True) if None not in (rank, other)
    )
