"""One step of a GRU."""

from collections.abc import Iterator
from functools import partial

from converter import fused
from converter.graph import Node, Value
from converter.scope import Declined, ScopeGraph, register_scope_fusion_pass
from fusion_patterns._gates import Columns, Gate, bias, gated, kernel, other_operands, read_gate, width_of
from fusion_patterns._rewrite import FromAnchors, Plan, Rewrite, RewritePass
from fusion_patterns._walk import made_by, shape_of


def find(candidate: Node, graph: ScopeGraph) -> Iterator[Rewrite]:
    for update, hidden, result in _blends(candidate.output, graph):
        yield _rewrite(update, Columns(candidate.operands[0]), hidden, result, graph)


def _blends(candidate: Value, graph: ScopeGraph) -> Iterator[tuple[Columns, Value, Value]]:
    """The update gate, old state and result of `z * h + (1 - z) * new`, or of `z * (h - new) + new`."""
    for factor, share in other_operands(candidate, "Mul", graph):
        if (complement := made_by(factor, ("Sub",), graph)) and complement.operands[0].scalar == 1:
            for kept, result in other_operands(share, "Add", graph):
                yield from ((update, hidden, result) for update, hidden in gated(kept, graph))
    for step, result in other_operands(candidate, "Add", graph):
        for update, difference in gated(step, graph):
            if (node := made_by(difference, ("Sub",), graph)) and node.operands[1] is candidate:
                yield update, node.operands[0], result


def _rewrite(update_sum: Columns, candidate_sum: Columns, hidden: Value, result: Value, graph: ScopeGraph) -> Rewrite:
    units = width_of(result)
    update, candidate = read_gate(update_sum, units, graph), read_gate(candidate_sum, units, graph)
    reset_after = bool(candidate.others)
    terms = candidate.others or candidate.products
    found = [(term, *way) for term in terms for way in gated(term, graph) if reset_after or way[1] is hidden]
    if len(found) != 1:
        raise Declined("a candidate with one term that a reset gate scales", f"{len(found)} such terms")
    ((term, reset_sum, scaled),) = found
    reset = read_gate(reset_sum, units, graph)
    if reset_after:
        candidate.others.remove(term)
        remembered = read_gate(Columns(scaled), units, graph)
    else:
        remembered = Gate({hidden: candidate.products.pop(term)})

    x = next(iter(candidate.products), hidden)
    wanted = [(update, {x, hidden}), (reset, {x, hidden}), (candidate, {x}), (remembered, {hidden})]
    if x is hidden or any(gate.others or gate.products.keys() != sources for gate, sources in wanted):
        raise Declined("gates of one input and one state", f"an update gate of {[v.name for v in update.products]}")
    given = [update, reset, candidate]
    # Keras adds a bias to each product. Kept apart, they remain the model's own vectors.
    recurrent = [_second_bias(update, remembered), _second_bias(reset, remembered), remembered]
    operands = (
        *map(Plan.of, (x, hidden)),
        kernel([gate.products[x] for gate in given]),
        kernel([gate.products[hidden] for gate in (update, reset, remembered)]),
        *(bias(gates, units, x.dtype) for gates in (given, recurrent)),
    )
    cell = partial(fused.gru_cell, reset_after=reset_after)
    return Rewrite({result: Plan.call(cell, *operands, shape=shape_of(result))})


def _second_bias(gate: Gate, remembered: Gate) -> Gate:
    """Takes from a gate the bias that comes from the same vector as the candidate's recurrent one."""
    vectors = {block.weight for block in remembered.biases}
    taken = [block for block in gate.biases if block.weight in vectors]
    gate.biases = [block for block in gate.biases if block not in taken]
    return Gate(biases=taken)


@register_scope_fusion_pass(general=False)
class GruCell(RewritePass):
    """h' = sigmoid(z) * h + (1 - sigmoid(z)) * tanh(x @ W + sigmoid(r) * (h @ R))  ->  hlir.gru_cell(x, h, ...)"""

    recovery = FromAnchors("gru_cell", ("Tanh",), find)
