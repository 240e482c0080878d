"""`@expands`: a lowering that is written in simpler ONNX ops, and so gets their handling of symbolic sizes."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from converter import dims
from converter.dims import Dim, Size
from converter.errors import UnsupportedOpError
from converter.graph import Node, Value, op
from converter.graph.advice import how_to_fix
from converter.graph.builder import GraphBuilder
from converter.graph.inference import fresh_size
from converter.hlir import Op
from converter.lowering.emitter import Emitter, location_of
from converter.lowering.registry import lowers
from converter.lowering.weights import is_weight

Function = TypeVar("Function", bound=Callable[..., Any])


class _NotConstantError(UnsupportedOpError):
    def __init__(self, name: str, operand: Value) -> None:
        super().__init__(f"its input {name!r} must be constant. {how_to_fix(operand)}")
        self.name, self.operand = name, operand


def expands(*op_types: str) -> Callable[[Function], Function]:
    """The function takes the operands as Values of known rank, the attributes, and on request `results` and `node`.

    Weights arrive as inputs, not as constants, so that they are stored as the model has them.
    """

    def register(function: Function) -> Function:
        wanted = inspect.signature(function).parameters.keys() & {"results", "node"}

        @lowers(*op_types)
        def lower(*operands: Value, node: Node, emitter: Emitter, **attrs: Any) -> list[Op]:
            builder = _builder_in_scope(node, emitter)
            arguments: dict[Value, Op] = {}

            def stand_in(value: Value | None) -> Value | None:
                if value is None or value.sizes is not None or (value.data and not is_weight(value.data)):
                    return value
                lowered = emitter.op(value)
                known = value.shape or [fresh_size() for _ in lowered.shape]
                shape = [_most_telling(builder, *sizes) for sizes in zip(known, lowered.shape, strict=True)]
                argument = builder.input(value.name, lowered.dtype, tuple(shape))
                arguments[argument] = lowered
                return argument

            with builder:
                keywords = attrs | {name: node if name == "node" else node.outputs for name in wanted}
                stand_ins = list(map(stand_in, operands))
                try:
                    results = function(*stand_ins, **keywords)
                except _NotConstantError as error:
                    # Only the operand itself knows which of the model's inputs it comes from.
                    originals = dict(zip(stand_ins, operands, strict=True))
                    raise _NotConstantError(error.name, originals.get(error.operand, error.operand)) from None
                graph = builder.finish([results] if isinstance(results, Value) else results[: len(node.outputs)])
            return emitter.inline(graph, list(arguments.values()), location=location_of(node))

        return function

    return register


def _builder_in_scope(node: Node, emitter: Emitter) -> GraphBuilder:
    """A builder that can read those symbols around the node that have been lowered."""
    values = [*node.operands, *node.outputs]
    sizes = [size for value in values for size in value.shape or ()]
    sizes += [size for value in values if value.sizes is not None for size in value.sizes.ravel()]
    symbols = {dims.from_atom(symbol) for size in sizes if isinstance(size, Dim) for symbol in dims.symbols(size)}
    builder = GraphBuilder()
    builder.know(Value(shape=tuple(symbol for symbol in symbols if emitter.size(symbol) is not None)))
    return builder


def _most_telling(builder: GraphBuilder, inferred: Size, lowered: Size) -> Size:
    if not isinstance(lowered, Dim):
        return lowered
    return inferred if builder.can_read(inferred) else fresh_size()


def static_elements(operand: Value, name: str) -> list[Any]:
    if not operand.is_constant:
        raise _NotConstantError(name, operand)
    return operand.elements or []


def along(vector: Value, axis: int, x: Value) -> Value:
    """A vector, shaped to broadcast along one axis of `x`."""
    rank = len(x.known_shape)
    return op.Reshape(vector, [*vector.known_shape, *[1] * (rank - 1 - axis % rank)], allowzero=1)
