"""Restates a decoder with one symbol for the length of its past, one for its new tokens and one for its batch.

The importer gives each axis of each input its own symbol. Tying them loses nothing silently: the runtime refuses inputs
whose axes differ under one symbol.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from converter import dims
from converter.dims import Call, Dim, Size, Symbol
from converter.errors import InvalidOptionError, UnsupportedOpError
from converter.graph import Graph, Model, Node, Value, control_flow, op
from converter.graph.builder import GraphBuilder, active_builder
from converter.graph.replay import Replay
from converter.transform.static_cache.lengths import PAST, Lengths
from converter.transform.static_cache.recognition import Decoder, Join, Switch, join_of

APPEND = ("cache", "Append")
"""The domain and type of the node that stands for a join. Its operands are those of `Join`."""


class Tying(Replay):
    def __init__(self, model: Model, decoder: Decoder, slots: int) -> None:
        super().__init__()
        self._model, self._decoder = model, decoder
        self._axes = {join.past: join.axis for join in decoder.joins.values()}
        self._stored: dict[Value, Value] = {}
        """The cache itself, for each value that the source returns in its place."""
        self.lengths, self.ties = _ties(model.graph, decoder, slots)
        """What each symbol of the source stands for."""

    def tied(self) -> Model:
        graph = self._model.graph
        with GraphBuilder() as builder:
            for value in graph.inputs:
                shape = value.shape and tuple(dims.substitute(size, self.ties) for size in value.shape)
                builder.input(value.name, value.dtype, shape).container = value.container
            outputs = [self._stored.get(value, value) for value in self.call(graph, builder.inputs)]
        for index, join in self._decoder.joins.items():
            if node := outputs[index].made_by("Expand"):
                raise UnsupportedOpError(f"Expand {node.name!r} enlarges {join.past.name!r} before it is returned")
        return replace(self._model, graph=builder.finish(outputs))

    def value(self, old: Value) -> Value:
        new = super().value(old)
        if new.sizes is None:
            return new
        return active_builder.get().sizes(np.frompyfunc(self.lengths.settled, 1, 1)(new.sizes), new.dtype)

    def copy(self, node: Node, inputs: list[Value | None]) -> Sequence[Value]:
        if (switch := self._decoder.switch) and node is switch.node:
            branches = {key: partial(self._branch, switch, graph) for key, graph in node.attrs.items()}
            return control_flow.if_(self.value(switch.condition), **branches)
        if (join := join_of(node.output)) and self._axes.get(join.past) == join.axis:
            return [self._joined(join, self.value(join.new))]
        results = super().copy(node, inputs)
        for value in results:
            if value.producer and value.shape:
                value.shape = tuple(map(self.lengths.settled, value.shape))
        return results

    def _joined(self, join: Join, new: Value) -> Value:
        past, step = self.value(join.past), self.lengths.step
        before, after = past.known_shape[: join.axis], past.known_shape[join.axis + 1 :]
        # A table of fewer positions than slots shows here first, and this names it as the cause.
        self.lengths.largest(new.known_shape[join.axis])
        if new.shape != (*before, step, *after):
            raise UnsupportedOpError(
                f"{past.name!r} is joined with {new.type_text}, not with {[*before, step, *after]}"
            )
        starts = join.starts and op.Reshape(self.value(join.starts), [-1])
        stored = Value(dtype=past.dtype, shape=(*before, self.lengths.past + step, *after))
        operands: list[Value | None] = [past, new, starts]
        active_builder.get().append(Node(APPEND[1], operands, [stored], {"axis": join.axis}, APPEND[0]))
        if starts is None:
            return stored
        # GroupQueryAttention reads zeros after each entry's own tokens. Writing them would not be an update in place.
        slots = op.Unsqueeze(op.Range(0, self.lengths.past + step, 1), [1])
        read = op.Where(slots < op.Unsqueeze(starts + step, [1, 2, 3]), stored, 0)
        self._stored[read] = stored
        return read

    def _branch(self, switch: Switch, graph: Graph) -> list[Value]:
        """Makes both branches give the whole cache. In the first step, the past has no tokens."""
        outputs, decoder = self._model.graph.outputs, self._decoder
        values, sizes = dict(self.values), self.sizes
        if graph is not switch.cached:
            self.sizes = {name: dims.substitute(size, {PAST: 0}) for name, size in sizes.items()}
            self.values |= {mask: op.Slice(values[mask], [0], [self.lengths.step], [-1]) for mask in decoder.masks}
        results = [self._stored.get(value, value) for value in self.call(graph, [])]
        self.values, self.sizes = values, sizes
        for index, past in decoder.kept.items() if graph is switch.cached else ():
            results[switch.node.outputs.index(outputs[index])] = values[past]
        for index, join in decoder.joins.items() if graph is not switch.cached else ():
            port = switch.node.outputs.index(outputs[index])
            results[port] = self._joined(join._replace(starts=None), results[port])
        return results


def _ties(graph: Graph, decoder: Decoder, slots: int) -> tuple[Lengths, dict[str, Size]]:
    order = {node: index for index, node in enumerate(graph.walk())}
    joins = sorted(decoder.joins.values(), key=lambda join: order.get(join.new.producer, -1))  # type: ignore[arg-type]
    own = {s for value in graph.inputs for size in value.shape or () for s in dims.symbols(size)}
    ties: dict[str, Size] = {}

    def tie(symbols: Sequence[Symbol], size: Size) -> None:
        labels = {symbol.label or symbol.name for symbol in symbols}
        ties.update({s.name: size for s in own if (s.label or s.name) in labels and s.name not in ties})

    given = joins[0].new.known_shape[joins[0].axis]
    counts = list(_alternatives(given))
    if isinstance(given, Dim) and not (counts and own.issuperset(counts)):
        raise UnsupportedOpError(f"the number of new tokens, {given}, is no size of an input. Pin it.")
    least, most = (max(1, *(s.lower for s in counts)), min(s.upper for s in counts)) if counts else dims.bounds(given)
    if least > slots:
        raise InvalidOptionError(f"{slots} slots cannot hold a step of {least} tokens")
    step = dims.symbol(counts[0].label or counts[0].name, least, min(most, slots)) if counts else given
    lengths = Lengths(slots, step)

    places = [(join.past, join.axis, lengths.past) for join in joins]
    for value, axis, size in [*places, *((mask, -1, lengths.past + step) for mask in decoder.masks)]:
        declared, (low, high) = value.known_shape[axis], dims.bounds(size)
        if (
            not isinstance(declared, Dim)
            or not dims.bounds(declared)[0] <= low <= min(high, slots) <= dims.bounds(declared)[1]
        ):
            raise InvalidOptionError(
                f"the length of {value.name!r} ({value.type_text}) follows the cache, so it must be open. "
                "Give -1 for it in --input-shape."
            )
        ties[str(declared)] = size
    tie(counts, step)
    for join in joins:
        for old, new in zip(join.past.known_shape, join.new.known_shape, strict=True):
            symbols = [s for size in (new, old) for s in _alternatives(size) if s in own]
            if symbols and not lengths.grows(dims.substitute(old, ties)):
                first = dims.symbol(symbols[0].label or symbols[0].name, symbols[0].lower, symbols[0].upper)
                fixed = (size for size in (new, old) if not isinstance(size, Dim))
                tie(symbols, next(fixed, ties.get(symbols[0].name, first)))
    return lengths, ties


def _alternatives(size: Size) -> Iterator[Symbol]:
    """The symbols that a size is broadcast from."""
    atom = size.atom if isinstance(size, Dim) else None
    if isinstance(atom, Symbol):
        yield atom
    elif isinstance(atom, Call) and atom.function == "broadcast":
        yield from (*_alternatives(atom.left), *_alternatives(atom.right))
