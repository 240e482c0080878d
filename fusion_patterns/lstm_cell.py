"""One step of an LSTM."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter

from converter import fused
from converter.graph import Node, Value
from converter.scope import Declined, ScopeGraph, register_scope_fusion_pass
from fusion_patterns._gates import Columns, bias, gated, kernel, other_operands, read_gate, under_sigmoid, width_of
from fusion_patterns._rewrite import FromAnchors, Plan, Rewrite, RewritePass
from fusion_patterns._walk import is_one_of, only_reader, shape_of


def find(candidate: Node, graph: ScopeGraph) -> Iterator[Rewrite]:
    for into, written in _times_gate(candidate.output, graph):
        for kept, total in other_operands(written, "Add", graph):
            state, clip = _clipped(total, graph)
            for squash in (node for node in graph.readers(state) if is_one_of(node, ("Tanh",))):
                for out, hidden in _times_gate(squash.output, graph):
                    for forget, cell in gated(kept, graph):
                        sums = [into, forget, Columns(candidate.operands[0]), out]
                        yield _rewrite(sums, cell, [hidden, state], clip, graph)


def _times_gate(value: Value, graph: ScopeGraph) -> Iterator[tuple[Columns, Value]]:
    for factor, product in other_operands(value, "Mul", graph):
        if gate := under_sigmoid(factor, graph):
            yield gate, product


def _clipped(state: Value, graph: ScopeGraph) -> tuple[Value, float]:
    """The state after any clipping, and its limit."""
    limits = []
    while node := only_reader(state, ("Clip", "Min", "Max"), graph):
        limits += [operand.scalar for operand in node.operands if operand is not state]
        state = node.output
    if limits and (len(limits) != 2 or None in limits or sum(limits) or not limits[0]):
        raise Declined("a cell state that is clipped to a constant ±limit", f"the limits {limits}")
    return state, float(max(limits, default=0))


def _rewrite(sums: list[Columns], cell: Value, results: list[Value], clip: float, graph: ScopeGraph) -> Rewrite:
    units = width_of(results[0])
    gates = [read_gate(columns, units, graph) for columns in sums]
    if others := [value.name for gate in gates for value in gate.others]:
        raise Declined("gates without peepholes or other terms", others[0])
    sources = list(gates[0].products)
    if len(sources) != 2 or any(gate.products.keys() != set(sources) for gate in gates):
        raise Declined("four gates of one input and one state", f"products of {[source.name for source in sources]}")
    x, hidden = sources if width_of(sources[1]) == units else sources[::-1]
    kernels = (kernel([gate.products[source] for gate in gates]) for source in (x, hidden))
    operands = *map(Plan.of, (x, hidden, cell)), *kernels, bias(gates, units, x.dtype)
    both = Plan.call(partial(fused.lstm_cell, cell_clip=clip), *operands, shape=())
    return Rewrite({value: both.then(itemgetter(port), shape_of(value)) for port, value in enumerate(results)})  # type: ignore[arg-type]


@register_scope_fusion_pass(general=False)
class LstmCell(RewritePass):
    """c' = sigmoid(f) * c + sigmoid(i) * tanh(g);  h' = sigmoid(o) * tanh(c')  ->  hlir.lstm_cell(x, h, c, ...)"""

    recovery = FromAnchors("lstm_cell", ("Tanh",), find)
