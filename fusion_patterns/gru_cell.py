"""One step of a GRU."""

from collections.abc import Iterator
from dataclasses import replace

from converter import fused
from converter.match import Gate, joined_biases, joined_weights, made_by, partners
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
class GruCell(ScopeBasePass):
    """h' = sigmoid(z) * h + (1 - sigmoid(z)) * tanh(x @ W + sigmoid(r) * (h @ R))  ->  hlir.gru_cell(x, h, ...)"""

    def define_patterns(self) -> ScopePattern:
        return ScopePattern("gru_cell", Blend(), ResetCandidate())

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult(fused.gru_cell)


class Blend(BindingFeature):
    """`z * h + (1 - z) * new` or `z * (h - new) + new`, from the tanh of `new`. It binds `update` and `hidden`."""

    anchors = "Tanh"

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        new = bound.anchor.output
        for factor, share in partners(new, "Mul", graph):
            if (complement := made_by(factor, ("Sub",), graph)) and complement.operands[0].scalar == 1:
                for kept, result in partners(share, "Add", graph):
                    for update, hidden in Gate.scaled(kept, graph):
                        yield bound.at(result).updated(update=update, hidden=hidden)
        for step, result in partners(new, "Add", graph):
            for update, difference in Gate.scaled(step, graph):
                if (node := made_by(difference, ("Sub",), graph)) and node.operands[1] is new:
                    yield bound.at(result).updated(update=update, hidden=node.operands[0])


class ResetCandidate(BindingFeature):
    """A reset gate scales the state before its product in the candidate, or that product."""

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        hidden, result = bound["hidden"], bound.output
        update, candidate = bound["update"].read(result, graph), Gate(bound.anchor.operands[0]).read(result, graph)
        reset_after = bool(candidate.others)
        terms = candidate.others or candidate.products
        found = [(term, *way) for term in terms for way in Gate.scaled(term, graph) if reset_after or way[1] is hidden]
        if len(found) != 1:
            raise Declined("a candidate with one term that a reset gate scales", f"{len(found)} such terms")
        ((term, reset, scaled),) = found
        reset = reset.read(result, graph)
        if reset_after:
            candidate.others.remove(term)
            remembered = Gate(scaled).read(result, graph)
        else:
            remembered = Gate(scaled, products={hidden: candidate.products.pop(term)})

        x = next(iter(candidate.products), hidden)
        wanted = [(update, {x, hidden}), (reset, {x, hidden}), (candidate, {x}), (remembered, {hidden})]
        if x is hidden or any(gate.others or gate.products.keys() != read for gate, read in wanted):
            raise Declined("gates of one input and one state", f"an update gate of {[v.name for v in update.products]}")
        # Keras adds a bias to each product. Kept apart, they remain the model's own vectors.
        recurrent = [_take_second_bias(update, remembered), _take_second_bias(reset, remembered), remembered]
        yield bound.updated(
            x=x,
            kernel=joined_weights([gate.products[x] for gate in (update, reset, candidate)]),
            recurrent_kernel=joined_weights([gate.products[hidden] for gate in recurrent]),
            bias=joined_biases([update, reset, candidate]),
            recurrent_bias=joined_biases(recurrent),
            reset_after=reset_after,
        )


def _take_second_bias(gate: Gate, remembered: Gate) -> Gate:
    """Splits off the bias of a gate that comes from the same vector as the candidate's recurrent one."""
    vectors = {part.weight for part in remembered.biases}
    taken = [part for part in gate.biases if part.weight in vectors]
    gate.biases = [part for part in gate.biases if part not in taken]
    return replace(gate, biases=taken, numbers=[])
