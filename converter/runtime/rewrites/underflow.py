"""Keeps the subnormal numbers that an exponential gives, for the logarithms, divisions and rankings that show them.

A CPU under XLA takes them for 0, so the logarithm of a softmax would be -inf from a gap of 87 on, not from 104.
Such a chain is computed once more, lifted by a power of two, and that is read where the values are tiny.
"""

import math

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.rewrites.grouping import softmax_peak

_LIFT = 2.0**64
_MOVES = "reshape transpose broadcast_in_dim slice select negate abs maximum minimum".split()
_LINEAR_NEAR_ZERO = ("tanh", "log_plus_one")
_PRODUCTS = ("multiply", "divide", "dot_general")
_RANKINGS = ("top_k", "sort")
_MAGNIFIED_OPERANDS = {kind: [0] for kind in ("log", "sqrt", "rsqrt", "power", "compare", *_RANKINGS)}
_MAGNIFIED_OPERANDS |= {"divide": [1], "multiply": [0, 1]}
"""An exponential may be huge as well, so its inverse may be tiny, and its product with a tiny one ordinary."""


class _Lifted(dict[ir.Value, ir.Value]):
    """Each value of a chain times `_LIFT`. Any other is simply multiplied."""

    def __missing__(self, value: ir.Value) -> ir.Value:
        return _times(value, _LIFT) if _is_wide_float(value) else value


def keep_subnormals(module: ir.Module) -> None:
    chains, magnifiers = _find(module)
    needed = {value for operation in magnifiers for value in operation.operands}
    for value, operation in reversed(chains.items()):
        needed.update(operation.operands if value in needed else ())
    lifted = _Lifted()
    for value, operation in chains.items():
        if value in needed:
            with ir.InsertionPoint(operation), operation.location:
                lifted[value] = _lifted_result(operation, lifted)
    for operation in reversed(magnifiers):
        with ir.InsertionPoint(operation), operation.location:
            if _kind(operation) in _RANKINGS:
                operation.results[1].replace_all_uses_with(_places(operation, lifted))
            else:
                operation.result.replace_all_uses_with(_magnified(operation, lifted))


def _find(module: ir.Module) -> tuple[dict[ir.Value, ir.Operation], list[ir.Operation]]:
    """The values that can be lifted with their exponential, and the ops that may make one of them large."""
    chains: dict[ir.Value, ir.Operation] = {}
    tiny: set[ir.Value] = set()
    magnifiers = []
    for operation in mlir.nested_operations(module.operation):
        kind, are_tiny = _kind(operation), [value in tiny for value in operation.operands]
        ports = _MAGNIFIED_OPERANDS.get(kind)
        is_exposed = ports and all(are_tiny[port] for port in ports)
        if kind == "multiply" and any(are_tiny):
            is_exposed = all(value in tiny or _is_shifted(value, tiny) for value in operation.operands)
        if is_exposed and _may_magnify(operation):
            magnifiers.append(operation)
        if _carries(operation, [value in chains for value in operation.operands]):
            chains[operation.result] = operation
            # A matrix product is lifted only for a dividend, or a norm after it would repeat a whole attention.
            tiny.update(operation.results if kind != "dot_general" and _carries(operation, are_tiny) else ())
    return chains, magnifiers


def _is_shifted(value: ir.Value, chain: set[ir.Value]) -> bool:
    """Plus or minus a number, an exponential is no longer tiny, but may be as huge as before."""
    shift = mlir.producer(value, "stablehlo.add", "stablehlo.subtract")
    return shift is not None and all(x in chain or _number(x) is not None for x in shift.operands)


def _number(value: ir.Value) -> float | None:
    spread = mlir.producer(value, "stablehlo.broadcast_in_dim")
    return mlir.splat(spread.operands[0] if spread else value)


def _may_magnify(operation: ir.Operation) -> bool:
    """A comparison does so only with 0, and a ranking only through the places that it gives."""
    if _kind(operation) == "compare":
        return _number(operation.operands[1]) == 0
    return _kind(operation) not in _RANKINGS or len(operation.results) > 1


def _kind(operation: ir.Operation) -> str:
    return operation.name.partition(".")[2]


def _is_wide_float(value: ir.Value) -> bool:
    return isinstance(value.type.element_type, ir.F32Type | ir.F64Type)


