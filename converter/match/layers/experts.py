"""A mixture of experts: a router, equal networks, and nodes that only deal tokens out and add results up.

Exporters deal in many ways, so those nodes are not read one by one. They must be of kinds that cannot change a number
rarely or slightly, and the probe, which has to choose every expert, confirms what they do together.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from converter import dims
from converter.graph import Node, Value, is_float, op
from converter.match.drafting import reshaped
from converter.match.layers.activations import ACTIVATIONS, Activation
from converter.match.layers.feed_forward import Network, multiplied_by
from converter.match.layers.layout import CUTS, MOVES, likely
from converter.match.layers.products import is_parameter, picked_from
from converter.match.layers.router import Router
from converter.match.numbers import uniform
from converter.match.walks import RESHAPES, data_operands, is_one_of, made_by, require_private, upstream
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph, sources

_DEALING = (MOVES | CUTS) | frozenset(
    "Add And Cast Concat ConstantOfShape Einsum Equal Expand GatherElements GatherND Greater Identity MatMul Mul "
    "NonZero Not OneHot Or Range ReduceMax ReduceSum ScatterElements ScatterND Sum Tile Where".split()
)
_SUMS = ("Add", "Sum", "ReduceSum", "MatMul", "Einsum", "ScatterElements", "ScatterND")
_NODES_FOR_AN_EXPERT = 64
_LARGEST_ZEROS = 1 << 26


class MixesExperts(BindingFeature):
    """A router chooses experts by a TopK, and their results are added up. It binds what `hlir.moe` takes."""

    anchors = "TopK"

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        if not graph.readers(bound.anchor.outputs[1]):
            return
        router = Router(graph, bound.anchor)
        logits = router.layer()
        try:
            yield _mixture(bound, router, logits.product.x, graph)
        except Declined as declined:
            # A classifier's TopK has no experts after it, and is no near miss.
            raise Declined(declined.expected, declined.found, quiet=declined.found == "none") from None


def _mixture(bound: Bound, router: Router, tokens: Value, graph: ScopeGraph) -> Bound:
    width = tokens.known_shape[-1:]
    *_, x = (value for value in upstream(tokens, RESHAPES, graph, 4) if value.known_shape[-1:] == width)
    count = router.named["router_weight"].known_shape[1]
    limit = (count + 2) * _NODES_FOR_AN_EXPERT
    y = _total(bound.anchor, dims.product(x.known_shape[:-1]), count, graph, limit)
    nodes, ordinals = _nodes_of(x, y, count, graph, limit)
    starts = [node for node in nodes if node.op_type in ACTIVATIONS and node not in router.nodes]
    experts = [found for node in starts if (found := _expert(node, graph))]
    named = router.named | _stacked(experts, count)
    own = set[Node]().union(*(network.nodes(graph) | steps for network, _, steps in experts))
    require_private(own, [network.down.end.value for network, _, _ in experts], graph)

    operands = set(sources(*(value for value in named.values() if isinstance(value, Value))))
    for node in graph.between([x, *operands, *ordinals], [y], limit) or nodes:
        if node not in own and node not in router.nodes:
            _require_dealing(node, operands, graph)
    fed = upstream(experts[0][0].firsts["up"].product.x, MOVES, graph, 4)
    weighs_inputs = any(made_by(value, ("Mul",), graph) for value in fed if value is not x)
    block = bound.at(y).updated(x=x, weighs_inputs=weighs_inputs, **named).spanning(limit).assuming(ordinals)
    return block.followed_by(partial(reshaped, shape=y.known_shape))


def _total(choice: Node, tokens: dims.Size, count: int, graph: ScopeGraph, limit: int) -> Value:
    """The first tensor with a row for each token through which all that follows from the choice passes."""
    waiting = {node for value in choice.outputs for node in graph.readers(value)}
    for _ in range(limit if waiting else 0):
        node = graph.ordered(waiting)[0]
        waiting.remove(node)
        is_total = not waiting and is_one_of(node, _SUMS)
        rows = dims.product(node.output.known_shape[:-1]) if is_total else 0
        if is_total and likely(rows) == likely(tokens) and _holds_experts(node, choice, graph):
            return node.output
        waiting.update(reader for value in node.outputs for reader in graph.readers(value))
        if not waiting:
            break
    raise Declined(f"the sum of {count} experts' results", "none")


def _holds_experts(node: Node, choice: Node, graph: ScopeGraph) -> bool:
    """Whether it adds up more than routing weights: a product with a weight lies shortly before it."""
    found = [node]
    for each in found:
        if len(found) > _NODES_FOR_AN_EXPERT * 4:
            break
        if each.op_type in ("MatMul", "Gemm", "Einsum") and any(_is_weight(value, graph) for value in each.operands):
            return True
        if each is not choice and each.op_type in _DEALING | {"Div"}:
            found += [other for other in map(graph.producer, each.operands) if other and other not in found]
    return False


def _is_weight(value: Value, graph: ScopeGraph) -> bool:
    *_, source = upstream(value, MOVES, graph, 4)
    return is_parameter(source, graph) or picked_from(source, 3, graph) is not None


def _nodes_of(
    x: Value, y: Value, count: int, graph: ScopeGraph, limit: int
) -> tuple[list[Node], dict[Value, np.ndarray]]:
    """The nodes between the two, and the values among them that are known to be the experts' numbers."""
    pending, found = [y], set[Node]()
    while pending:
        value = pending.pop()
        if value is x or is_parameter(value, graph) or value.sizes is not None or value.producer in found:
            continue
        if (node := graph.producer(value)) is None or len(found) == limit:
            raise Declined("experts that read the router's input and nothing else", "a further tensor")
        found.add(node)
        pending += node.operands
    nodes = graph.ordered(found)
    splits = (node for node in nodes if node.op_type == "Split" and _lists_all_experts(node, count, graph))
    parts = [pair for split in splits for pair in enumerate(split.outputs) if graph.readers(pair[1])]
    return nodes, {value: np.full((1,) * len(value.known_shape), index, value.dtype) for index, value in parts}


