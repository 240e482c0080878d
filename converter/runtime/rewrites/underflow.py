"""Keeps the subnormal numbers that an exponential gives, for the logarithms and divisions that make them large again.

A CPU under XLA takes them for 0, so the logarithm of a softmax would be -inf from a gap of 87 on, not from 104.
Such a chain is computed once more, lifted by a power of two, and that is read where the values are tiny.
"""

import math
from collections.abc import Callable

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.rewrites.grouping import is_softmax_sum

Lifted = Callable[[ir.Value], ir.Value]

_LIFT = 2.0**64
_MOVES = "reshape transpose broadcast_in_dim slice select negate abs maximum minimum".split()
_MAGNIFIED_OPERAND = {"log": 0, "sqrt": 0, "rsqrt": 0, "power": 0, "divide": 1}


def keep_subnormals(module: ir.Module) -> None:
    tiny: dict[ir.Value, ir.Operation] = {}
    magnifiers = []
    for operation in mlir.nested_operations(module.operation):
        if (port := _MAGNIFIED_OPERAND.get(_kind(operation))) is not None and operation.operands[port] in tiny:
            magnifiers.append(operation)
        elif _may_be_tiny(operation, [value in tiny for value in operation.operands]):
            tiny[operation.result] = operation

    needed = {value for operation in magnifiers for value in operation.operands}
    for value, operation in reversed(tiny.items()):
        needed.update(operation.operands if value in needed else ())
    made: dict[ir.Value, ir.Value] = {}

    def lifted(value: ir.Value) -> ir.Value:
        return made.get(value) or (_times(value, _LIFT) if _is_wide_float(value) else value)

    for value, operation in tiny.items():
        if value in needed:
            with ir.InsertionPoint(operation), operation.location:
                made[value] = _lifted_result(operation, lifted, [each in tiny for each in operation.operands])
    for operation in magnifiers:
        with ir.InsertionPoint(operation), operation.location:
            operation.result.replace_all_uses_with(_magnified(operation, lifted))


def _kind(operation: ir.Operation) -> str:
    return operation.name.removeprefix("stablehlo.")


def _is_wide_float(value: ir.Value) -> bool:
    return isinstance(value.type.element_type, ir.F32Type | ir.F64Type)


def _may_be_tiny(operation: ir.Operation, are_tiny: list[bool]) -> bool:
    match kind := _kind(operation):
        case "exponential":
            return _is_wide_float(operation.result)
        case "reduce" if are_tiny == [True, False]:
            is_sum = [_kind(inner.operation) for inner in mlir.body(operation).operations] == ["add", "return"]
            return is_sum and not is_softmax_sum(operation)
        case "add" | "subtract":
            return all(are_tiny)
    return any(are_tiny) and kind in (*_MOVES, "multiply", "divide")


def _lifted_result(operation: ir.Operation, lifted: Lifted, are_tiny: list[bool]) -> ir.Value:
    operands, kind = list(operation.operands), _kind(operation)
    if kind == "exponential":
        root = _times(stablehlo.exponential(_times(operands[0], 0.5)), math.sqrt(_LIFT))
        return _as_if_subnormal(stablehlo.multiply(root, root))
    if kind in ("multiply", "divide"):
        operands[are_tiny.index(True)] = lifted(operands[are_tiny.index(True)])
        return _as_if_subnormal(mlir.copy_with(operation, operands, operation.result.type).result)
    return mlir.copy_with(operation, list(map(lifted, operands)), operation.result.type).result


def _as_if_subnormal(x: ir.Value) -> ir.Value:
    """Rounds away the bits that the number would not have without its lift."""
    limits = np.finfo(mlir.dtype_of(x.type))
    step = float(limits.smallest_normal) * _LIFT * float(limits.eps)
    rounded = _times(stablehlo.round_nearest_even(_times(x, 1 / step)), step)
    return stablehlo.select(_is_below(x, float(limits.smallest_normal) * _LIFT), rounded, x)


def _magnified(operation: ir.Operation, lifted: Lifted) -> ir.Value:
    def applied(*operands: ir.Value) -> ir.Value:
        return mlir.copy_with(operation, operands, operation.result.type).result

    operands, kind = list(operation.operands), _kind(operation)
    x = lifted(operands[_MAGNIFIED_OPERAND[kind]])
    if kind == "divide":
        result = applied(lifted(operands[0]), x)
    else:
        correction = applied(mlir.filled(x, 1 / _LIFT), *operands[1:])
        result = (stablehlo.add if kind == "log" else stablehlo.multiply)(applied(x, *operands[1:]), correction)
    # From here on, terms that were taken for 0 are below the last bit.
    limits = np.finfo(mlir.dtype_of(x.type))
    is_tiny = _is_below(x, float(limits.smallest_normal) * _LIFT / float(limits.eps))
    return stablehlo.select(is_tiny, result, applied(*operands))


def _times(x: ir.Value, number: float) -> ir.Value:
    return stablehlo.multiply(x, mlir.filled(x, number, x.type.shape))


def _is_below(x: ir.Value, number: float) -> ir.Value:
    return mlir.compare(stablehlo.abs(x), "LT", mlir.filled(x, number, x.type.shape))
