"""Recovers the loops and branches of TensorFlow 1, which are spelled as Enter, Switch, Merge and Exit nodes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from converter.frontend.limits import require_depth
from converter.frontend.tensorflow.source import Body, Port, SourceNode, post_order


class Branch(NamedTuple):
    predicate: Port
    taken: bool


Place: TypeAlias = tuple[Branch | str, ...]
"""The branches and the loops (by frame name) that a node lies in, outermost first."""


@dataclass
class LoopFrame:
    """A loop. Each variable is a Merge of its first value and of a NextIteration."""

    merges: list[SourceNode] = field(default_factory=list)
    conditions: list[SourceNode] = field(default_factory=list)


class Structure:
    def __init__(self, body: Body) -> None:
        self.body = body
        self.frames: dict[Place, LoopFrame] = defaultdict(LoopFrame)
        self._places: dict[str, Place] = {}
        self._conditionals: dict[object, list[SourceNode]] = defaultdict(list)
        if any(node.op in ("Switch", "Enter") for node in body.nodes.values()):
            for name in post_order(body.nodes, self._forward_edges, set()):
                self._settle(body[name])

    def place(self, name: str) -> Place:
        return self._places.get(name, ())

    def place_of(self, port: Port) -> Place:
        """Where a tensor exists. Only the outputs of a Switch lie deeper than their node."""
        node = self.body.nodes.get(port.node)
        if node is None or node.op != "Switch" or self.body[node.input(1).node].op == "LoopCond":
            return self.place(port.node)
        return *self.place(port.node), Branch(self.body.origin(node.input(1)), bool(port.slot))

    def is_loop_variable(self, merge: SourceNode) -> bool:
        return any(self.body[port.node].op == "NextIteration" for port in merge.inputs)

    def ends(self, merge: SourceNode) -> tuple[Port, Port]:
        """The first value of a loop variable, and its value after an iteration."""
        first, later = sorted((merge.input(0), merge.input(1)), key=lambda p: self.body[p.node].op == "NextIteration")
        return self.body[first.node].input(0), self.body[later.node].input(0)

    def branches(self, merge: SourceNode) -> dict[Branch | str | None, Port]:
        """The inputs of a Merge, by the branch that each comes out of."""
        depth = len(self.place(merge.name))
        return {next(iter(self.place_of(port)[depth:]), None): port for port in merge.inputs}

    def siblings(self, merge: SourceNode) -> list[SourceNode]:
        """The Merge nodes of one `tf.cond`, this one included."""
        return self._conditionals.get(self._conditional_key(merge), [merge])

    def needs(self, node: SourceNode) -> list[Port]:
        """What must be traced before a node. A loop or a branch is traced whole, at its first result."""
        if node.op == "Exit":
            frame = self.frames[self.place(node.input(0).node)]
            ends = (port for merge in frame.merges for port in self.ends(merge))
            return [*ends, *(port for condition in frame.conditions for port in condition.inputs)]
        if node.op != "Merge":
            return node.inputs
        if self.is_loop_variable(node):
            return [self.ends(node)[0]]
        return [port for merge in self.siblings(node) for port in merge.inputs]

    def _forward_edges(self, name: str) -> Iterator[str]:
        node = self.body[name]
        # Tools that cut graphs leave control edges, and nodes that nothing needs, hanging.
        present = (other for other in (*(p.node for p in node.inputs), *node.controls) if other in self.body.nodes)
        return (other for other in present if self.body[other].op != "NextIteration")

    def _settle(self, node: SourceNode) -> None:
        places = [self.place_of(port) for port in node.inputs]
        place = max([*places, *map(self.place, node.controls)], key=len, default=())
        if node.op == "Enter":
            place = (*place, str(node.attr("frame_name")))
        elif node.op == "Exit":
            place = place[:-1]
        elif node.op == "LoopCond":
            self.frames[place].conditions.append(node)
        elif node.op == "Merge" and self.is_loop_variable(node):
            self.frames[place].merges.append(node)
        elif node.op == "Merge":
            shared = _common_start(places)
            place = shared[:-1] if len(places) == 1 and shared and isinstance(shared[-1], Branch) else shared
        require_depth(len(place))
        self._places[node.name] = place
        if node.op == "Merge" and not self.is_loop_variable(node):
            self._conditionals[self._conditional_key(node)].append(node)

    def _conditional_key(self, merge: SourceNode) -> object:
        """Many conditionals may share a predicate; `tf.cond` gives each a scope with a `pred_id` of its own."""
        scope, _, last = merge.name.rpartition("/")
        if f"{scope}/pred_id" not in self.body.nodes or not last.startswith("Merge"):
            return merge.name
        return scope, self.place(merge.name), frozenset(self.branches(merge))


def _common_start(places: list[Place]) -> Place:
    columns = zip(*places, strict=False)
    depth = next((i for i, column in enumerate(columns) if len(set(column)) > 1), min(map(len, places), default=0))
    return places[0][:depth] if places else ()