def _carries(operation: ir.Operation, given: list[bool]) -> bool:
    """Whether the op is an exponential, or keeps the `given` operands as small as they are."""
    match kind := _kind(operation):
        case "exponential" | "cosh" | "sinh":
            return _is_wide_float(operation.result)
        case "reduce" if given == [True, False]:
            is_sum = [_kind(inner.operation) for inner in mlir.body(operation).operations] == ["add", "return"]
            return is_sum and not softmax_peak(operation)
        case "add" | "subtract":
            return all(given)
        case "power":
            return given[0]
    return any(given) and kind in (*_MOVES, *_PRODUCTS, *_LINEAR_NEAR_ZERO) and _is_wide_float(operation.result)


def _lifted_result(operation: ir.Operation, lifted: _Lifted) -> ir.Value:
    operands, kind = list(operation.operands), _kind(operation)
    if kind in ("exponential", "power"):
        root = _times(_applied(operation, *operands[:-1], _times(operands[-1], 0.5)), math.sqrt(_LIFT))
        return _as_if_subnormal(stablehlo.multiply(root, root))
    if kind in ("cosh", "sinh"):
        return _times(_applied(operation, *operands), _LIFT)
    if kind in _LINEAR_NEAR_ZERO:
        x = lifted[operands[0]]
        return stablehlo.select(_is_below(x, 1), x, _times(_applied(operation, *operands), _LIFT))
    if kind in _PRODUCTS:
        port = int(kind != "divide" and operands[0] not in lifted)
        operands[port] = lifted[operands[port]]
        return _as_if_subnormal(_applied(operation, *operands))
    return _applied(operation, *(lifted[value] for value in operands))


def _as_if_subnormal(x: ir.Value) -> ir.Value:
    """Rounds away the bits that the number would not have without its lift."""
    limits = np.finfo(mlir.dtype_of(x.type))
    step = float(limits.smallest_normal) * _LIFT * float(limits.eps)
    rounded = _times(stablehlo.round_nearest_even(_times(x, 1 / step)), step)
    return stablehlo.select(_is_below(x, float(limits.smallest_normal) * _LIFT), rounded, x)


def _magnified(operation: ir.Operation, lifted: _Lifted) -> ir.Value:
    operands, kind = list(operation.operands), _kind(operation)
    if kind == "compare":
        return _applied(operation, lifted[operands[0]], operands[1])
    result, limits = _applied(operation, *operands), np.finfo(mlir.dtype_of(operation.result.type))
    for port in _MAGNIFIED_OPERANDS[kind]:
        x = lifted[operands[port]]
        if kind == "divide":
            kept = _applied(operation, lifted[operands[0]], x)
            if operands[0] not in lifted and not _was_half(operands[0]):
                # A dividend of 0 may have been subnormal as well, and NaN is better than a wrong 0.
                kept = stablehlo.select(mlir.compare(operands[0], "EQ", mlir.filled(x, 0)), result, kept)
        elif kind == "multiply":
            kept = _times(_applied(operation, x, operands[1 - port]), 1 / _LIFT)
        else:
            parts = (_applied(operation, part, *operands[1:]) for part in (x, mlir.filled(x, 1 / _LIFT)))
            kept = (stablehlo.add if kind == "log" else stablehlo.multiply)(*parts)
        # From here on, terms that were taken for 0 are below the last bit.
        result = stablehlo.select(_is_below(x, float(limits.smallest_normal) * _LIFT / float(limits.eps)), kept, result)
    return result


def _was_half(x: ir.Value) -> bool:
    """No float16 is subnormal in a wider type."""
    cast = mlir.producer(x, "stablehlo.convert")
    return cast is not None and isinstance(cast.operands[0].type.element_type, ir.F16Type)


def _places(ranking: ir.Operation, lifted: _Lifted) -> ir.Value:
    """Where the ranked numbers are 0, their order is that of the lifted ones. Elsewhere those may have overflowed."""
    plain, again = ranking.clone().operation, ranking.clone().operation
    again.operands[0] = lifted[ranking.operands[0]]
    ranked, places, *_ = plain.results
    return stablehlo.select(mlir.compare(ranked, "EQ", mlir.filled(ranked, 0)), again.results[1], places)


def _applied(operation: ir.Operation, *operands: ir.Value) -> ir.Value:
    return mlir.copy_with(operation, operands, operation.result.type).result


def _times(x: ir.Value, number: float) -> ir.Value:
    return stablehlo.multiply(x, mlir.filled(x, number, x.type.shape))


def _is_below(x: ir.Value, number: float) -> ir.Value:
    return mlir.compare(stablehlo.abs(x), "LT", mlir.filled(x, number, x.type.shape))
