"""Keeps the subnormal numbers that an exponential gives, for the logarithms and divisions that make them large again.

A CPU under XLA takes them for 0, so the logarithm of a softmax would be -inf from a gap of 87 on, not from 104.
Such a chain is computed once more in float64, and rounded after each op as float32 would round it.
"""

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.rewrites.grouping import is_softmax_sum

_MOVES = "reshape transpose broadcast_in_dim slice select negate abs maximum minimum".split()
_SUMS = ("add", "subtract")
_MAGNIFIED_OPERAND = {"log": 0, "sqrt": 0, "rsqrt": 0, "power": 0, "divide": 1}
_LIMITS = np.finfo(np.float32)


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
    wide: dict[ir.Value, ir.Value] = {}
    for value, operation in tiny.items():
        if value in needed:
            with ir.InsertionPoint(operation), operation.location:
                copy = _in_float64(operation, wide)
                wide[value] = copy if _kind(operation) in _MOVES else _as_if_float32(copy)
    for operation in magnifiers:
        with ir.InsertionPoint(operation), operation.location:
            operation.result.replace_all_uses_with(mlir.converted(_in_float64(operation, wide), np.float32))


def _kind(operation: ir.Operation) -> str:
    return operation.name.removeprefix("stablehlo.")


def _may_be_tiny(operation: ir.Operation, are_tiny: list[bool]) -> bool:
    if (kind := _kind(operation)) == "exponential":
        return mlir.is_float32(operation.result.type)
    if kind == "reduce":
        # Its combiner must be one op, whose type can simply be changed.
        is_plain = len(operation.results) == 1 and len(mlir.body(operation).operations) == 2
        return are_tiny[0] and is_plain and not is_softmax_sum(operation)
    return all(are_tiny) if kind in _SUMS else any(are_tiny) and kind in (*_MOVES, "multiply", "divide")


def _in_float64(operation: ir.Operation, wide: dict[ir.Value, ir.Value]) -> ir.Value:
    def widened(value: ir.Value) -> ir.Value:
        return wide.get(value) or (mlir.converted(value, np.float64) if mlir.is_float32(value.type) else value)

    result = mlir.tensor_type(operation.result.type.shape, np.float64)
    copy = mlir.copy_with(operation, list(map(widened, operation.operands)), result)
    if copy.regions:
        block = mlir.body(copy)
        for value in (*block.arguments, *(each for inner in block.operations for each in inner.results)):
            value.set_type(mlir.tensor_type([], np.float64))
    return copy.result


def _as_if_float32(x: ir.Value) -> ir.Value:
    step = mlir.filled(x, float(_LIMITS.smallest_subnormal))
    subnormal = stablehlo.multiply(stablehlo.round_nearest_even(stablehlo.divide(x, step)), step)
    is_subnormal = mlir.compare(stablehlo.abs(x), "LT", mlir.filled(x, float(_LIMITS.smallest_normal)))
    return stablehlo.select(is_subnormal, subnormal, stablehlo.reduce_precision(x, _LIMITS.nexp, _LIMITS.nmant))
