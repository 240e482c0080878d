"""Traces ONNX nodes into the active builder: upgraded, with local functions inlined as scopes."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto

from converter.dims import Size
from converter.errors import InvalidProgramError, ScopeFuseError, UnsupportedOpError, blaming_the_node
from converter.frontend.onnx.bodies import function_body, fused_attributes
from converter.frontend.onnx.ordering import FunctionKey, needed_in_order, require_own_names
from converter.frontend.onnx.scopes import ScopeReader
from converter.frontend.onnx.tensors import TensorReader
from converter.frontend.onnx.upgrades import emit_upgraded
from converter.frontend.onnx.validity import require_operand_types, require_sound_attributes, require_switches
from converter.graph import control_flow, inference
from converter.graph.builder import GraphBuilder, active_builder, op
from converter.graph.data import Data
from converter.graph.ir import FUSED_DOMAIN, ML_DOMAIN, SIZES_DOMAIN, Node, ScopePath, SourceOp, Value
from converter.graph.schemas import STANDARD_DOMAINS, attribute_value, schema_of


@dataclass(frozen=True)
class Frame:
    """What the nodes of one graph or function body can refer to."""

    values: MutableMapping[str, Value | None]
    opset: int
    scope: ScopePath = ()
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes of the call that is being expanded."""
    declared: Mapping[str, TypeProto] = field(default_factory=dict)


def standard_opset(imports: Sequence[Any], default: int) -> int:
    return max((entry.version for entry in imports if entry.domain in STANDARD_DOMAINS), default=default)


def declared_types(graph: GraphProto) -> dict[str, TypeProto]:
    return {info.name: info.type for info in (*graph.value_info, *graph.output)}


