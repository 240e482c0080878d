"""Cuts a function into stages, wherever a shape depends on the values of a tensor.

Each op belongs to the earliest stage in which its shapes can be known, and runs once. Only ops that are cheaper to
repeat than to store (constants, broadcasts, arithmetic on sizes) are copied into each stage that reads them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from jaxlib.mlir import ir

from converter.runtime import mlir
from converter.runtime.stages.dataflow import Dataflow, Node, Slot, Subflow, walk
from converter.runtime.stages.outlining import outline
from converter.runtime.stages.specialising import guard_divisions
from converter.runtime.stages.steps import Branch, Loop, Routine, Schedule, Stage

_CONTROL_FLOW = {"stablehlo.if", "stablehlo.case", "stablehlo.while"}
_CHEAP = {
    "stablehlo.constant",
    "stablehlo.iota",
    "stablehlo.dynamic_iota",
    "stablehlo.broadcast_in_dim",
    "stablehlo.dynamic_broadcast_in_dim",
}

IN_EACH_RUN = "scopefuse.in_each_run"
"""The attribute of an op on weights that is not done at load, but copied into each stage that reads it."""
AT_LOAD = "scopefuse.at_load"
"""The attribute of an op on weights that is done at load even though it makes them larger."""

Reads = dict[Slot, None]


def make_schedule(module: ir.Module, weights: Collection[int], *, prepare_weights: bool) -> Schedule:
    """The schedule of a `@main` without calls. `weights` are the positions of the arguments that never change."""
    mlir.run_passes(module, "cse")
    guard_divisions(function := mlir.main_function(module))
    flow = Dataflow(function)
    fixed = tuple(slot for position, slot in enumerate(flow.body.arguments) if position in weights)
    inputs = [slot for position, slot in enumerate(flow.body.arguments) if position not in weights]
    cutter = _Cutter(flow)
    if prepare_weights:
        cutter.hoist(fixed)
    main, reads = cutter.routine(Subflow(inputs, flow.body.nodes, flow.body.results))
    prepared = [slot for slot in reads if slot in flow.producers]
    # One stage each, so that a weight can be freed once it is prepared, and equal layers share their code.
    steps = tuple(cutter.stage([slot], cutter.hoisted, canonical=True) for slot in prepared)
    return Schedule(Routine(fixed, steps, tuple(reads)), main)


class _Cutter:
    def __init__(self, flow: Dataflow) -> None:
        self.flow = flow
        self.numbers = flow.needed_as_numbers(flow.body.nodes)
        self.hoisted: set[Node] = set()

    def hoist(self, weights: Iterable[Slot]) -> None:
        """Marks the ops that read only weights and constants, and whose results are no larger than those."""
        stored = {slot: self.flow.footprints[slot].elements or 0 for slot in weights}
        for node in walk(self.flow.body.nodes):
            has_control_flow = node.regions and node.name != "stablehlo.reduce"
            if node.dynamic or has_control_flow or node.name == "stablehlo.custom_call":
                continue
            if all(slot in stored for slot in node.reads):
                given = sum(stored[slot] for slot in node.reads)
                made = sum(self.flow.footprints[slot].elements or 0 for slot in node.results)
                if self._repeated(node):
                    stored.update(dict.fromkeys(node.results, given))
                elif 0 < made <= given or AT_LOAD in node.operation.attributes:
                    stored.update(dict.fromkeys(node.results, made))
                    self.hoisted.add(node)

    def routine(self, region: Subflow) -> tuple[Routine, Reads]:
        """The steps of a region, and the values that they read from outside it."""
        nodes = [node for node in region.nodes if node not in self.hoisted]
        levels = self._levels(nodes)
        by_level = defaultdict(list)
        for node in nodes:
            by_level[levels[node]].append(node)
        # Backwards, so that each stage is told which of its values are read later.
        steps: list[Stage | Branch | Loop] = []
        wanted: Reads = dict.fromkeys(region.results)
        for level in sorted(by_level, reverse=True):
            for node in filter(_on_host, reversed(by_level[level])):
                steps.append(self._control_flow(node, wanted))
            compiled = [node for node in by_level[level] if not _on_host(node)]
            results = [slot for node in compiled for slot in node.results if slot in wanted]
            effects = [node for node in compiled if not node.results]
            if results or effects:
                steps.append(stage := self.stage(results, set(compiled), effects))
                _account(wanted, stage.results, stage.operands + stage.numbers)
        _account(wanted, region.arguments, ())
        return Routine(tuple(region.arguments), tuple(reversed(steps)), tuple(region.results)), wanted

    def stage(
        self, results: Sequence[Slot], own: Collection[Node], effects: Sequence[Node] = (), *, canonical: bool = False
    ) -> Stage:
        """The stage that computes `results` with the nodes of `own`. It takes whatever else they read.

        If `canonical`, the order of its ops follows from their structure alone, and not from the program around them.
        """
        nodes = dict.fromkeys(effects)
        taken: Reads = {}
        pending = [*results, *(slot for node in effects for slot in node.reads)]
        while pending:
            producer = self.flow.producers.get(slot := pending.pop())
            if producer is None or not (producer in own or self._repeated(producer)):
                taken[slot] = None
            elif producer not in nodes:
                nodes[producer] = None
                pending += producer.reads
        needed = self.flow.needed_as_numbers(nodes)
        slots, ordered = [*taken] if canonical else sorted(taken), sorted(nodes, key=lambda node: node.position)
        if canonical:
            depths: dict[Node | None, int] = {}
            for node in ordered:
                depths[node] = 1 + max((depths.get(self.flow.producers.get(slot), 0) for slot in node.reads), default=0)
            ordered = sorted(nodes, key=depths.__getitem__)
        operands, numbers = [slot for slot in slots if slot not in needed], [slot for slot in slots if slot in needed]
        return outline(self.flow, ordered, operands, numbers, results)

    def _repeated(self, node: Node) -> bool:
        is_cheap = node.name in _CHEAP or self._computes_size(node) or node in self.flow.slice_limits
        return is_cheap or IN_EACH_RUN in node.operation.attributes

    def _computes_size(self, node: Node) -> bool:
        return node.size_arithmetic and node.results[0] in self.numbers

    def _levels(self, nodes: Sequence[Node]) -> dict[Node, int]:
        """The stage of each node. Control flow on the host runs after the stage of its level."""
        levels: dict[Node, int] = {}

        def level(slot: Slot, as_number: bool) -> int:
            if (producer := self.flow.producers.get(slot)) not in levels or producer is None:
                return 0
            return levels[producer] + (_on_host(producer) or (as_number and producer.reads_data))

        for node in nodes:
            numbers = node.operands if self._computes_size(node) else node.sizes
            levels[node] = max((level(slot, slot in numbers) for slot in node.reads), default=0)
        return levels

    def _control_flow(self, node: Node, wanted: Reads) -> Branch | Loop:
        routines, reads = zip(*map(self.routine, node.regions), strict=True)
        _account(wanted, node.results, [*node.operands, *(slot for each in reads for slot in each)])
        if node.name != "stablehlo.while":
            return Branch(node.operands[0], routines, tuple(node.results))
        whole = None if self._sizes_vary(node) else self.stage(node.results, {node})
        if whole is not None:
            _account(wanted, (), whole.operands + whole.numbers)
        return Loop(whole, tuple(node.operands), routines[0], routines[1], tuple(node.results))

    def _sizes_vary(self, loop: Node) -> bool:
        """Whether a size inside the loop depends on data that the loop carries or computes."""
        inner = list(walk([loop]))
        data = {slot for node in inner for region in node.regions for slot in region.arguments}
        data.update(slot for node in inner if node.reads_data for slot in node.results)
        return not data.isdisjoint(self.flow.needed_as_numbers([loop]))


def _on_host(node: Node) -> bool:
    return node.dynamic and node.name in _CONTROL_FLOW


def _account(wanted: Reads, made: Iterable[Slot], read: Iterable[Slot]) -> None:
    for slot in made:
        wanted.pop(slot, None)
    wanted.update(dict.fromkeys(read))
