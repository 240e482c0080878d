"""Applies a mapping to one composite at a time, where a probe shows that it computes the same."""

import inspect
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from converter.errors import InvalidParameterError, InvalidProgramError
from converter.fusion.log import RefusedError
from converter.fusion.probe import Prober
from converter.graph import Node, Value, is_float
from converter.graph.builder import GraphBuilder
from converter.graph.ir import FUSED_DOMAIN, Graph
from converter.mapping.base import CompositeMapping

_MASKS = {"attention": "bias"}
"""The float operands that may hold -inf or the lowest number."""


class Mapper:
    def __init__(self, mapping: CompositeMapping) -> None:
        self._mapping, self._prober = mapping, Prober(edges=True)
        self._verdicts: dict[Hashable, Graph | str] = {}
        self.made: Counter[str] = Counter()
        """The back end's composites so far."""
        self.unmapped: Counter[str] = Counter()
        """Ours for which the mapping has a method that did not serve, with the reasons."""

    def keeps(self, node: Node) -> bool:
        keep = self._mapping.keep
        return keep is None or node.op_type in (name.removeprefix(f"{FUSED_DOMAIN}.") for name in keep)

    def mapped(self, node: Node, inputs: list[Value]) -> Graph | None:
        """What takes the place of a composite on these operands, as a graph that takes them."""
        method = getattr(self._mapping, node.op_type, None)
        if node.definition is None or not callable(method):
            return None
        attrs: dict[str, Any] = dict.fromkeys(node.definition.attributes) | node.attrs
        types = {name: (x.dtype, x.shape) for name, x in zip(attrs.pop("operands"), inputs, strict=True)}
        if (key := (node.definition, repr(attrs), *types.items())) not in self._verdicts:
            self._verdicts[key] = self._confirmed(node, method, types, attrs)
        if isinstance(verdict := self._verdicts[key], str):
            self.unmapped[f"{node.op_type} ({verdict})"] += 1
            return None
        foreign = (each for each in verdict.walk() if each.is_fused and each.domain != FUSED_DOMAIN)
        self.made.update(f"{each.domain}.{each.op_type}" for each in foreign)
        return verdict

    def _confirmed(self, node: Node, method: Callable[..., Any], types: Mapping[str, Any], attrs: Any) -> Graph | str:
        """The mapping's graph, or why it is not used."""
        try:
            source, replacement = _traced(node.definition, types, attrs), _traced(method, types, _taken(method, attrs))
        except (InvalidParameterError, InvalidProgramError) as error:
            return str(error)
        if source is None or replacement is None:
            return "does not fit"
        wanted, found = ([y.type_text for y in graph.outputs] for graph in (source, replacement))
        if wanted != found:
            return f"expected {', '.join(wanted)}, found {', '.join(found)}"
        kinds: Any = {x: "mask" for x in source.inputs if x.name == _MASKS.get(node.op_type) and is_float(x.dtype)}
        try:
            self._prober.confirm(source, replacement, kinds)
        except RefusedError as refusal:
            return "{}: expected {}, found {}".format(*refusal.args)
        return replacement


def _taken(method: Callable[..., Any], attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """An op may gain attributes after a mapping was written. Whether one matters is then for the probe to say."""
    parameters = inspect.signature(method).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in attrs.items() if takes_all or name in parameters}


def _traced(function: Callable[..., Any], types: Mapping[str, Any], attrs: Mapping[str, Any]) -> Graph | None:
    with GraphBuilder() as builder:
        results = function(**{name: builder.input(name, *type_) for name, type_ in types.items()}, **attrs)
        return None if results is None else builder.finish([results] if isinstance(results, Value) else results)
