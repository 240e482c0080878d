"""Keeps a NaN alive in a maximum or a minimum.

XLA hands large reductions on a CPU, and the arithmetic around them, to a library that uses the processor's own
comparison. On x86 that takes the next number in place of a NaN: a sum of ReLUs loses it, and a reduction by maximum
also forgets all that came before it.
"""

import math

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.rewrites.grouping import hide_operand, softmax_peak

_EXTREMES = ("stablehlo.maximum", "stablehlo.minimum")
_REDUCTIONS = ("stablehlo.reduce", "stablehlo.reduce_window")


def keep_nans(module: ir.Module) -> None:
    """Spells them in ways that the library does not take. A softmax stays with it: its sum is NaN whatever its peak."""
    operations = list(mlir.nested_operations(module.operation))
    peaks = {softmax_peak(each) for each in operations if each.name == "stablehlo.reduce"}
    for operation in operations:
        if operation.name not in _EXTREMES or not isinstance(operation.result.type.element_type, ir.FloatType):
            continue
        with ir.InsertionPoint(operation), operation.location:
            if (parent := operation.parent) is not None and parent.name in _REDUCTIONS:
                if parent not in peaks:
                    _hide_results(mlir.terminator(mlir.body(parent)))
            else:
                _clamp(operation)


def _hide_results(terminator: ir.Operation) -> None:
    for position in range(len(terminator.operands)):
        hide_operand(terminator, position)


def _clamp(extreme: ir.Operation) -> None:
    x, limit = extreme.operands
    if extreme.name == "stablehlo.maximum":
        clamped = stablehlo.clamp(limit, x, mlir.filled(x, math.inf))
    else:
        clamped = stablehlo.clamp(mlir.filled(x, -math.inf), x, limit)
    extreme.result.replace_all_uses_with(clamped)
    extreme.erase()