class Importer:
    def __init__(
        self, tensors: TensorReader, functions: Mapping[FunctionKey, FunctionProto], *, keep_whole: bool = False
    ) -> None:
        """With `keep_whole`, the ops of `contrib.KEPT_WHOLE` are only typed, and not spelled out."""
        self.tensors = tensors
        self.keep_whole = keep_whole
        self.functions = functions
        self.scopes = ScopeReader()
        self.named_sizes: dict[str, Size] = {}
        """What the dimension names of the model's inputs stand for."""

    def initializers(self, graph: GraphProto) -> dict[str, Value]:
        found = {tensor.name: self.tensors.dense(tensor) for tensor in graph.initializer}
        found |= {tensor.values.name: self.tensors.sparse(tensor) for tensor in graph.sparse_initializer}
        return {name: Value.of(data, name) for name, data in found.items()}

    def run(self, nodes: Sequence[NodeProto], wanted: Sequence[str], frame: Frame) -> list[Value]:
        """Adds the nodes that the wanted tensors need, and returns those tensors."""
        builder = active_builder.get()
        before = builder.scope, builder.source
        for node in needed_in_order(nodes, wanted, frame.values):
            try:
                with blaming_the_node():
                    results = self._node(node, frame, builder)
            except ScopeFuseError as error:
                where = f"node {node.name or node.output[0]!r} ({node.op_type}, opset {frame.opset})"
                error.args = (f"{where}: {error}",)
                raise
            for name, value in zip(node.output, results, strict=False):
                if name and name not in frame.values:
                    frame.values[name] = value
                    if value is not None and (
                        not value.name or (value.producer and value.producer.source is builder.source)
                    ):
                        value.name = name
        builder.scope, builder.source = before
        missing = [name for name in wanted if frame.values.get(name) is None]
        if missing:
            raise InvalidProgramError(f"nothing gives the output {missing[0]!r}")
        return [value for name in wanted if (value := frame.values[name])]

    def call(self, function: FunctionProto, inputs: Sequence[Value | None], outputs: int, frame: Frame) -> list[Value]:
        """Inlines a function. `frame` gives the call's scope and attributes."""
        _require_arity(function, inputs, outputs)
        inner = Frame(
            dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False)),
            standard_opset(function.opset_import, frame.opset),
            frame.scope,
            {attribute.name: attribute for attribute in function.attribute_proto} | dict(frame.arguments),
            {info.name: info.type for info in function.value_info},
        )
        return self.run(function.node, function.output[:outputs], inner)

    def _node(self, node: NodeProto, frame: Frame, builder: GraphBuilder) -> Sequence[Value | None]:
        op_type, domain = node.op_type, "" if node.domain in STANDARD_DOMAINS else node.domain
        protos = {
            attribute.name: frame.arguments[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            for attribute in node.attribute
            if not attribute.ref_attr_name or attribute.ref_attr_name in frame.arguments
        }
        require_sound_attributes(node.attribute)
        if (domain, op_type) == ("", "Constant"):
            return [self._constant(protos)]
        inputs = [frame.values[name] if name else None for name in node.input]
        # An unnamed output of Split still takes its share, and a classifier always has two.
        has_all = op_type == "Split" or domain == ML_DOMAIN
        outputs = max(port for port, name in enumerate(node.output) if name or has_all) + 1
        if domain == ML_DOMAIN and not (inputs and inputs[0]):
            raise InvalidProgramError("its input is missing")
        scope = self.scopes.scope_of(node, frame.scope)
        function = self.functions.get((node.domain, op_type, node.overload))
        if function is None and domain and (known := schema_of(op_type, domain, 1)):
            function = function_body(known, list(protos.values()), inputs, outputs)
        if function is not None and (attrs := fused_attributes(function)) is not None:
            builder.scope, builder.source = scope, SourceOp(node.name, op_type, attrs)
            return self._fused(function, inputs, outputs, attrs, frame)
        if function is not None:
            called = replace(frame, scope=self.scopes.call_scope(node, scope), arguments=protos)
            return self.call(function, inputs, outputs, called)

        schema = None if domain else schema_of(op_type, "", frame.opset) or schema_of(op_type)
        typed = schema_of(op_type, domain) if domain else schema
        for name, attribute in protos.items():
            if typed and typed.attribute_types.get(name, attribute.type) != attribute.type:
                raise InvalidProgramError(f"attribute {name!r} has the wrong type")
        attrs = {name: self._attribute(attribute, frame, scope) for name, attribute in protos.items()}
        builder.scope = scope
        builder.source = SourceOp(node.name, op_type, {k: v for k, v in attrs.items() if not callable(v)})
        if schema:
            require_operand_types(op_type, schema, inputs)
            require_switches(attrs)
        if any(map(callable, attrs.values())):
            return self._control_flow(node, inputs, attrs, frame)
        if schema:
            return emit_upgraded(op_type, inputs, attrs, outputs, frame.opset)
        try:
            results = self._contrib(node, domain, inputs, attrs, outputs)
        except UnsupportedOpError as error:
            return self._custom(node, domain, inputs, attrs, frame, obstacle=str(error))
        return results or self._custom(node, domain, inputs, attrs, frame)

    def _fused(
        self, function: FunctionProto, inputs: list[Value | None], outputs: int, attrs: dict[str, Any], frame: Frame
    ) -> list[Value]:
        """A fused op that ScopeFuse exported stays whole. Its body is the file's: the name alone is not trusted."""
        _require_arity(function, inputs, outputs)
        with GraphBuilder() as inner:
            arguments = [
                v and inner.input(name, v.dtype, v.shape) for name, v in zip(function.input, inputs, strict=False)
            ]
            body = inner.finish(self.call(function, arguments, outputs, Frame({}, frame.opset)))
        results = [Value(dtype=value.dtype, shape=value.shape) for value in body.outputs]
        node = Node(function.name, [value for value in inputs if value], results, attrs, FUSED_DOMAIN, body=body)
        return active_builder.get().append(node).outputs

    def _constant(self, protos: Mapping[str, AttributeProto]) -> Value:
        if len(protos) != 1:
            raise InvalidProgramError("it must have exactly one value")
        ((name, attribute),) = protos.items()
        if (data := self._tensor(attribute)) is not None:
            return Value.of(data)
        dtype = {"value_float": np.float32, "value_int": np.int64, "value_string": object}.get(name.removesuffix("s"))
        if dtype is None or not attribute.type:
            raise InvalidProgramError(f"attribute {name!r} holds no value")
        if (kind := AttributeProto.AttributeType.Name(attribute.type)) != name.removeprefix("value_").upper():
            raise InvalidProgramError(f"attribute {name!r} cannot be of type {kind}")
        return Value.of(np.array(attribute_value(attribute), dtype))

    def _tensor(self, attribute: AttributeProto) -> Data | None:
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return self.tensors.sparse(attribute.sparse_tensor)
        return self.tensors.dense(attribute.t) if attribute.type == AttributeProto.TENSOR else None

    def _attribute(self, attribute: AttributeProto, frame: Frame, scope: ScopePath) -> Any:
        """A graph becomes a function that traces it."""
        if attribute.type == AttributeProto.GRAPH:
            return partial(self._subgraph, attribute.g, replace(frame, scope=scope))
        if not attribute.type:
            raise InvalidProgramError(f"attribute {attribute.name!r} has no type")
        data = self._tensor(attribute)
        return attribute_value(attribute) if data is None else data.array()

    def _subgraph(self, graph: GraphProto, frame: Frame, *arguments: Value) -> list[Value]:
        own: dict[str, Value | None] = {**self.initializers(graph)}
        formal = [info.name for info in graph.input]
        if len(formal) != len(arguments):
            formal = [name for name in formal if name not in own]
        if len(formal) != len(arguments):
            raise InvalidProgramError(f"its subgraph takes {len(formal)} inputs, but gets {len(arguments)}")
        own.update(zip(formal, arguments, strict=True))
        require_own_names(graph.node, own)
        # A name that the subgraph defines hides the outer one.
        made = {name for node in graph.node for name in node.output}
        visible = frame.values if not any(name in frame.values for name in made) else _without(frame.values, made)
        # Nested maps would pass each look-up down one call at a time.
        outer = visible.maps if isinstance(visible, ChainMap) else [visible]
        inner = replace(frame, values=ChainMap(own, *outer), declared=declared_types(graph))
        return self.run(graph.node, [info.name for info in graph.output], inner)

    def _control_flow(
        self, node: NodeProto, inputs: list[Value | None], attrs: dict[str, Any], frame: Frame
    ) -> list[Value]:
        present = [value for value in inputs if value]
        kind = node.op_type if node.domain in STANDARD_DOMAINS else None
        results: list[Value] | None = None
        if kind == "Scan" and not 1 <= attrs.get("num_scan_inputs", 0) <= len(present):
            raise InvalidProgramError(f"attribute 'num_scan_inputs' must be between 1 and {len(present)}")
        if kind == "If" and len(present) == 1 and attrs.keys() == {"then_branch", "else_branch"}:
            results = control_flow.if_(present[0], **attrs)
        elif kind == "Loop" and attrs.keys() == {"body"}:
            count, condition = [*inputs, None, None][:2]
            body = partial(_iteration, attrs["body"])
            results = control_flow.loop(count, condition, [value for value in inputs[2:] if value], body)
        elif kind == "Scan" and frame.opset >= 9 and attrs.keys() >= {"body", "num_scan_inputs"}:
            split = len(present) - attrs.pop("num_scan_inputs")
            results = control_flow.scan(present[:split], present[split:], **attrs)
        elif kind == "Scan" and attrs.keys() >= {"body", "num_scan_inputs"} and inputs[:1] == [None]:
            # Opset 8 scans each row of a leading batch axis.
            split, directions = len(present) - attrs["num_scan_inputs"], attrs.get("directions", ())
            one_row = partial(control_flow.scan, body=attrs["body"], scan_input_directions=directions)
            results = control_flow.scan([], present, lambda *row: one_row(row[:split], row[split:]))
        elif kind == "SequenceMap" and present and "body" in attrs:
            results = control_flow.sequence_map(present, attrs["body"])
        if results is None:
            raise UnsupportedOpError("this use of subgraphs is not supported")
        if len(results) < len(node.output):
            raise InvalidProgramError(f"it has {len(node.output)} outputs, but its subgraph gives {len(results)}")
        return results

    def _contrib(
        self, node: NodeProto, domain: str, inputs: list[Value | None], attrs: dict[str, Any], outputs: int
    ) -> Sequence[Value | None] | None:
        """The op spelled in standard ones, in a scope of its own; None for an op that has no such spelling."""
        from converter.frontend.onnx.contrib import CONTRIB, KEPT_WHOLE

        if (expand := CONTRIB.get((domain, node.op_type))) is None:
            return None
        require_switches(attrs)
        builder = active_builder.get()
        with builder.at(self.scopes.call_scope(node, builder.scope), builder.source):
            results = expand(*inputs, outputs=outputs, **attrs)
        for port, name in enumerate(node.output):
            if name and results[port] is None:
                raise UnsupportedOpError(f"its output {port} is not implemented")
        if self.keep_whole and (domain, node.op_type) in KEPT_WHOLE:
            typed = [Value(dtype=value.dtype, shape=value.shape) if value else Value() for value in results]
            return builder.append(Node(node.op_type, inputs, typed, attrs, domain)).outputs
        return results

    def _custom(
        self,
        node: NodeProto,
        domain: str,
        inputs: list[Value | None],
        attrs: dict[str, Any],
        frame: Frame,
        obstacle: str = "",
    ) -> list[Value]:
        """An op that only a plugin can lower. The file's declarations are all that is known of its results."""
        if domain == SIZES_DOMAIN:
            raise UnsupportedOpError(f"the domain {domain!r} is reserved")
        builder = active_builder.get()
        results = builder.emit(node.op_type, inputs, attrs, outputs=len(node.output), domain=domain)
        builder.nodes[-1].obstacle = obstacle
        for name, value in zip(node.output, results, strict=True):
            if value.dtype is None and value.container is None and name in frame.declared:
                inference.declare(value, frame.declared[name], self.named_sizes)
                builder.know(value)
        return results


def _require_arity(function: FunctionProto, inputs: Sequence[Value | None], outputs: int) -> None:
    if len(inputs) > len(function.input) or outputs > len(function.output):
        raise InvalidProgramError("it has more inputs or outputs than its function")


def _iteration(body: partial[list[Value]], *arguments: Value) -> list[Value]:
    """A loop's body may declare its counter and its condition as vectors of one element, and then gets them so."""
    ranks = [len(info.type.tensor_type.shape.dim) for info in body.args[0].input]
    counters = [op.Reshape(x, [1]) if ranks[port : port + 1] == [1] else x for port, x in enumerate(arguments[:2])]
    return [op.Reshape(x, []) if not port and x.rank else x for port, x in enumerate(body(*counters, *arguments[2:]))]


def _without(values: Mapping[str, Value | None], names: set[str]) -> dict[str, Value | None]:
    return {name: value for name, value in values.items() if name not in names}
