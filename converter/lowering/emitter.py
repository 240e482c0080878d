"""Lowers the nodes of one graph, and keeps the graph's values and symbols tied to the builder's."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from converter import dims, hlir
from converter.dims import Dim, Shape, Size
from converter.errors import InternalError, InvalidParameterError, InvalidProgramError, UnsupportedOpError, context
from converter.graph.ir import FUSED_DOMAIN, Graph, Node, Value
from converter.hlir import Attribute, Function, Op, Type
from converter.hlir.sizes import measured
from converter.lowering.weights import Weights, is_weight


@dataclass
class Emitter:
    """What a lowering gets for the keyword `emitter`: access to the values and sizes in scope, and to subgraphs."""

    _lowerings: Mapping[tuple[str, str], Callable[[Node, Emitter], Sequence[Op | None]]]
    _weights: Weights | None
    """None in a decomposition, which cannot read the arguments of `main`."""
    _decompositions: dict[tuple[object, ...], Function] = field(default_factory=dict)
    _ops: ChainMap[Value, Op | None] = field(default_factory=ChainMap)
    _sizes: dict[Dim, Size] = field(default_factory=dict)
    _location: str | None = None

    def op(self, value: Value) -> Op:
        """The Op for a constant, or for a value that is lowered already."""
        if value in self._ops:
            if (op := self._ops[value]) is None:
                raise UnsupportedOpError(f"the optional output {value.name!r} of {value.producer} is not supported")
            return op
        if value.data is None:
            raise InternalError(f"{value} is read before it is made")
        if self._weights is not None and is_weight(value.data):
            return self._weights.argument(value.name, value.data)
        return hlir.constant(value.data.array())

    def size(self, size: Size) -> Size | None:
        """A size of the graph in the builder's symbols; None if no value so far tells it."""
        if not isinstance(size, Dim):
            return size
        if size not in self._sizes:
            known = {symbol.name: self._sizes.get(dims.from_atom(symbol)) for symbol in dims.symbols(size)}
            if None in known.values():
                return None
            self._sizes[size] = dims.substitute(size, known)  # type: ignore[arg-type]
        return self._sizes[size]

    def shape(self, value: Value) -> Shape | None:
        """The shape that the graph inferred for a value, if `size` knows all of it."""
        sizes = [self.size(size) for size in value.shape or ()]
        return None if value.shape is None or None in sizes else tuple(size for size in sizes if size is not None)

    def inline(self, graph: Graph, arguments: Sequence[Op] = (), *, location: str | None = None) -> list[Op]:
        """Lowers a graph where ops are being added, and returns its outputs. It may read the values in scope.

        `location`, if given, stands for the names of all its nodes.
        """
        inner = replace(
            self, _ops=self._ops.new_child(), _sizes=dict(self._sizes), _location=location or self._location
        )
        for value, op in zip(graph.inputs, arguments, strict=True):
            inner._bind(value, op)
        builder = hlir.active_builder()
        for node in graph.nodes:
            with builder.location(inner._location or location_of(node)), context(f"{node.op_type} {node.name!r}"):
                for value, result in zip(node.outputs, inner._lower(node), strict=True):
                    inner._bind(value, result)
        return [inner.op(value) for value in graph.outputs]

    def _lower(self, node: Node) -> Sequence[Op | None]:
        if node.body is not None:
            return self._composite(node, node.body)
        if node.is_sizes:
            return [self._shape_arithmetic(node)]
        if (node.domain, node.op_type) not in self._lowerings:
            raise UnsupportedOpError("this op has no lowering")
        return self._lowerings[node.domain, node.op_type](node, self)

    def _bind(self, value: Value, op: Op | None) -> None:
        """Checks the graph's type against the builder's. Each then learns the sizes that only the other knows."""
        if op is not None:
            if (value.dtype is not None and value.dtype != op.dtype) or value.rank not in (None, op.rank):
                raise _mismatch(value, op)
            if value.shape is not None and (value.shape != op.shape or op.type.is_dynamic):
                for axis, (size, own) in enumerate(zip(value.shape, op.shape, strict=True)):
                    if isinstance(size, Dim) and self.size(size) is None:
                        # Without a symbol of its own, each Slice of a chain would multiply the length of the formula.
                        self._sizes[size] = measured(op, axis) if dims.is_unwieldy(own) else own
                try:
                    op = hlir.assume_shape(op, self.shape(value) or ())
                except InvalidParameterError:
                    raise _mismatch(value, op) from None
        self._ops[value] = op

    def _shape_arithmetic(self, node: Node) -> Op:
        for carrier, (axis, size) in zip(node.operands, node.attrs["sources"], strict=True):
            if self.size(size) is None:
                self._sizes[size] = self.op(carrier).shape[axis]
        carried = {size: self._sizes[size] for _, size in node.attrs["sources"]}

        def own(size: Size) -> Size:
            return dims.composed(size, carried) if (found := self.size(size)) is None else found

        return hlir.from_sizes(np.frompyfunc(own, 1, 1)(np.asarray(node.output.sizes)), node.output.dtype)

    def _composite(self, node: Node, body: Graph) -> list[Op]:
        # The matched nodes of a grouped op may read weights, which must then be passed in.
        lifted = [] if node.definition is not None else _weights_in(body)
        operands = [self.op(value) for value in (*node.operands, *lifted)]
        key = (body, *(op.type.text for op in operands))
        if key not in self._decompositions:
            whole = Graph([*body.inputs, *lifted], body.nodes, body.outputs)
            inner = Emitter(self._lowerings, None, self._decompositions)
            # Dimensions that are equal here need not be at the next use, unless the body says so.
            types = [
                Type.tensor(
                    [f"{port}.{axis}" if isinstance(s, Dim) else s for axis, s in enumerate(op.shape)], op.dtype
                )
                for port, op in enumerate(operands)
            ]
            trace = hlir.active_builder().trace
            self._decompositions[key] = trace(node.op_type, types, lambda *arguments: inner.inline(whole, arguments))
        attributes = dict(node.attrs)
        if node.domain != FUSED_DOMAIN:
            # A back end's composite has its own attributes alone, in the types that its mapping gave them.
            attributes = {
                k: Attribute.floating(v, 32) if isinstance(v, np.float32) else v for k, v in attributes.items()
            }
            del attributes["operands"]
        elif lifted and "operands" in attributes:
            attributes["operands"] = (*attributes["operands"], *(f"weight_{index}" for index in range(len(lifted))))
        return hlir.composite(f"{node.domain}.{node.op_type}", self._decompositions[key], operands, attributes)


def _weights_in(body: Graph) -> list[Value]:
    read = list(body.outputs)
    for node in body.walk():
        read += [*node.operands, *(value for graph in node.subgraphs for value in graph.outputs)]
        if node.body is not None and node.definition is None:
            read += _weights_in(node.body)
    return [value for value in dict.fromkeys(read) if value.data is not None and is_weight(value.data)]


def location_of(node: Node) -> str:
    return (node.source.name if node.source and not node.is_fused else "") or node.name


def _mismatch(value: Value, op: Op) -> InternalError | InvalidProgramError:
    # Lowerings broadcast a scale or a bias both ways, where ONNX lets it broadcast only to the main operand.
    pairs = zip(reversed(value.shape or ()), reversed(op.shape), strict=False)
    sizes = [(size, own) for size, own in pairs if size == 1 or dims.is_static([size, own])]
    is_wider = (value.rank or 0) < op.rank or any(size == 1 != own for size, own in sizes)
    if value.dtype == op.dtype and is_wider and all(size in (1, own) for size, own in sizes):
        return InvalidProgramError(f"its operands broadcast to {op.type}, but its result must be {value.type_text}")
    return InternalError(f"{value.name!r} should be {value.type_text}, but was lowered to {op.type}")
