"""A tensor whose channels are scaled by a small network of their means."""

from collections.abc import Iterator

from converter.graph import Node, Value
from converter.match.axes import padded, reduced_axes
from converter.match.layers.activations import Activation
from converter.match.layers.layout import COLUMN, MOST_MOVES, MOVES, ROW, Layout, Placed
from converter.match.layers.linear import Linear
from converter.match.walks import RESHAPES, made_by, only_reader, require_private
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph


class ExcitesChannels(BindingFeature):
    """The mean of each channel, two linear layers, and a gate on the channels. It binds `hlir.squeeze_excite`'s."""

    anchors = ("GlobalAveragePool", "ReduceMean", "AveragePool")

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        pooled, (x, channel_axis) = bound.anchor.output, _pooled(bound.anchor, graph)
        batch, channels = x.known_shape[0], x.known_shape[channel_axis]
        means = Layout.of((batch, channels), (ROW, COLUMN)).reshaped(pooled.known_shape)
        reduce, activation, hidden = _activated_layer(Placed(pooled, means), graph)
        expand, gate, gates = _activated_layer(hidden, graph)
        factor = gates.value
        for _ in range(MOST_MOVES):
            factor = node.output if (node := only_reader(factor, MOVES | {"Expand"}, graph)) else factor
        if (scaling := only_reader(factor, ("Mul",), graph)) is None:
            raise Declined("a gate that only multiplies the pooled tensor", "another use of it", quiet=True)

        # The pool and the product may read two layouts of one tensor, as around TensorFlow's convolutions.
        scaled = scaling.operands[scaling.operands[0] is factor]
        order = list(range(len(scaled.known_shape)))
        if (flat := made_by(x, RESHAPES, graph)) and flat.operands[0] is scaled:
            x, channel_axis = scaled, 1 if channel_axis == 1 else len(order) - 1
        elif scaled is not x and (move := made_by(x, ("Transpose",), graph)) and move.operands[0] is scaled:
            x, channel_axis = scaled, move.attrs["perm"][channel_axis]
        elif scaled is not x and (move := made_by(scaled, ("Transpose",), graph)) and move.operands[0] is x:
            scaled, order = x, list(move.attrs["perm"])
        if scaled is not x or channel_axis not in (1, len(order) - 1):
            raise Declined("a gate on the tensor that was pooled", f"one on {scaled.name!r}")
        if padded(factor.known_shape, len(order))[order.index(channel_axis)] != channels:
            raise Declined("a gate for each channel", factor.type_text)
        inner = graph.between([pooled, *_parameters(reduce, expand, graph)], [factor]) or ()
        require_private({bound.anchor, *inner, scaling}, [scaling.output, *_parameters(reduce, expand, graph)], graph)
        block = bound.at(scaling.output).updated(x=x, **reduce.named("reduce"), **expand.named("expand"))
        block = block.updated(activation=activation.name, alpha=activation.alpha, channel_axis=channel_axis)
        layout = Layout.of(x.known_shape, [str(axis) for axis in range(len(order))])
        back = layout.into(layout.transposed(order))
        yield block.updated(gate=gate.name, gate_alpha=gate.alpha).followed_by(back.applied)


def _parameters(reduce: Linear, expand: Linear, graph: ScopeGraph) -> list[Value]:
    nodes = reduce.nodes(graph) | expand.nodes(graph)
    read = (value for node in nodes for value in node.operands if value.producer not in nodes)
    return [value for value in read if value not in (reduce.product.x, expand.product.x)]


def _activated_layer(start: Placed, graph: ScopeGraph) -> tuple[Linear, Activation, Placed]:
    layer = Linear.after(start, graph)
    *_, last = layer.end.later(graph)
    activation = Activation.of(last.value, graph)
    return layer, activation, Placed(activation.output, last.layout)


def _pooled(node: Node, graph: ScopeGraph) -> tuple[Value, int]:
    """The tensor whose mean is taken, perhaps one axis after the other, and its axis of channels."""
    x, axes = node.operands[0], _averaged(node)
    if (first := made_by(x, ("ReduceMean",), graph)) and only_reader(x, (node.op_type,), graph):
        x, earlier = first.operands[0], _averaged(first)
        left = [axis for axis in range(len(x.known_shape)) if first.attrs["keepdims"] or axis not in earlier]
        axes = {*earlier, *(left[axis] for axis in axes)}
    kept = [axis for axis in range(len(x.known_shape)) if axis not in axes]
    if not axes or len(kept) != 2 or kept[0] != 0:
        raise Declined("a mean over all axes but the batch and the channels", f"one over {sorted(axes)}", quiet=True)
    return x, kept[1]


def _averaged(node: Node) -> set[int]:
    if node.op_type != "AveragePool":
        return set(reduced_axes(node) or ())
    shape = node.operands[0].known_shape
    is_whole = tuple(node.attrs["kernel_shape"]) == shape[2:] and set(node.output.known_shape[2:]) == {1}
    return set(range(2, len(shape))) if is_whole and not any(node.attrs.get("pads", ())) else set()
