"""Writes each composite in the first of its forms that a probe on onnxruntime shows to compute the same."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from converter import fused
from converter.dims import Shape
from converter.errors import InvalidProgramError
from converter.export.onnx.forms import norms
from converter.export.onnx.forms.attention import attention_forms
from converter.export.onnx.forms.contrib import CONTRIB_FORMS
from converter.export.onnx.forms.experts import moe_forms
from converter.export.onnx.forms.form import CONTRIB_DOMAIN, Attributes, Form, NoFormError, Operands, Setting
from converter.export.onnx.forms.rotary import rotary_forms
from converter.export.onnx.opset import lacks_kernel, opset_for
from converter.export.onnx.tidying import Adapters, without_round_trips
from converter.frontend.onnx import expand_functions
from converter.fusion.log import RefusedError
from converter.fusion.probe import Prober
from converter.graph import Node, Value, is_float
from converter.graph.builder import GraphBuilder
from converter.graph.ir import FUSED_DOMAIN, Graph, Model, ScopePath
from converter.graph.replay import Replay
from converter.graph.schemas import schema_of

_FORMS = norms.FORMS | {fused.attention: attention_forms, fused.rotary_embedding: rotary_forms, fused.moe: moe_forms}
_TYPES = (np.dtype(np.float32), np.dtype(np.float16))
"""The probe runs in float32, in which onnxruntime also computes the float16 of every op that a form gives it."""
_INEXACT = frozenset(["Attention", "InstanceNormalization"])
"""These differ from the definitions at the edges. That is right only where the source has them too."""
_IN_ANY_TYPE = ("softmax", "log_softmax")
"""Of the others, onnxruntime lacks the kernel for float64, or the op computes in float32."""
_TELLING = ("cos", "sin", "key_cos", "key_sin", "bias", "mask")
"""The operands of `multi_head_attention` whose origin decides the forms inside it."""


class _Caller(NamedTuple):
    """What the nodes of a body cannot see from inside it."""

    origins: Mapping[Value, Value]
    """For some of its inputs, the values of the model that it is called with."""
    was: tuple[str, ...]
    reads: Counter[Value]
    """How many composites read each value, with those outside."""


def standardised(model: Model, *, contrib_ops: bool) -> tuple[Model, dict[str, dict[str, int]]]:
    """The changed model, and for each fused op what it became and how often."""
    model = replace(model)
    expand_functions(model, lambda node: not lacks_kernel(node) or node.op_type == "Softplus", model.opsets[""])
    opsets = {**model.opsets, "": opset_for(model)}
    standardiser = _Standardiser(opsets[""], contrib_ops=contrib_ops)
    graph = standardiser.graph(model.graph)
    forms = filter(None, standardiser.confirmed.values())
    if any(node.domain == CONTRIB_DOMAIN for form in forms for node in form.walk()):
        opsets.setdefault(CONTRIB_DOMAIN, 1)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for node in model.graph.walk():
        if node.is_fused:
            counts[node.op_type][standardiser.ops.get(node, f"{FUSED_DOMAIN}.{node.op_type}")] += 1
    return replace(model, graph=graph, opsets=opsets), {name: dict(ops) for name, ops in counts.items()}


class _Standardiser:
    def __init__(self, opset: int, *, contrib_ops: bool) -> None:
        self.opset = opset
        self._tables = [CONTRIB_FORMS, _FORMS] if contrib_ops else [_FORMS]
        self._prober, self._strict_prober = Prober(native=True), Prober(native=True, edges=True)
        self.confirmed: dict[Hashable, Graph | None] = {}
        self._bodies: dict[Hashable, Graph] = {}
        self.ops: dict[Node, str] = {}

    def graph(self, graph: Graph, caller: _Caller | None = None) -> Graph:
        """A copy that shares the values and the unchanged nodes of `graph`, which may be the body of a `caller`."""
        nodes: list[Node] = []
        adapters, outer = Adapters(), GraphBuilder()
        caller = caller or _Caller({}, (), Counter())
        reads = Counter(value for node in graph.nodes if node.is_fused for value in node.operands)
        caller = caller._replace(reads=reads + caller.reads)
        # A size that is read off an operand would keep a transpose alive.
        for value in graph.inputs:
            outer.know(value)
        for node in graph.nodes:
            if written := self._in_best_form(node, outer, caller):
                nodes += adapters.without_repeats(written, node.operands)
            elif lacks_kernel(node) and node.op_type == "Softplus":
                with GraphBuilder(outer) as builder, builder.at(node.scope, node.source):
                    *steps, last = builder.finish([norms.softplus(node.operands[0])]).nodes
                nodes += [*steps, replace(last, outputs=node.outputs)]
            elif node.body is not None:
                nodes.append(replace(node, body=self._body(node, node.body, caller)))
            elif node.subgraphs:
                attrs = {key: self.graph(v) if isinstance(v, Graph) else v for key, v in node.attrs.items()}
                nodes.append(replace(node, attrs=attrs))
                nodes[-1].find_captures()
            else:
                nodes.append(node)
        result = Graph(graph.inputs, without_round_trips(nodes), graph.outputs)
        result.remove_dead_nodes()
        return result

    def _body(self, node: Node, body: Graph, caller: _Caller) -> Graph:
        """The forms inside a layer or a group depend on what is known outside: of sizes, masks and tables."""
        if node.definition not in (None, fused.multi_head_attention):
            if body not in self._bodies:
                self._bodies[body] = self.graph(body)
            return self._bodies[body]
        origins = [caller.origins.get(value, value) for value in node.operands]
        told = [port for port, value in enumerate(body.inputs) if node.definition is None or value.name in _TELLING]
        was = tuple(sorted(_INEXACT.intersection(node.was or caller.was)))
        key = body, was, *(origins[port] for port in told), *(value.shape for value in node.operands)
        if key not in self._bodies:
            body = _with_shapes(body, node.operands) if node.definition else body
            inputs = {body.inputs[port]: port for port in told}
            reads = Counter({value: caller.reads[node.operands[port]] - 1 for value, port in inputs.items()})
            self._bodies[key] = self.graph(body, _Caller({v: origins[port] for v, port in inputs.items()}, was, reads))
        return self._bodies[key]

    def _in_best_form(self, node: Node, outer: GraphBuilder, caller: _Caller) -> list[Node] | None:
        """The op, between the nodes that adapt its operands and its result, or the composite with another body."""
        types = {value.dtype for value in node.operands if is_float(value.dtype)}
        if node.definition not in _FORMS or len(types) != 1 or any(value.shape is None for value in node.operands):
            return None
        if types.isdisjoint(_TYPES) and node.op_type not in _IN_ANY_TYPE:
            return None
        families = [table[node.definition] for table in self._tables if node.definition in table]
        attrs = dict(node.attrs)
        operands = dict(zip(attrs.pop("operands"), node.operands, strict=True))
        with GraphBuilder(outer) as builder:
            builder.scope, builder.taken_names = _home(node), {}
            for value in operands.values():
                builder.know(value)
            origins = {name: caller.origins.get(value, value) for name, value in operands.items()}
            setting = Setting(node.was or caller.was, origins)
            for form in (form for forms in families for form in forms(operands, attrs, setting)):
                if any(caller.reads[operands[name]] == 1 for name in form.shared):
                    continue
                if (traced := self._confirm(node, form, operands, attrs, setting)) is None:
                    continue
                if form.op is None:
                    return [replace(node, inputs=list(node.inputs), body=traced)]
                if nodes := builder.finish([form.write(**(form.operands or operands), **attrs)]).nodes:
                    self.ops[node] = form.op
                    return [*nodes[:-1], replace(nodes[-1], outputs=node.outputs)]
                break
        return None

    def _confirm(self, node: Node, form: Form, operands: Operands, attrs: Attributes, setting: Setting) -> Graph | None:
        """The form's graph, if the opset has its ops and it agrees with the definition."""
        assert node.definition is not None and node.body is not None
        weights = [name for name, value in (form.operands or setting.origins).items() if value.is_constant]
        # A body has symbols of its own.
        operands = dict(zip(operands, node.body.inputs, strict=True)) if form.op is None else form.operands or operands
        types = {name: (v.dtype, (form.probed_shapes or {}).get(name, v.shape)) for name, v in operands.items()}
        kinds: dict[str, Any] = dict.fromkeys(weights, _finite) | dict.fromkeys(form.masks, "mask")
        inexact = _INEXACT.intersection(setting.was)
        key = repr(form.write), form.definition, repr(attrs), inexact, *kinds, *types.items()
        if key not in self.confirmed:
            self.confirmed[key] = None
            try:
                traced = _traced(form.write, types, attrs)
                if all(each.domain or schema_of(each.op_type, "", self.opset) for each in traced.walk()):
                    source = _traced(form.definition or node.definition, types, attrs)
                    is_as_in_source = any(each.op_type in inexact for each in traced.nodes)
                    prober = self._prober if is_as_in_source else self._strict_prober
                    prober.confirm(source, traced, {v: kinds[v.name] for v in source.inputs if v.name in kinds})
                    self.confirmed[key] = traced
            except (NoFormError, InvalidProgramError, RefusedError):
                pass
        return self.confirmed[key]


def _with_shapes(body: Graph, operands: list[Value]) -> Graph:
    """A shared body has a symbol for each size, and would broadcast what the model knows to be equal."""
    with GraphBuilder() as builder:
        inputs = [builder.input(own.name, own.dtype, x.shape) for own, x in zip(body.inputs, operands, strict=True)]
        return builder.finish(Replay().call(body, inputs))


def _finite(weight: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(weight), weight, 1)


def _home(node: Node) -> ScopePath:
    """A standard op that is read back gets a recovered scope inside its old one, which is not written again."""
    is_repeat = len(node.scope) > 1 and all(re.fullmatch(rf"{node.op_type}(_\d+)?", part) for part in node.scope[-2:])
    return node.scope[:-1] if is_repeat else node.scope


def _traced(
    function: Callable[..., Value], types: Mapping[str, tuple[np.dtype | None, Shape | None]], attrs: Attributes
) -> Graph:
    with GraphBuilder() as builder:
        inputs = {name: builder.input(name, *type_) for name, type_ in types.items()}
        return builder.finish([function(**inputs, **attrs)])
