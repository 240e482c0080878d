"""Fused ops, each defined once by a Python function that states its mathematics."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import update_wrapper
from typing import Any

from converter import dims
from converter.dims import Dim, Shape
from converter.errors import InvalidParameterError, InvalidProgramError
from converter.graph.builder import GraphBuilder, active_builder
from converter.graph.inference import fresh_size
from converter.graph.ir import FUSED_DOMAIN, Graph, Node, Value
from converter.graph.schemas import schema_of

_MOST_CACHED_BODIES = 256


class FusedOp:
    """An op that stays whole. Calling it while a graph is being built adds one node.

    The positional parameters of the function are its operands, optional where they default to None. The keyword-only
    ones are its attributes: numbers, strings, booleans, or tuples of these. An attribute that is None is left out.
    """

    def __init__(
        self, function: Callable[..., Value | Sequence[Value]], name: str | None = None, domain: str = FUSED_DOMAIN
    ) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name, self.domain = name or function.__name__, domain
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        self.operands = tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)
        self.attributes = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        self._bodies: dict[object, Graph] = {}

    def __repr__(self) -> str:
        return f"{self.domain}.{self.name}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The result, or a list if the definition has several."""
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidParameterError(f"{self}{self._signature}: {error}") from None
        bound.apply_defaults()
        builder, given = active_builder.get(), bound.arguments
        operands = {
            name: value if isinstance(value, Value) else builder.literal(value)
            for name in self.operands
            if (value := given[name]) is not None
        }
        attrs = {name: tuple(given[name]) if isinstance(given[name], list) else given[name] for name in self.attributes}

        body = self.body(operands, attrs)
        back: dict[str, dims.Size] = {str(symbol): size for size, symbol in _inner_symbols(operands).items()}
        results = [Value(dtype=result.dtype, shape=_outer_shape(result.shape, back)) for result in body.outputs]
        written = {"operands": tuple(operands)} | {name: value for name, value in attrs.items() if value is not None}
        builder.append(Node(self.name, [*operands.values()], results, written, self.domain, body=body, definition=self))
        return results[0] if len(results) == 1 else results

    def body(self, operands: Mapping[str, Value], attrs: Mapping[str, Any]) -> Graph:
        """The definition traced for these types. Equal uses share one Graph, which must therefore never be changed."""
        inner = _inner_symbols(operands)
        types = {
            name: (v.dtype, v.shape and tuple(inner[s] if isinstance(s, Dim) else s for s in v.shape))
            for name, v in operands.items()
        }
        key = tuple(types.items()), repr(attrs)
        if key not in self._bodies:
            if len(self._bodies) >= _MOST_CACHED_BODIES:
                self._bodies.clear()
            with GraphBuilder() as builder:
                arguments = {name: builder.input(name, *type_) for name, type_ in types.items()}
                results = self.function(*map(arguments.get, self.operands), **attrs)
                body = builder.finish([results] if isinstance(results, Value) else results)
            _require_onnx_types(body)
            self._bodies[key] = body
        return self._bodies[key]


def fused_op(function: Callable[..., Value | Sequence[Value]]) -> FusedOp:
    """Makes a function the definition of the composite `hlir.<its name>`."""
    return FusedOp(function)


def _require_onnx_types(body: Graph) -> None:
    """The body is written as an ONNX function, so its ops must allow their operands' types."""
    for node in body.walk():
        for port, value in enumerate(node.inputs if (schema := schema_of(node.op_type, node.domain)) else ()):
            if schema and value and value.dtype is not None and not schema.allows(port, value.dtype):
                raise InvalidProgramError(f"{node.op_type}: ONNX does not allow {value.type_text} as its input {port}")


def _inner_symbols(operands: Mapping[str, Value]) -> dict[Dim, Dim]:
    """A body has symbols of its own, so that it can be shared, and can read each of them off one of its arguments."""
    outer = dict.fromkeys(size for value in operands.values() for size in value.shape or () if isinstance(size, Dim))
    return {size: dims.symbol(f"d{index}") for index, size in enumerate(outer)}


def _outer_shape(shape: Shape | None, back: dict[str, dims.Size]) -> Shape | None:
    def outer(size: dims.Size) -> dims.Size:
        known = all(symbol.name in back for symbol in dims.symbols(size))
        return dims.substitute(size, back) if known else fresh_size()

    return shape and tuple(map(outer, shape))
