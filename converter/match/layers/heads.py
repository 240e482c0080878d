"""Reads the way from a projection to the query, key or value of an attention."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from converter import dims
from converter.graph import Node, Value
from converter.match.axes import alike, padded
from converter.match.drafting import reshaped
from converter.match.layers.layout import COLUMN, ROW, Layout, Placed, Rearrangement
from converter.match.layers.linear import Linear
from converter.match.layers.products import is_parameter
from converter.match.walks import made_by
from converter.scope import Declined, ScopeGraph

BATCH, HEAD, TOKEN, LANE = AXES = ("batch", "head", "token", "lane")


def in_heads(layout: Layout) -> Layout:
    """The same things as [batch, heads, sequence, width]."""
    return Layout(tuple(layout.runs(label) for label in AXES))


@dataclass
class Heads:
    """Walks back from an operand of the attention. Each step is optional, and they stand in the op's order."""

    graph: ScopeGraph
    here: Placed
    cached: list[Placed] = field(default_factory=list)
    """The values between the last step and the attention, any of which a model may return as its cache."""
    nodes: set[Node] = field(default_factory=set)
    past: Value | None = None
    tables: tuple[Value | None, Value | None] = (None, None)
    affine: tuple[Value | None, Value | None] = (None, None)
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def before(cls, operand: Value, graph: ScopeGraph) -> Heads:
        heads = cls(graph, Placed(operand, Layout.of(operand.known_shape, AXES)))
        heads.cached = list(heads.here.earlier(graph))
        heads._past_moves()
        for step in (heads._past_cache, heads._past_rotation, heads._past_norm):
            step()
        return heads

    def projection(self) -> Linear:
        """The layer at the far end, with its layout as [batch, heads, sequence, width]."""
        value, layout = self.here
        linear = Linear.into(value, self.graph).rearranged(layout.into(in_heads(layout)))
        if not all(linear.end.layout.labels(axis) <= {label} for axis, label in enumerate((ROW, COLUMN) * 2)):
            raise Declined("heads that are made of a projection's columns", "ones that are made of its rows")
        return linear

    def _past_moves(self) -> None:
        *passed, self.here = self.here.earlier(self.graph)
        self.nodes.update(filter(None, (self.graph.producer(placed.value) for placed in passed)))

    def _past(self, node: Node, value: Value, layout: Layout) -> None:
        self.nodes.add(node)
        self.here = Placed(value, layout)
        self._past_moves()

    def _past_cache(self) -> None:
        node, layout = made_by(self.here.value, ("Concat",), self.graph), self.here.layout
        if not node or len(node.operands) != 2 or layout.labels(node.attrs["axis"]) != {TOKEN}:
            return
        past, new = (Placed(value, _resized(layout, value)) for value in node.operands)
        self.past = past.as_laid_out(in_heads(past.layout))
        self._past(node, *new)

    def _past_rotation(self) -> None:
        node, layout = self.graph.producer(self.here.value), self.here.layout
        if not node or node.op_type != "rotary_embedding" or node.definition is None:
            return
        x, cos, sin = node.operands
        if not alike(x.shape, node.output.shape) or layout.axes[-1] != layout.runs(LANE):
            raise Declined("a rotation within each head", f"one of {x.type_text}")
        self.tables = _table(cos, layout), _table(sin, layout)
        self.settings |= {"rotary_width": node.attrs["width"], "interleaved": node.attrs["interleaved"]}
        self._past(node, x, _resized(layout, x))

    def _past_norm(self) -> None:
        value, layout = self.here
        steps: dict[str, tuple[Node, Value]] = {}
        for op_type, name in (("Add", "bias"), ("Mul", "scale")):
            if node := made_by(value, (op_type,), self.graph):
                weight, value = node.operands[:: 1 if is_parameter(node.operands[0], self.graph) else -1]
                steps[name] = node, weight
        norm = self.graph.producer(value)
        if not norm or norm.op_type not in ("layer_norm", "rms_norm") or norm.definition is None:
            return
        given = dict(zip(norm.attrs["operands"], norm.operands, strict=True))
        if steps and (len(given) > 1 or "scale" not in steps):
            raise Declined("a norm with one scale and one bias", "further steps after it")
        given |= {name: weight for name, (_, weight) in steps.items()}
        over = Layout(tuple(layout.axes[axis] for axis in norm.attrs["axes"])).runs()
        lanes, whole = layout.runs(LANE), (*layout.runs(HEAD), *layout.runs(LANE))
        if over not in (lanes, whole):
            raise Declined("a norm of each head, or of all heads of a token", f"one over {list(norm.attrs['axes'])}")
        scale, bias = (each and _along_heads(each, layout, over != lanes) for each in map(given.get, ("scale", "bias")))
        self.affine = scale, bias
        self.settings |= {"norm": norm.op_type, "norm_epsilon": norm.attrs["epsilon"]}
        self.settings["norm_across_heads"] = over != lanes
        self.nodes.update(node for node, _ in steps.values())
        self._past(norm, given["x"], layout)


def _resized(layout: Layout, value: Value) -> Layout:
    """For a part of the sequence, or for a tensor that has other symbols for the same sizes."""
    axes = list(layout.axes)
    for axis, (size, own) in enumerate(zip(value.known_shape, layout.shape, strict=True)):
        if size != own:
            if len(axes[axis]) != 1 or axes[axis] != layout.runs(label := axes[axis][0].label):
                raise Declined("a batch and a sequence with an axis each", value.type_text)
            (axes[axis],) = Layout.of((size,), [label]).axes
    return Layout(tuple(axes))


def _varying(operand: Value, layout: Layout) -> Layout:
    """That of an operand which broadcasts against a tensor of this layout."""
    sizes = padded(operand.known_shape, len(layout.axes))
    if len(sizes) > len(layout.axes):
        raise Declined("an operand that broadcasts against the heads", operand.type_text)
    return Layout(tuple(() if size == 1 else axis for size, axis in zip(sizes, layout.axes, strict=True)))


def _table(table: Value, layout: Layout) -> Value:
    """A table of a rotation, turned as the rotated tensor is on its way to the attention."""
    if layout == in_heads(layout):
        return table
    labels = [layout.labels(axis) for axis in range(len(layout.axes))]
    sizes = padded(table.known_shape, len(labels))
    if len(sizes) > len(labels) or any(len(own) > 1 and size != 1 for own, size in zip(labels, sizes, strict=True)):
        raise Declined("tables that vary along whole axes of the heads", table.type_text)
    places = [[axis for axis, size in enumerate(sizes) if size != 1 and labels[axis] == {label}] for label in AXES]
    order = [axis for axes in places for axis in axes]
    shape = tuple(dims.product(sizes[axis] for axis in axes) for axes in places)
    kept = sorted(order)
    return Rearrangement(tuple(sizes[axis] for axis in kept), tuple(map(kept.index, order)), shape).applied(table)


def _along_heads(weight: Value, layout: Layout, is_flat: bool) -> Value:
    """A norm's scale or bias as [width], as [heads, width], or if `is_flat` as [heads * width]."""
    own = _varying(weight, layout)
    heads, lanes = own.runs(HEAD), own.runs(LANE)
    if own.runs() != (*heads, *lanes):
        raise Declined("a scale and a bias that are the same for each token", weight.type_text)
    shape = Layout(((*heads, *lanes),) if is_flat or not heads else (heads, lanes)).shape
    return reshaped(weight, shape)
