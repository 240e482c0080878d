"""Replaces composites by ONNX's own ops, wherever a probe on onnxruntime shows that these compute the same."""

import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from converter.export.onnx_forms import FORMS, NoFormError, narrowed_operands
from converter.fusion.log import RefusedError
from converter.fusion.probe import Prober
from converter.graph import Node, Value, is_float
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Graph, ScopePath
from converter.graph.schemas import schema_of

_TYPES = (np.dtype(np.float32), np.dtype(np.float16))
"""The probe runs in float32, and onnxruntime runs float16 on the same kernels."""
_IN_ANY_TYPE = ("softmax", "log_softmax")
"""Of the others, onnxruntime lacks the kernel for float64, or the op computes in float32."""


def with_standard_ops(graph: Graph, opset: int) -> Graph:
    """A copy that shares the values and the unchanged nodes of `graph`."""
    return _Standardiser(opset).graph(graph)


class _Standardiser:
    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._prober = Prober(native=True)
        self._verdicts: dict[Hashable, bool] = {}
        self._bodies: dict[Graph, Graph] = {}

    def graph(self, graph: Graph) -> Graph:
        nodes: list[Node] = []
        adapters: dict[Hashable, Value] = {}
        for node in graph.nodes:
            if standard := self._standard(node):
                nodes += _without_repeats(standard, adapters)
            elif node.body is not None:
                if node.body not in self._bodies:
                    self._bodies[node.body] = self.graph(node.body)
                nodes.append(replace(node, body=self._bodies[node.body]))
            elif node.subgraphs:
                attrs = {key: self.graph(v) if isinstance(v, Graph) else v for key, v in node.attrs.items()}
                copy = replace(node, attrs=attrs)
                copy.captures = tuple(dict.fromkeys(value for inner in copy.subgraphs for value in inner.free_values()))
                nodes.append(copy)
            else:
                nodes.append(node)
        result = Graph(graph.inputs, nodes, graph.outputs)
        result.remove_dead_nodes()
        return result

    def _standard(self, node: Node) -> list[Node] | None:
        """The standard op, after the nodes that adapt its operands."""
        types = {value.dtype for value in node.operands if is_float(value.dtype)}
        if node.definition not in FORMS or node.definition is None or len(types) != 1:
            return None
        if types.isdisjoint(_TYPES) and node.op_type not in _IN_ANY_TYPE:
            return None
        attrs = dict(node.attrs)
        operands = dict(zip(attrs.pop("operands"), node.operands, strict=True))
        form = FORMS[node.definition]
        with GraphBuilder() as builder:
            builder.scope = _home(node)
            for value in operands.values():
                builder.know(value)
            try:
                operands = narrowed_operands(node.definition, operands, attrs)
                if not self._agrees(node.definition, form, operands, attrs):
                    return None
                result = form(**operands, **attrs)
            except NoFormError:
                return None
        nodes = builder.finish([result]).nodes
        if not nodes or schema_of(nodes[-1].op_type, "", self._opset) is None:
            return None
        return [*nodes[:-1], replace(nodes[-1], outputs=node.outputs)]

    def _agrees(
        self,
        definition: Callable[..., Value],
        form: Callable[..., Value],
        operands: dict[str, Value],
        attrs: dict[str, Any],
    ) -> bool:
        may_mask = "bias" in operands and "key" in operands and not _is_moderate(operands["bias"])
        key = definition, repr(attrs), may_mask, *((name, v.dtype, v.shape) for name, v in operands.items())
        if key not in self._verdicts:
            source, standard = (_traced(function, operands, attrs) for function in (definition, form))
            try:
                self._prober.confirm(source, standard, {source.inputs[3]: "mask"} if may_mask else None)
                self._verdicts[key] = True
            except RefusedError:
                self._verdicts[key] = False
        return self._verdicts[key]


def _home(node: Node) -> ScopePath:
    """A standard op that is read back gets a recovered scope inside its old one, which is not written again."""
    is_repeat = len(node.scope) > 1 and all(re.fullmatch(rf"{node.op_type}(_\d+)?", part) for part in node.scope[-2:])
    return node.scope[:-1] if is_repeat else node.scope


def _traced(function: Callable[..., Value], operands: dict[str, Value], attrs: dict[str, Any]) -> Graph:
    with GraphBuilder() as builder:
        inputs = {name: builder.input(name, value.dtype, value.shape) for name, value in operands.items()}
        return builder.finish([function(**inputs, **attrs)])


def _is_moderate(bias: Value) -> bool:
    """Whether a bias is known never to hold -inf or the lowest number, where Attention has its own idea of a row."""
    elements = bias.constant
    return elements is not None and bool(np.all(elements > np.finfo(elements.dtype).min))


def _without_repeats(nodes: list[Node], known: dict[Hashable, Value]) -> list[Node]:
    """All layers adapt the same mask and the same tables, which needs doing only once."""
    kept: list[Node] = []
    same: dict[Value, Value] = {}
    for node in nodes:
        node.inputs = [value and same.get(value, value) for value in node.inputs]
        read = [node.output] if node.is_sizes else node.operands
        key = node.op_type, repr(node.attrs), *(_identity(value) for value in read)
        if node is not nodes[-1] and known.setdefault(key, node.output) is not node.output:
            same[node.output] = known[key]
        else:
            kept.append(node)
    return kept


def _identity(value: Value) -> Hashable:
    is_index = value.dtype == np.int64 and (value.is_constant or value.sizes is not None)
    return (value.shape, *(value.elements or ())) if is_index else value
