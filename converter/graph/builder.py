"""Builds graphs that are normal from the start: each node is simplified, typed and folded as it is added."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import numpy as np

from converter import dims
from converter.dims import Dim, Shape
from converter.errors import InternalError, InvalidProgramError, context
from converter.graph import folding, inference, simplification
from converter.graph.budget import Budget
from converter.graph.ir import SIZES_DOMAIN, Graph, Node, ScopePath, SourceOp, Value, active_sink
from converter.graph.names import unique_name
from converter.graph.schemas import Schema, is_float, numpy_type, onnx_type, schema_of

active_builder = cast("ContextVar[GraphBuilder]", active_sink)
"""The builder whose `with` block is open."""


class GraphBuilder:
    """Collects the nodes of one graph. Inside its `with` block, `op.X(...)` and the operators of `Value` add to it.

    A builder with a `parent` builds a subgraph, which may read the parent's values. With `simplify` off, nodes are
    typed but never folded or dropped.
    """

    def __init__(self, parent: GraphBuilder | None = None, *, simplify: bool = True) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.scope: ScopePath = parent.scope if parent else ()
        self.source: SourceOp | None = parent.source if parent else None
        self.simplify = simplify
        self.taken_names: dict[str, int] = parent.taken_names if parent else {}
        self.budget: Budget = parent.budget if parent else Budget()
        self._carriers: ChainMap[Dim, tuple[Value, int]] = parent._carriers.new_child() if parent else ChainMap()

    def __enter__(self) -> GraphBuilder:
        self._token = active_builder.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        active_builder.reset(self._token)

    @contextmanager
    def at(self, scope: ScopePath, source: SourceOp | None = None) -> Iterator[None]:
        """Nodes added inside belong to this scope, and are named after `source`."""
        before = self.scope, self.source
        self.scope, self.source = scope, source
        try:
            yield
        finally:
            self.scope, self.source = before

    def input(self, name: str, dtype: Any, shape: Shape | None) -> Value:
        value = Value(name, None if dtype is None else np.dtype(dtype), shape)
        self.inputs.append(value)
        self.know(value)
        return value

    def keep(self, value: Value) -> Value:
        """Makes an input of another graph an input of this one too."""
        self.inputs.append(value)
        self.know(value)
        return value

    def know(self, value: Value) -> None:
        """Lets `sizes` read symbolic dimensions off a value that this builder did not make."""
        for axis, size in enumerate(value.shape or ()):
            if isinstance(size, Dim) and size not in self._carriers:
                self._carriers[size] = value, axis

    def finish(self, outputs: Sequence[Value]) -> Graph:
        """The graph of the nodes that the outputs need."""
        graph = Graph(self.inputs, self.nodes, list(outputs))
        graph.remove_dead_nodes()
        return graph

    def emit(
        self,
        op_type: str,
        inputs: Sequence[Any],
        attrs: Mapping[str, Any] | None = None,
        *,
        outputs: int = 1,
        domain: str = "",
    ) -> list[Value]:
        """Adds an op and returns its results, which may be constants or values that already exist.

        An input is a Value, None, an array, or Python numbers and `Dim`s (alone or in lists). Numbers take the element
        type of the op's other inputs where the schema ties them, else int64, float32 or bool.
        """
        schema = schema_of(op_type, domain) if not domain else None
        values = self._operands(schema, inputs)
        given = {k: tuple(v) if isinstance(v, list) else v for k, v in (attrs or {}).items() if v is not None}
        node = Node(op_type, values, [Value() for _ in range(outputs)], given, domain)
        if schema:
            schema.require_complete(values, given, outputs)
            node.attrs = {**schema.defaults, **given}
        inference.infer(node)
        if schema and self.simplify and (results := simplification.simplify(node) or folding.fold(node)):
            return results
        return self.append(node).outputs

    def append(self, node: Node) -> Node:
        """Adds a node whose outputs are typed already."""
        node.scope, node.source = self.scope, self.source
        wanted = (self.source and self.source.name) or "/".join((*self.scope, node.op_type))
        node.name = unique_name(wanted, self.taken_names, "#")
        node.find_captures()
        for port, value in enumerate(node.outputs):
            value.producer = node
            value.name = value.name or f"{node.name}:{port}"
            self.know(value)
        self.nodes.append(node)
        return node

    def sizes(self, elements: Any, dtype: Any = np.int64) -> Value:
        """A tensor of integers and `Dim`s: a constant where all are static, else the output of a `Sizes` node."""
        array = np.array(elements, dtype=object)
        if dims.is_static(array.ravel()):
            try:
                return Value.of(array.astype(dtype))
            except OverflowError:
                raise InvalidProgramError(f"the sizes {array.tolist()} do not fit {np.dtype(dtype)}") from None
        read: dict[Dim, tuple[Value, int]] = {}
        for size in array.ravel():
            self._find_carriers(size, read)
        result = Value(dtype=np.dtype(dtype), shape=array.shape, sizes=array)
        sources = tuple((axis, size) for size, (_, axis) in read.items())
        self.append(Node("Sizes", [value for value, _ in read.values()], [result], {"sources": sources}, SIZES_DOMAIN))
        return result

    def can_read(self, size: dims.Size) -> bool:
        """Whether each symbol of a size is a dimension of some value in reach."""
        return all(dims.from_atom(symbol) in self._carriers for symbol in dims.symbols(size))

    def _find_carriers(self, size: dims.Size, read: dict[Dim, tuple[Value, int]]) -> None:
        """Prefers the symbols themselves, so that no inner value of a block is kept alive for its shape alone."""
        if not isinstance(size, Dim):
            return
        if self.can_read(size):
            read.update((part, self._carriers[part]) for part in map(dims.from_atom, dims.symbols(size)))
        elif size in self._carriers:
            read[size] = self._carriers[size]
        elif isinstance(call := size.atom, dims.Call):
            self._find_carriers(call.left, read)
            self._find_carriers(call.right, read)
        elif size.atom is None:
            for atom in (atom for monomial in size.terms for atom in monomial):
                self._find_carriers(dims.from_atom(atom), read)
        else:
            raise InternalError(f"no value in reach has the dimension {size}")

    def _operands(self, schema: Schema | None, inputs: Sequence[Any]) -> list[Value | None]:
        values = list(inputs)
        while values and values[-1] is None:
            values.pop()
        for port, given in enumerate(values):
            if given is not None and not isinstance(given, Value):
                values[port] = self.literal(given, _tied_type(schema, values, port))
        return values

    def literal(self, given: Any, dtype: np.dtype | None = None) -> Value:
        """The value of an array, or of Python numbers and `Dim`s, which take `dtype` if one is given."""
        if isinstance(given, np.ndarray | np.generic) and given.dtype != object:
            return Value.of(given)
        array = np.array(given)
        if dtype is not None and np.dtype(dtype) == object and array.dtype.kind in "biuf" and array.size:
            raise InvalidProgramError("it cannot compute with strings")
        if array.dtype == object:
            whole = self.sizes(array)
            return whole if dtype is None else self.emit("Cast", [whole], {"to": onnx_type(dtype)})[0]
        if dtype is None:
            dtype = np.dtype(np.float32 if is_float(array.dtype) else array.dtype) if array.size else np.dtype(np.int64)
        return Value.of(array.astype(dtype))


def _tied_type(schema: Schema | None, inputs: Sequence[Any], port: int) -> np.dtype | None:
    if schema is None:
        return None
    parameter = "T" if schema.onnx.name == "Pow" else schema.input_type(port)
    tied = (v.dtype for i, v in enumerate(inputs) if isinstance(v, Value) and schema.input_type(i) == parameter)
    return next(tied, None)


class _Ops:
    """`op.Relu(x)`, `op.Split(x, axis=1, num_outputs=2, outputs=2)`: any ONNX op, added to the active builder.

    The result is a Value, or a list where `outputs` is given. `to` and `dtype` also take NumPy types.
    """

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if (schema := schema_of(op_type)) is None:
            raise AttributeError(f"ONNX has no op {op_type!r}")

        def add(*inputs: Any, outputs: int | None = None, **attrs: Any) -> Any:
            for key in attrs.keys() & {"to", "dtype"}:
                attrs[key] = onnx_type(numpy_type(attrs[key]) if isinstance(attrs[key], int) else attrs[key])
            with context(op_type):
                schema.require_attributes({name: given for name, given in attrs.items() if given is not None})
            results = active_builder.get().emit(op_type, inputs, attrs, outputs=outputs or 1)
            return results if outputs else results[0]

        return add


op = _Ops()


def constant(elements: Any, dtype: Any = None) -> Value:
    """A value from an array, or from Python numbers and `Dim`s (as int64, float32 or bool unless `dtype` is given)."""
    if dtype is not None and isinstance(elements, np.ndarray | np.generic) and elements.dtype != object:
        elements = elements.astype(dtype)
    return active_builder.get().literal(elements, None if dtype is None else np.dtype(dtype))
