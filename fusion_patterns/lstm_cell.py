"""One step of an LSTM."""

from collections.abc import Iterator

from converter import fused
from converter.graph import Value
from converter.match import Gate, joined_biases, joined_weights, only_reader, partners
from converter.scope import (
    BindingFeature,
    Bound,
    Declined,
    FusionScopesResult,
    ScopeBasePass,
    ScopeGraph,
    ScopePattern,
    ScopesResult,
    register_scope_fusion_pass,
)


@register_scope_fusion_pass(general=False)
class LstmCell(ScopeBasePass):
    """c' = sigmoid(f) * c + sigmoid(i) * tanh(g);  h' = sigmoid(o) * tanh(c')  ->  hlir.lstm_cell(x, h, c, ...)"""

    def define_patterns(self) -> ScopePattern:
        return ScopePattern("lstm_cell", GatedState(), GatesOfInputAndState())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.lstm_cell)


class GatedState(BindingFeature):
    """The elementwise part, from the candidate's tanh. It binds the four `gates`, the old `cell` and `cell_clip`."""

    anchors = "Tanh"

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        for into, written in _times_gate(bound.anchor.output, graph):
            for kept, total in partners(written, "Add", graph):
                state, clip = _clipped(total, graph)
                for squash in (node for node in graph.readers(state) if node.op_type == "Tanh"):
                    for out, hidden in _times_gate(squash.output, graph):
                        for forget, cell in Gate.scaled(kept, graph):
                            gates = [into, forget, Gate(bound.anchor.operands[0]), out]
                            yield bound.at(hidden, state).updated(gates=gates, cell=cell, cell_clip=clip)


class GatesOfInputAndState(BindingFeature):
    """Each gate is a product of the input, one of the hidden state, and biases."""

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        gates = [gate.read(bound.output, graph) for gate in bound["gates"]]
        if others := [value.name for gate in gates for value in gate.others]:
            raise Declined("gates without peepholes or other terms", others[0])
        read = list(gates[0].products)
        if len(read) != 2 or any(gate.products.keys() != set(read) for gate in gates):
            raise Declined("four gates of one input and one state", f"products of {[value.name for value in read]}")
        x, hidden = read if read[1].known_shape[1] == bound.output.known_shape[1] else read[::-1]
        given, recurrent = (joined_weights([gate.products[value] for gate in gates]) for value in (x, hidden))
        yield bound.updated(x=x, hidden=hidden, kernel=given, recurrent_kernel=recurrent, bias=joined_biases(gates))


def _times_gate(value: Value, graph: ScopeGraph) -> Iterator[tuple[Gate, Value]]:
    for factor, product in partners(value, "Mul", graph):
        if gate := Gate.under_sigmoid(factor, graph):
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
