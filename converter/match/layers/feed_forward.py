"""Linear layers around an activation, with or without a gate."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from converter.graph import Node, Value
from converter.match.layers.activations import ACTIVATIONS, Activation
from converter.match.layers.layout import COLUMN, ROW, Layout, Placed
from converter.match.layers.linear import Linear
from converter.match.walks import only_reader, require_private
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph


class Network(NamedTuple):
    """down(activation(up(x))), or down(activation(gate(x)) * up(x))."""

    firsts: dict[str, Linear]
    """The layers that read the input, by name."""
    activation: Activation
    down: Linear
    share: Value | None = None
    """What an expert's hidden rows are multiplied by before `down`, if anything."""

    @classmethod
    def plain(cls, activation: Activation, graph: ScopeGraph, *, is_expert: bool = False) -> Network:
        up = Linear.into(activation.x, graph, stacks=is_expert)
        hidden = Placed(activation.output, up.end.layout.renumbered())
        return cls({"up": up}, activation, *_down(hidden, graph, is_expert))

    @classmethod
    def gated(cls, activation: Activation, factor: Value, graph: ScopeGraph, *, is_expert: bool = False) -> Network:
        """`factor` is what the layer `up` gives, and the only reader of the activation multiplies by it."""
        gate, up = (Linear.into(value, graph, stacks=is_expert) for value in (activation.x, factor))
        if (layout := gate.end.layout.renumbered()) != up.end.layout.renumbered():
            raise Declined("a gate with the rows and columns of what it multiplies", factor.type_text, quiet=True)
        hidden = Placed(graph.readers(activation.output)[0].output, layout)
        return cls({"gate": gate, "up": up}, activation, *_down(hidden, graph, is_expert))

    def operands(self) -> dict[str, Value | None]:
        layers = {**self.firsts, "down": self.down}
        return {key: value for name, layer in layers.items() for key, value in layer.named(name).items()}

    def nodes(self, graph: ScopeGraph) -> set[Node]:
        """From the first products to the last bias."""
        ends = [layer.end.value for layer in self.firsts.values()]
        inner = graph.between([*ends, self.share], [self.down.product.x]) or ()
        return set(inner).union(*(layer.nodes(graph) for layer in (*self.firsts.values(), self.down)))


def _down(hidden: Placed, graph: ScopeGraph, is_expert: bool) -> tuple[Linear, Value | None]:
    share = None
    if is_expert and (node := only_reader(hidden.value, ("Mul",), graph)):
        share = node.operands[node.operands[0] is hidden.value]
        if share.is_constant or not share.shape or share.shape[-1] != 1:
            raise Declined("one routing weight for each row", share.type_text)
        hidden = hidden._replace(value=node.output)
    return Linear.after(hidden, graph, stacks=is_expert), share


def multiplied_by(value: Value, graph: ScopeGraph) -> Value | None:
    """The other operand, if its only reader is a product with a tensor of its own shape."""
    node = only_reader(value, ("Mul",), graph)
    other = node and node.operands[node.operands[0] is value]
    return other if other and other is not value and other.shape == value.shape else None


class FeedForward(BindingFeature):
    """Two linear layers around an activation. If `gated`, a third one multiplies the activation.

    It binds what `hlir.mlp` or `hlir.gated_mlp` takes.
    """

    anchors = ACTIVATIONS

    def __init__(self, *, gated: bool = False) -> None:
        self.gated = gated

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        activation = Activation.at(bound.anchor, graph)
        if not self.gated:
            network = Network.plain(activation, graph)
        elif factor := multiplied_by(activation.output, graph):
            network = Network.gated(activation, factor, graph)
        else:
            raise Declined("an activation that only multiplies another tensor", "another use of it", quiet=True)
        (x, given), axis, (y, wanted) = _ends(network, graph)
        require_private(network.nodes(graph), [network.down.end.value], graph)
        settings: dict[str, Any] = {"activation": activation.name, "alpha": activation.alpha, "channel_axis": axis}
        laid_out = _with_columns(given, axis, wanted).into(wanted)
        yield bound.at(y).updated(x=x, **network.operands(), **settings).followed_by(laid_out.applied)


def _ends(network: Network, graph: ScopeGraph) -> tuple[Placed, int, Placed]:
    """The input, its axis of channels, and the result. They lie as far out as they can without moves left over."""
    first, *others = (list(layer.start.earlier(graph)) for layer in network.firsts.values())
    is_convolution = network.down.product.node.op_type == "Conv"
    inputs = []
    for placed in reversed(first):
        axis = 1 if is_convolution else len(placed.layout.axes) - 1
        if all(placed in chain for chain in others) and _has_channels_at(placed.layout, axis):
            inputs.append((placed, axis))
    if not inputs:
        raise Declined("products of one input, along its last axis or its channels", "others", quiet=True)
    results = list(network.down.end.later(graph))
    for placed, axis in inputs:
        for result in reversed(results):
            if _with_columns(placed.layout, axis, result.layout) == result.layout:
                return placed, axis, result
    return *inputs[-1], results[0]


def _has_channels_at(layout: Layout, axis: int) -> bool:
    if not 0 <= axis < len(layout.axes) or layout.axes[axis] != layout.runs(COLUMN) or len(layout.axes[axis]) > 1:
        return False
    return ROW not in layout.labels(axis)


def _with_columns(layout: Layout, axis: int, like: Layout) -> Layout:
    """That of the op's result: the input's, with as many columns as `like` has."""
    return Layout((*layout.axes[:axis], like.renumbered().runs(COLUMN), *layout.axes[axis + 1 :]))
