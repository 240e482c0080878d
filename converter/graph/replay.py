"""Adds existing nodes to the active builder again, on other operands: other shapes, other types, or constants."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter import dims
from converter.dims import Dim, Size
from converter.errors import context
from converter.graph import control_flow
from converter.graph.builder import GraphBuilder, active_builder
from converter.graph.ir import REQUIRE, Graph, Node, Value
from converter.graph.requirements import require


class Replay:
    """Maps the values of old nodes to those of their copies. A value that is not mapped stands for itself.

    Symbols are mapped along the way, from the shapes of bound values; `sizes` gives those that no shape shows alone.
    Subclasses may override `value` (to change constants) and `copy` (to change or expand nodes).
    """

    def __init__(self, sizes: Mapping[str, Size] | None = None, *, inline_fused: bool = False) -> None:
        self.values: dict[Value, Value] = {}
        self.sizes: dict[str, Size] = dict(sizes or {})
        self.inline_fused = inline_fused

    def bind(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        for before, after in zip(old, new, strict=True):
            self.values[before] = after
            if before.shape and before.rank == after.rank:
                for size, replacement in zip(before.shape, after.shape or (), strict=True):
                    if isinstance(size, Dim) and size.name is not None:
                        self.sizes.setdefault(size.name, replacement)

    def value(self, old: Value) -> Value:
        if old not in self.values and old.sizes is not None:
            elements = np.frompyfunc(partial(dims.substitute, values=self.sizes), 1, 1)(old.sizes)
            return active_builder.get().sizes(elements, old.dtype)
        return self.values.get(old, old)

    def run(self, nodes: Iterable[Node], *, keep_scopes: bool = True) -> None:
        """Copies nodes, given in topological order. `Sizes` nodes may be left out: they are made where needed."""
        builder = active_builder.get()
        for node in nodes:
            if node.is_sizes:
                continue
            place = (node.scope, node.source) if keep_scopes else (builder.scope, builder.source)
            with builder.at(*place), context(f"{node.op_type} {node.name!r}"):
                self.bind(node.outputs, self.copy(node, [value and self.value(value) for value in node.inputs]))

    def call(self, graph: Graph, arguments: Sequence[Value], *, keep_scopes: bool = True) -> list[Value]:
        """The outputs of a copy of `graph` on these arguments."""
        sizes = dict(self.sizes)
        self.bind(graph.inputs, arguments)
        results = self.run_graph(graph, keep_scopes=keep_scopes)
        # A loop's body is traced several times, and its symbols stand for other sizes each time.
        self.sizes = sizes
        return results

    def run_graph(self, graph: Graph, *, keep_scopes: bool = True) -> list[Value]:
        """The outputs of a copy of a graph whose inputs are bound."""
        self.run(graph.nodes, keep_scopes=keep_scopes)
        return [self.value(value) for value in graph.outputs]

    def copy(self, node: Node, inputs: list[Value | None]) -> Sequence[Value]:
        present = [value for value in inputs if value is not None]
        if node.body is not None:
            return self._copy_fused(node, node.body, present)
        attrs: dict[str, Any] = {k: self._traced(v) if isinstance(v, Graph) else v for k, v in node.attrs.items()}
        match "" if node.domain else node.op_type:
            case "If":
                return control_flow.if_(present[0], **attrs)
            case "Loop":
                count, condition, *carried = [*inputs, None, None][: max(2, len(inputs))]
                return control_flow.loop(count, condition, [value for value in carried if value], **attrs)
            case "Scan":
                split = len(present) - attrs.pop("num_scan_inputs")
                return control_flow.scan(present[:split], present[split:], **attrs)
            case "SequenceMap":
                return control_flow.sequence_map(present, **attrs)
        if node.op_type == REQUIRE:
            return present[1:] if present[0].scalar else require(present[0], present[1:], **attrs)
        builder = active_builder.get()
        results = builder.emit(node.op_type, inputs, node.attrs, outputs=len(node.outputs), domain=node.domain)
        if node.obstacle:
            builder.nodes[-1].obstacle = node.obstacle
        for old, new in zip(node.outputs, results, strict=True):
            if new.dtype is None and new.container is None:
                # The types of a custom op come from the file's declarations.
                new.dtype, new.container = old.dtype, old.container
                new.shape = old.shape and tuple(dims.substitute(size, self.sizes) for size in old.shape)
                builder.know(new)
        return results

    def _traced(self, graph: Graph) -> Callable[..., Sequence[Value]]:
        return lambda *arguments: self.call(graph, arguments)

    def _copy_fused(self, node: Node, body: Graph, operands: list[Value]) -> Sequence[Value]:
        if node.definition is not None:
            attrs = dict(node.attrs)
            named = dict(zip(attrs.pop("operands"), operands, strict=True))
            attrs = dict.fromkeys(node.definition.attributes) | attrs
            if not self.inline_fused:
                results = node.definition(**named, **attrs)
                return [results] if isinstance(results, Value) else results
            return Replay(inline_fused=True).call(node.definition.body(named, attrs), operands, keep_scopes=False)
        if self.inline_fused:
            return self.call(body, operands)
        with GraphBuilder() as builder:
            arguments = [builder.input(a.name, b.dtype, b.shape) for a, b in zip(body.inputs, operands, strict=True)]
            copy = builder.finish(self.call(body, arguments))
        results = [Value(dtype=value.dtype, shape=value.shape) for value in copy.outputs]
        grouped = Node(node.op_type, [*operands], results, dict(node.attrs), node.domain, body=copy)
        return active_builder.get().append(grouped).outputs
