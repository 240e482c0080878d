"""Copies a model node by node, with a transform's changes. Types and shapes are inferred anew."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from converter.graph.builder import GraphBuilder
from converter.graph.ir import Model, Node, Value
from converter.graph.replay import Replay


class Copy(Replay):
    unchanged = Replay.copy

    def __init__(self, on_node: Callable[..., Any]) -> None:
        super().__init__()
        self.builder, self._on_node = GraphBuilder(), on_node

    def of(self, model: Model, on_input: Callable[..., Any], on_outputs: Callable[..., Any]) -> Model:
        with self.builder:
            arguments = [on_input(value) or self.builder.keep(value) for value in model.graph.inputs]
            outputs = on_outputs(dict(zip(model.output_names, self.call(model.graph, arguments), strict=True)))
        return replace(model, graph=self.builder.finish([*outputs.values()]), output_names=[*outputs])

    def copy(self, node: Node, inputs: list[Value | None]) -> Sequence[Value]:
        results = self._on_node(node, inputs) or self.unchanged(node, inputs)
        return [results] if isinstance(results, Value) else results
