"""What the features of a pattern have worked out about one block."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from converter.errors import InvalidParameterError, suggestion
from converter.graph import Node, Value
from converter.scope.dataflow import MOST_BETWEEN, Dataflow
from converter.scope.drafts import sources
from converter.scope.results import ProbeInput


@dataclass(frozen=True, eq=False)
class Bound:
    """One reading of a block: its `outputs` are some op of the operands and attributes in `named`, then the `steps`.

    `bound["x"]` is an entry of `named`. An operand is a value of the graph or a draft.
    """

    anchor: Node
    outputs: tuple[Value, ...] = ()
    named: Mapping[str, Any] = field(default_factory=dict)
    steps: tuple[tuple[Callable[..., Any], tuple[Value, ...]], ...] = ()
    probe_with: Mapping[Value, ProbeInput] = field(default_factory=dict)
    assumed: Mapping[Value, np.ndarray] = field(default_factory=dict)
    most_nodes: int = MOST_BETWEEN

    def __getitem__(self, name: str) -> Any:
        if name not in self.named:
            raise InvalidParameterError(f"no feature has bound {name!r}. {suggestion(name, self.named)}")
        return self.named[name]

    def get(self, name: str) -> Any:
        """None for a name that is not bound, such as an optional operand that the block lacks."""
        return self.named.get(name)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def at(self, *outputs: Value) -> Bound:
        """The same with these values as its outputs."""
        return replace(self, outputs=outputs)

    def updated(self, **named: Any) -> Bound:
        """The same with these names bound. None unbinds one."""
        return replace(
            self, named={name: given for name, given in {**self.named, **named}.items() if given is not None}
        )

    def followed_by(self, step: Callable[..., Any], *values: Value) -> Bound:
        """For a block that goes on after the op: it computes `step(the result so far, *values)`."""
        return replace(self, steps=(*self.steps, (step, values)))

    def probed_with(self, inputs: Mapping[Value, ProbeInput]) -> Bound:
        """The same with further constraints on the probe's inputs, as in a FusionScopesResult."""
        return replace(self, probe_with={**self.probe_with, **inputs})

    def assuming(self, values: Mapping[Value, np.ndarray]) -> Bound:
        """For computed values that the feature has proved to hold these elements. The probe does not test that."""
        return replace(self, assumed={**self.assumed, **values})

    def spanning(self, nodes: int) -> Bound:
        """For a large block: the search for its nodes gives up only beyond so many."""
        return replace(self, most_nodes=max(nodes, self.most_nodes))

    def nodes(self, graph: Dataflow) -> list[Node] | None:
        """Those between its operands and its outputs. None if they read a tensor that it does not account for."""
        given = [*self.named.values(), *(value for _, values in self.steps for value in values)]
        read = sources(*(value for value in given if isinstance(value, Value)))
        return graph.between([*read, *self.assumed], self.outputs, self.most_nodes)
