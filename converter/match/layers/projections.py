"""The projections around an attention, and what lies between them and it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from converter.graph import Node, Value
from converter.match.layers.heads import Heads, in_heads
from converter.match.layers.layout import COLUMN, ROW, Layout, Placed, Rearrangement, regrouped
from converter.match.layers.linear import Linear
from converter.match.walks import require_private
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph


class ProjectsHeads(BindingFeature):
    """An `hlir.attention` between linear layers, with any norms, rotations and cache on the way.

    It binds what `hlir.multi_head_attention` takes.
    """

    anchors = "attention"

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        node = bound.anchor
        if node.definition is None:
            return
        attrs = dict(node.attrs)
        given = dict(zip(attrs.pop("operands"), node.operands, strict=True))
        heads, key_heads, value_heads = counts = [given[name].known_shape[1] for name in ("query", "key", "value")]
        if not (
            isinstance(heads, int) and isinstance(key_heads, int) and heads >= key_heads and key_heads == value_heads
        ):
            raise Declined("known numbers of heads, the same for keys and values", counts)
        try:
            yield _layer(bound, given, graph).updated(heads=heads, key_heads=key_heads, **attrs)
        except Declined as declined:
            # Every attention is a near miss of this layer.
            raise Declined(declined.expected, declined.found) from None


def _layer(bound: Bound, given: dict[str, Value], graph: ScopeGraph) -> Bound:
    query, key, value = (Heads.before(given[name], graph) for name in ("query", "key", "value"))
    if query.past or value.settings or (key.past is None) != (value.past is None):
        raise Declined("a cache of both keys and values, and values that are neither normalised nor rotated", "others")
    named: dict[str, Any] = {"bias": given.get("bias"), "mask": given.get("mask"), **query.settings}
    ways = {"query": query}
    if all(not (way.past or way.settings or graph.producer(way.here.value)) for way in (key, value)):
        # The keys and values of a cross-attention are computed once, and then fed to each later step.
        named |= {"past_key": given["key"], "past_value": given["value"]}
    elif query.settings != key.settings:
        raise Declined("queries and keys that are normalised and rotated alike", f"{query.settings}, {key.settings}")
    else:
        ways |= {"key": key, "value": value}
        named |= {"past_key": key.past, "past_value": value.past}
        named |= {} if key.tables == query.tables else dict(zip(("key_cos", "key_sin"), key.tables, strict=True))
        named |= dict(zip(("key_norm_scale", "key_norm_bias"), key.affine, strict=True))
    names = ("cos", "sin", "query_norm_scale", "query_norm_bias")
    named |= dict(zip(names, (*query.tables, *query.affine), strict=True))
    projections = {name: way.projection() for name, way in ways.items()}
    output, y, laid_out = _output(bound.anchor, graph)
    for name, layer in {**projections, "output": output}.items():
        named |= layer.named(name)
    named |= _inputs(ways.values(), projections.values(), graph)

    nodes = {bound.anchor, *(graph.between([bound.anchor.output], [output.product.x]) or ()), *output.nodes(graph)}
    nodes = nodes.union(*(way.nodes for way in ways.values()), *(each.nodes(graph) for each in projections.values()))
    kept = [
        (port, placed)
        for port, way in ((1, key), (2, value))
        for placed in (way.cached if len(ways) > 1 else ())
        if graph.is_output(placed.value) or not nodes.issuperset(graph.readers(placed.value))
    ]
    results = [(0, laid_out), *((port, in_heads(placed.layout).into(placed.layout)) for port, placed in kept)]
    outputs = [y, *(placed.value for _, placed in kept)]
    require_private(nodes, [output.end.value, *outputs], graph)
    return bound.at(*outputs).updated(**named, returns_cache=bool(kept)).followed_by(partial(_as_given, results))


def _as_given(results: Sequence[tuple[int, Rearrangement]], made: Value | list[Value]) -> list[Value]:
    return [how.applied(made if isinstance(made, Value) else made[port]) for port, how in results]


def _output(attention: Node, graph: ScopeGraph) -> tuple[Linear, Value, Rearrangement]:
    """The last projection, the block's result, and the way to that from [batch, sequence, width]."""
    layout = Layout.of(attention.output.known_shape, (ROW, COLUMN, ROW, COLUMN))
    output = Linear.after(Placed(attention.output, layout), graph)
    results = list(output.end.later(graph))
    own = Layout((layout.axes[0], layout.axes[2], output.end.layout.renumbered().runs(COLUMN)))
    result = next((placed for placed in reversed(results) if placed.layout == own), results[0])
    return output, result.value, own.into(result.layout)._replace(shape=result.value.known_shape)


def _inputs(ways: Iterable[Heads], projections: Iterable[Linear], graph: ScopeGraph) -> dict[str, Value]:
    """What each reads, as [batch, sequence, width]. One that reads the same as the one before gets no operand."""
    roots, directs = [], []
    for way, layer in zip(ways, projections, strict=True):
        batch, _, tokens, _ = layer.end.layout.axes
        wanted = Layout((batch, tokens, layer.start.layout.runs(COLUMN)))
        # The attention may know these sizes by other symbols, and those count.
        shape = (*in_heads(way.here.layout).shape[::2], wanted.shape[2])
        chain = list(layer.start.earlier(graph))
        roots.append((chain[-1].value, chain[-1].layout.into(wanted)._replace(shape=shape)))
        directs.append(next((placed.value for placed in reversed(chain) if placed.layout == wanted), None))
    inputs = {}
    for port, (name, (root, how)) in enumerate(zip(("x", "key_input", "value_input"), roots, strict=False)):
        if not port or roots[port - 1] != (root, how):
            direct, *others = {direct for other, direct in zip(roots, directs, strict=True) if other == (root, how)}
            inputs[name] = regrouped(direct, how.shape) if direct and not others else how.applied(root)
    return inputs
