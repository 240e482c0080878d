"""Turns a static module into LiteRT's graphs, op by op.

A value may be smaller than its type says, with 1 for each axis along which it repeats. LiteRT's elementwise ops
broadcast by themselves, so only the others need it spread out.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from jaxlib.mlir import ir

from converter.errors import UnsupportedDataTypeError, UnsupportedOpError
from converter.export.lowered import refusal
from converter.export.tflite import arithmetic, indexing, moves, products, reductions, windows
from converter.export.tflite.element_types import carried, carrier, converted, rounded
from converter.export.tflite.graph import FLOAT32, SCOPE, Graph, Shape, Tensor, constant, emit, emit_many
from converter.graph.data import Data
from converter.runtime import mlir
from converter.runtime.attributes import attributes_of, combiner, is_descending, scope_of
from converter.runtime.signature import Signature

TOP_K = "top_k"
"""The target of the custom calls that stand for `chlo.top_k`."""
_MOST_SOFTMAX_AXES = 6
_ADVICE = "Cut the model with --in-nodes or --out-nodes, or choose another --emit."

Values = dict[ir.Value, Tensor]


def translate(module: ir.Module, weights: Mapping[str, Data]) -> Graph:
    signature, translator = Signature.of(main := mlir.main_function(module)), _Translator(module)
    for info in (*signature.inputs, *signature.outputs):
        translator.attempt(f"a tensor of {info.dtype}", info.name, carrier, info.dtype)
    inputs = [Tensor(_static(info.shape), info.dtype) for info in signature.inputs]
    arguments = [*inputs]
    for position, info in signature.weights.items():
        arguments.insert(position, Tensor(_static(info.shape), info.dtype, read=weights[info.name].array))
    results = translator.block(mlir.body(main), list(map(_carried_if_possible, arguments)), {})
    if translator.refused:
        raise refusal("LiteRT", translator.refused, _ADVICE)
    outputs = [arithmetic.cast(y, info.dtype) for y, info in zip(results, signature.outputs, strict=True)]
    return _graph("main", inputs, outputs)


class _Translator:
    def __init__(self, module: ir.Module) -> None:
        self.refused: list[tuple[str, str, str]] = []
        self._symbols = ir.SymbolTable(module.operation)
        self._decompositions: dict[str, Graph] = {}

    def attempt(self, name: str, scope: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """None if it is refused, so that one message can list all that LiteRT lacks."""
        token = SCOPE.set(scope)
        try:
            return function(*arguments)
        except (UnsupportedOpError, UnsupportedDataTypeError) as error:
            self.refused.append((name, scope, str(error)))
            return None
        finally:
            SCOPE.reset(token)

    def block(self, block: ir.Block, arguments: Sequence[Tensor], outer: Values, scope: str = "") -> list[Tensor]:
        """`scope`, if given, stands for those of all its ops."""
        values = outer | dict(zip(block.arguments, arguments, strict=True))
        *operations, end = (view.operation for view in block.operations)
        for op in operations:
            made = self.attempt(op.name, scope or scope_of(op), self._results, op, values)
            made = [Tensor(tuple(y.type.shape), FLOAT32) for y in op.results] if made is None else made
            values.update(zip(op.results, made, strict=True))
        return [moves.broadcast(values[y], y.type.shape) for y in end.operands]

    def _results(self, op: ir.Operation, values: Values) -> Sequence[Tensor]:
        name = op.name.removeprefix("stablehlo.")
        for x in (*op.operands, *op.results):
            carrier(mlir.dtype_of(x.type))
        # After a refusal, types may be those of its stand-in.
        compact = [values[x] if not self.refused else _like(x) for x in op.operands]
        if not any(map(mlir.count, op.results)):
            return [constant(np.zeros(y.type.shape, _like(y).dtype)) for y in op.results]
        given, shape, dtype = attributes_of(op), tuple(op.results[0].type.shape), mlir.dtype_of(op.results[0].type)
        if name in arithmetic.EXACT:
            return [arithmetic.EXACT[name](*compact, **given)]
        if name in arithmetic.ROUNDED:
            return [rounded(arithmetic.ROUNDED[name](*compact), dtype)]
        match name:
            case "optimization_barrier":
                return compact
            case "convert":
                return [converted(compact[0], dtype)]
            case "constant":
                return [constant(_compacted(given["value"]), carrier(dtype))]
            case "iota":
                line = moves.replaced([1] * len(shape), axis := given["iota_dimension"], shape[axis])
                return [constant(np.arange(shape[axis]).astype(dtype).reshape(line), carrier(dtype))]
            case "broadcast_in_dim":
                return [_aligned(compact[0], given["broadcast_dimensions"], len(shape))]
            case "transpose":
                return [moves.transpose(compact[0], given["permutation"])]
        operands = [moves.broadcast(x, value.type.shape) for x, value in zip(compact, op.operands, strict=True)]
        if name in _MOVES:
            return [_MOVES[name](shape, *operands, **given)]
        if name in _PRODUCTS:
            wide = (arithmetic.cast(x, carrier(dtype)) for x in operands)
            return [rounded(_ranked(_PRODUCTS[name](shape, *wide, **given), shape), dtype)]
        match name:
            case "reduce" | "reduce_window" | "scatter":
                return [rounded(_folded(op, operands, shape, given), dtype)]
            case "sort":
                axis = given.get("dimension", -1) % len(shape)
                return reductions.sort(operands, axis, shape[axis], descending=is_descending(op))[0]
            case "custom_call" if given["call_target_name"] == TOP_K:
                (largest,), places = reductions.sort(operands, len(shape) - 1, shape[-1], descending=True)
                return [largest, places]
            case "composite":
                return self._composite(op, operands, given)
            case "if" | "while":
                return self._control_flow(op, operands, values)
        raise UnsupportedOpError(given.get("call_target_name", ""))

    def _composite(self, op: ir.Operation, operands: list[Tensor], given: Mapping[str, Any]) -> Sequence[Tensor]:
        name, callee, attributes = given["name"], given["decomposition"], given.get("composite_attributes", {})
        body, dtype = mlir.body(self._symbols[callee].operation), mlir.dtype_of(op.results[0].type)
        if name.startswith("hlir."):
            own = _own_op(name, operands, attributes)
            return [rounded(own, dtype)] if own else self.block(body, operands, {}, SCOPE.get())
        if callee not in self._decompositions:
            inputs = [Tensor(tuple(x.type.shape), mlir.dtype_of(x.type)) for x in op.operands]
            results = self.block(body, list(map(carried, inputs)), {}, SCOPE.get())
            self._decompositions[callee] = _graph(callee, inputs, _as_declared(results, op.results))
        graph, packed = self._decompositions[callee], bytes(flexbuffers.Dumps(attributes))
        options = {"name": name, "compositeAttributes": packed, "decompositionSubgraphIndex": graph}
        results = emit_many("STABLEHLO_COMPOSITE", _as_declared(operands, op.operands), graph.outputs, **options)
        return list(map(carried, results))

    def _control_flow(self, op: ir.Operation, operands: list[Tensor], values: Values) -> Sequence[Tensor]:
        """A graph of LiteRT sees only its inputs, so what a region reads from outside is passed to it."""
        read = dict.fromkeys(x for inner in mlir.nested_operations(op) for x in inner.operands if x in values)
        captured = [x for x in read if not values[x].read]
        state = operands if op.name == "stablehlo.while" else []
        passed = [*state, *(values[x] for x in captured)]

        def subgraph(region: ir.Region, *, is_body: bool = False) -> Graph:
            inputs = [Tensor(x.shape, x.dtype) for x in passed]
            own, rest = inputs[: len(state)], inputs[len(state) :]
            outer = {x: values[x] for x in read} | dict(zip(captured, rest, strict=True))
            results = self.block(region.blocks[0], own, outer)
            return _graph(SCOPE.get(), inputs, results, unchanged=rest if is_body else [])

        first = subgraph(op.regions[0])
        if op.name == "stablehlo.if":
            branches = {"thenSubgraphIndex": first, "elseSubgraphIndex": subgraph(op.regions[1])}
            return emit_many("IF", [*operands, *passed], first.outputs, **branches)
        body = subgraph(op.regions[1], is_body=True)
        return emit_many("WHILE", passed, passed, condSubgraphIndex=first, bodySubgraphIndex=body)[: len(state)]


def _own_op(name: str, operands: Sequence[Tensor], attributes: Mapping[str, Any]) -> Tensor | None:
    """The op that LiteRT has for one of our composites."""
    match name.removeprefix("hlir."), operands:
        case "gelu", [x] if attributes.get("approximate") in ("none", "tanh"):
            return arithmetic.elementwise("GELU", None, x, approximate=attributes["approximate"] == "tanh")
        case "hard_swish", [x]:
            return arithmetic.elementwise("HARD_SWISH", None, x)
        case "softmax", [x] if len(axes := attributes.get("axes", ())) == 1:
            order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
            rows = moves.transpose(x, order)
            # XNNPACK fails to load a softmax of more axes.
            flat = (
                rows
                if rows.rank <= _MOST_SOFTMAX_AXES
                else moves.reshape(rows, [math.prod(rows.shape[:-1]), rows.shape[-1]])
            )
            weights = moves.reshape(emit("SOFTMAX", [flat], flat.shape, beta=1.0), rows.shape)
            return moves.transpose(weights, np.argsort(order).tolist())
    return None


def _folded(op: ir.Operation, operands: Sequence[Tensor], shape: Shape, given: dict[str, Any]) -> Tensor:
    name = combiner(op.regions[0]) if len(op.results) == 1 else None
    if op.name == "stablehlo.scatter" and name:
        return indexing.scatter(operands[0], operands[1], operands[2], name, given["scatter_dimension_numbers"])
    if name not in arithmetic.COMBINERS:
        raise UnsupportedOpError("LiteRT combines only by a sum, a product, a maximum or a minimum")
    x, initial = operands
    if not x.size:
        return _ranked(initial, shape)
    if op.name == "stablehlo.reduce_window":
        return windows.reduce_window(x, initial, name, **given)
    # The initial value is the identity, as the Builder requires.
    return moves.reshape(reductions.reduce(x, name, given["dimensions"]), shape)


def _pad(shape: Shape, x: Tensor, fill: Tensor, **amounts: Sequence[int]) -> Tensor:
    if not x.size:
        return _ranked(fill, shape)
    x = moves.dilate(x, fill, amounts["interior_padding"])
    return moves.pad(x, fill, amounts["edge_padding_low"], amounts["edge_padding_high"])


_MOVES: dict[str, Callable[..., Tensor]] = {
    "reshape": lambda shape, x: moves.reshape(x, shape),
    "concatenate": lambda _, *parts, dimension: moves.concatenate(parts, dimension),
    "slice": lambda _, x, *, start_indices, limit_indices, strides: moves.part(
        x, start_indices, limit_indices, strides
    ),
    "pad": _pad,
    "reverse": lambda _, x, *, dimensions: moves.reverse(x, dimensions),
    "gather": indexing.gather,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
}
_PRODUCTS: dict[str, Callable[..., Tensor]] = {"dot_general": products.dot_general, "convolution": products.convolution}


def _graph(name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], unchanged: Sequence[Tensor] = ()) -> Graph:
    """Each output but the `unchanged` ones is the result of an op of its own."""
    distinct: list[Tensor] = []
    for y in outputs:
        copy = emit_many("RESHAPE", moves.reshape_operands(y, y.shape), [y])[0] if y.size else Tensor(y.shape, y.dtype)
        distinct.append(y if y.op and y not in distinct else copy)
    return Graph(name, tuple(inputs), (*distinct, *unchanged))


def _aligned(x: Tensor, axes: Sequence[int], rank: int) -> Tensor:
    sizes = dict(zip(axes, x.shape, strict=True))
    return moves.reshape(moves.transpose(x, np.argsort(axes).tolist()), [sizes.get(axis, 1) for axis in range(rank)])


def _ranked(x: Tensor, shape: Shape) -> Tensor:
    return moves.reshape(x, x.shape or [1] * len(shape))


def _compacted(array: np.ndarray) -> np.ndarray:
    is_uniform = array.tobytes() == array.flat[0].tobytes() * array.size
    return array.flat[0].reshape([1] * array.ndim) if is_uniform else array


def _like(value: ir.Value) -> Tensor:
    return Tensor(tuple(value.type.shape), carrier(mlir.dtype_of(value.type)))


def _as_declared(xs: Sequence[Tensor], values: Sequence[ir.Value]) -> list[Tensor]:
    return [arithmetic.cast(x, mlir.dtype_of(value.type)) for x, value in zip(xs, values, strict=True)]


def _carried_if_possible(x: Tensor) -> Tensor:
    """The ops that read a tensor of another type are refused, each with its own scope."""
    try:
        return carried(x)
    except UnsupportedDataTypeError:
        return x


def _static(shape: Sequence[int | None]) -> Shape:
    return tuple(size or 0 for size in shape)
