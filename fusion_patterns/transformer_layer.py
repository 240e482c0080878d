"""One layer of a transformer as a group, so that a back end or a pipeline can take a model layer by layer."""

from collections.abc import Iterable, Iterator

from converter.graph import Node, Value
from converter.scope import (
    Declined,
    FusionScopesResult,
    RecoveredFeature,
    ScopeBasePass,
    ScopeFeature,
    ScopeGraph,
    ScopePattern,
    ScopeRecovery,
    ScopesResult,
    register_scope_fusion_pass,
)

ATTENTION = "multi_head_attention"
FEED_FORWARD = ("mlp", "gated_mlp", "moe")
NORMS = ("layer_norm", "rms_norm")
MOST_NODES = 256


class ResidualStream(ScopeRecovery):
    """From where an attention's branch leaves the residual stream to where a feed-forward's branch has joined it."""

    def grow(self, anchor: Node, graph: ScopeGraph) -> list[Node]:
        layer: list[Node] = []
        waiting = set(graph.readers(_fork(anchor, graph)))
        while waiting and len(layer) < MOST_NODES:
            layer.append(node := graph.ordered(waiting)[0])
            waiting.remove(node)
            if not waiting and node.op_type == "Add" and any(own.op_type in FEED_FORWARD for own in layer):
                # A norm after the last sum is the layer's own if the other sums have one too, and else the model's.
                *others, last = (_norm_after(own, graph) for own in layer if own.op_type == "Add")
                return [*layer, last] if last and any(others) else layer
            waiting.update(reader for value in node.outputs for reader in graph.readers(value))
        raise Declined("a feed-forward layer whose result is added to the residual stream", "none")


def _norm_after(node: Node, graph: ScopeGraph) -> Node | None:
    readers = graph.readers(node.output)
    return readers[0] if len(readers) == 1 and readers[0].op_type in NORMS else None


def _fork(attention: Node, graph: ScopeGraph) -> Value:
    """The nearest value before the attention that is also added to something."""
    pending: list[tuple[Value, list[Node]]] = [(attention.operands[0], [])]
    for value, path in pending:
        forms = [value, *(node.output for node in graph.readers(value) if node.op_type == "Reshape")]
        if any(node.op_type == "Add" and node not in path for form in forms for node in graph.readers(form)):
            return value
        if len(pending) < MOST_NODES and (node := graph.producer(value)) and node.op_type not in FEED_FORWARD:
            pending += [(operand, [*path, node]) for operand in node.operands if not operand.is_constant]
    raise Declined("a residual connection around the attention", "none")


@register_scope_fusion_pass(general=False)
class TransformerLayer(ScopeBasePass):
    """One or two attentions and a feed-forward layer, with their norms and sums  ->  hlir.transformer_layer(...)"""

    needs = "layers"
    recovery = (
        ScopeRecovery("attention", ATTENTION),
        ScopeRecovery("feed_forward", FEED_FORWARD),
        ResidualStream("transformer_layer", ATTENTION),
    )

    def define_patterns(self) -> list[list[list[ScopePattern]]]:
        parts = [ScopePattern(name, RecoveredFeature(name)) for name in ("attention", "feed_forward")]
        counts = ScopeFeature("attention", range(1, 3)), ScopeFeature("feed_forward", range(1, MOST_NODES))
        return [[parts, [ScopePattern("transformer_layer", RecoveredFeature("transformer_layer"), *counts)]]]

    def last_match_scopes_and_ops(self, graph: ScopeGraph) -> Iterator[ScopesResult]:
        """A decoder's cross-attention and feed-forward layer look like a layer too, inside the real one."""
        inner = {part for scope in self.matches for part in scope.all_sub_scopes}
        return (ScopesResult([scope]) for scope in self.matches if scope not in inner)

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        return FusionScopesResult("transformer_layer", outputs=_stream_first(group.outputs, group.find()[-1]))


def _stream_first(outputs: Iterable[Value], last: Node) -> list[Value]:
    return sorted(outputs, key=lambda value: value.producer is not last)