def _lists_all_experts(split: Node, count: int, graph: ScopeGraph) -> bool:
    """A traced loop over the experts that got a token splits their list into `count` single ones.

    Then either each expert got one and the parts are 0, 1, 2 and so on, or the Split fails and the model has no result.
    """
    listed = made_by(list(upstream(split.operands[0], MOVES, graph, 4))[-1], ("NonZero",), graph)
    if not listed or len(split.outputs) != count or any(set(part.known_shape) - {1} for part in split.outputs):
        return False
    if (shape := listed.operands[0].shape) == (count,):
        return True
    # The list may have room for more than there are, as long as it is made of counts of the choices.
    steps = list(upstream(listed.operands[0], MOVES | {"Greater", "ReduceSum"}, graph, 8))
    hot, test = made_by(steps[-1], ("OneHot",), graph), made_by(steps[0], ("Greater",), graph)
    if not (hot and test and made_by(hot.operands[0], ("TopK",), graph)) or test.operands[1].scalar != 0:
        return False
    others = [size for size in hot.operands[0].known_shape if (size,) == shape]
    return hot.operands[2].elements == [0, 1] and shape == (hot.operands[1].scalar,) and not others


Expert = tuple[Network, dict[str, Any], set[Node]]
"""With its attributes, and the nodes that limit and shift its hidden values."""


def _expert(start: Node, graph: ScopeGraph) -> Expert | None:
    """None for a Clip that is no activation, and that one of the others has to account for."""
    if start.op_type == "Clip" and [value and value.scalar for value in start.inputs[1:2]] != [0]:
        return None
    activation = Activation.at(start, graph)
    settings: dict[str, Any] = {"activation": activation.name, "alpha": activation.alpha}
    if (factor := multiplied_by(activation.output, graph)) is None:
        return Network.plain(activation, graph, is_expert=True), settings, set()
    steps: set[Node] = set()
    if (add := made_by(factor, ("Add",), graph)) and add.operands[1].scalar is not None:
        factor, settings["up_offset"] = add.operands[0], add.operands[1].scalar
        steps.add(add)
    above, around = (made_by(value, ("Clip",), graph) for value in (activation.x, factor))
    if above and around:
        limits = [value and (value.scalar or value) for clip in (above, around) for value in map(clip.input, (1, 2))]
        if not isinstance(top := limits[1], float) or limits != [None, top, -top, top] or top <= 0:
            raise Declined("a gate that is limited from above, and its factor on both sides, by one number", limits)
        activation, factor, settings["limit"] = activation._replace(x=above.operands[0]), around.operands[0], top
        steps |= {above, around}
    return Network.gated(activation, factor, graph, is_expert=True), settings, steps


def _stacked(experts: list[Expert], count: int) -> dict[str, Any]:
    """The operands and attributes of all experts together."""
    if not experts:
        raise Declined("experts with an activation that the op can name", "none")
    networks, settings = [network for network, _, _ in experts], experts[0][1]
    operands = [network.operands() for network in networks]
    kinds = [({name: value and value.shape for name, value in own.items()}) for own in operands]
    if any(own != settings for _, own, _ in experts) or any(kind != kinds[0] for kind in kinds):
        raise Declined("experts of one size and activation", "different ones")
    layers = [layer for network in networks for layer in (*network.firsts.values(), network.down)]
    if all(layer.product.is_stacked and layer.product.weight.known_shape[0] == count for layer in layers):
        return settings | operands[0]
    if len(experts) != count or any(layer.product.is_stacked for layer in layers):
        raise Declined(f"{count} experts, as the router has scores", len(experts))
    present = (name for name, value in operands[0].items() if value)
    return settings | {name: op.Concat(*(op.Unsqueeze(own[name], [0]) for own in operands), axis=0) for name in present}


def _require_dealing(node: Node, operands: set[Value], graph: ScopeGraph) -> None:
    """Its floats may only be moved, added, or multiplied by other tensors, and its constants must be neutral."""
    if not is_one_of(node, _DEALING):
        raise Declined("nodes that only deal out tokens and add up results", f"a {node.op_type} as well")
    constants = [value for value in data_operands(node) if value.is_constant and value not in operands]
    for value in (node.output,) if node.op_type == "ConstantOfShape" else constants:
        is_table = node.op_type == "OneHot" and value.elements == [0, 1]
        if is_float(value.dtype) and not is_table and uniform(value, graph, _LARGEST_ZEROS) not in (0, 1, -np.inf):
            raise Declined("no constant but those of the router and the experts", f"{value.name!r} in a {node.op_type}")
    compares_floats = node.op_type in ("Equal", "Greater") and is_float(node.operands[0].dtype)
    if compares_floats and node.operands[1].scalar != 0:
        raise Declined("experts that are chosen by the TopK alone", f"a {node.op_type} of scores as well")
