"""Keeps XLA from regrouping float arithmetic, which it does as if nothing could overflow.

It would turn (x * 512) * 512 into x * inf in float16, (x / y) / z into x / (y * z), (x + c) - c into x, and
log(x ** y) into log(|x|) * y.
"""

import math

import ml_dtypes
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir

_SUMS = ("stablehlo.add", "stablehlo.subtract")
_PRODUCTS = ("stablehlo.multiply", "stablehlo.divide")
_GROWTHS = ("stablehlo.exponential", "stablehlo.power")
_FUNCTIONS = ("stablehlo.log", "stablehlo.power", "stablehlo.sqrt", "stablehlo.rsqrt")
_SPREADS = ("stablehlo.broadcast_in_dim",)
_MOVES = ("stablehlo.reshape", "stablehlo.transpose")


def keep_grouping(module: ir.Module) -> None:
    """Only the operands that XLA would take apart are hidden, since that may also hide them from its libraries."""
    # The values that XLA folds into constants, and single numbers that are spread over a tensor.
    uniform: set[ir.Value] = set()

    def applies_number(operation: ir.Operation | None, names: tuple[str, ...]) -> bool:
        return operation is not None and operation.name in names and not uniform.isdisjoint(operation.operands)

    for operation in mlir.nested_operations(module.operation):
        name, operands = operation.name, list(operation.operands)
        if uniform.issuperset(operands) or (name == "stablehlo.broadcast_in_dim" and mlir.count(operands[0]) == 1):
            uniform.update(operation.results)
        elif _undoes_its_operand(operation):
            hide_operand(operation, 0)
        elif name in (*_SUMS, *_PRODUCTS) and isinstance(operation.result.type.element_type, ir.FloatType):
            inner, family = list(map(_maker, operands)), _SUMS if name in _SUMS else _PRODUCTS
            both_scaled = all(applies_number(each, _PRODUCTS) for each in inner)
            for position, maker in enumerate(inner):
                # A number is merged with the next one, or moves to a factor that is spread and so cheaper to scale.
                draws_number = family == _PRODUCTS and _maker(operands[1 - position], _SPREADS) is not None
                is_chain = (draws_number or applies_number(operation, family)) and applies_number(maker, family)
                is_fraction = name == "stablehlo.divide" and maker is not None and maker.name == name
                is_switch = family == _PRODUCTS and _is_truth_value(operands[position])
                if operands[position] not in uniform and (both_scaled or is_chain or is_fraction or is_switch):
                    hide_operand(operation, position)
            if family == _PRODUCTS and _maker(operands[1], _GROWTHS):
                hide_operand(operation, 1)
            with ir.InsertionPoint(operation), operation.location:
                if name == "stablehlo.divide":
                    _keep_division(operation, is_uniform=operands[1] in uniform)
                elif name == "stablehlo.subtract" and _maker(operands[0], _PRODUCTS) and _maximum(operands[1]):
                    _round_before_shift(operation)


def _undoes_its_operand(operation: ir.Operation) -> bool:
    """As a logarithm does a power. Before a large reduction, a cast would also cancel a rounding to bfloat16."""
    x = operation.operands[0]
    if operation.name == "stablehlo.convert":
        return isinstance(x.type.element_type, ir.BF16Type) and _maker(x, ("stablehlo.convert",)) is not None
    return operation.name in _FUNCTIONS and _maker(x, (*_GROWTHS, *_FUNCTIONS, *_PRODUCTS)) is not None


def _is_truth_value(factor: ir.Value) -> bool:
    """A product with one would become a choice, which gives 0 for NaN times false."""
    cast = _maker(factor, ("stablehlo.convert",))
    return cast is not None and mlir.dtype_of(cast.operands[0].type).kind == "b"


def hide_operand(operation: ir.Operation, position: int) -> None:
    """More bits than any type has: that changes no number, and XLA still fuses it with its neighbours."""
    if isinstance((operand := operation.operands[position]).type.element_type, ir.FloatType):
        with ir.InsertionPoint(operation), operation.location:
            operation.operands[position] = stablehlo.reduce_precision(operand, 11, 52)


def _round_before_shift(shift: ir.Operation) -> None:
    """A fused multiply-subtract would leave the rounding error of a huge score, whose exponential is 0 or infinite."""
    score, peak = shift.operands
    # The limit is infinite, which the compiler cannot tell.
    limit = stablehlo.add(stablehlo.abs(peak), mlir.filled(peak, math.inf))
    shift.operands[0] = stablehlo.minimum(score, limit)


def _keep_division(division: ir.Operation, *, is_uniform: bool) -> None:
    """XLA multiplies by the inverse of a constant or broadcast divisor, even where that is 0 or infinite.

    In float16, ordinary numbers have such inverses. Wider types keep the faster way for norms and softmax.
    """
    dividend, divisor = division.operands
    spread = mlir.producer(divisor, "stablehlo.broadcast_in_dim")
    if not is_uniform and (spread is None or _has_ordinary_inverse(spread.operands[0])):
        return
    least = float(ml_dtypes.finfo(mlir.dtype_of(divisor.type)).smallest_normal)
    if not least <= abs(mlir.splat(divisor if spread is None else spread.operands[0]) or 0) <= 1 / least:
        # This is no constant, and gives the same quotient.
        division.operands[1] = stablehlo.select(mlir.compare(dividend, "NE", dividend), dividend, divisor)


def _has_ordinary_inverse(divisor: ir.Value) -> bool:
    """A root has one, and so has the sum of a softmax whose exponents are shifted by their maximum."""
    if isinstance(divisor.type.element_type, ir.F16Type):
        return False
    total = _maker(divisor, ("stablehlo.reduce",))
    return bool((total and softmax_peak(total)) or _maker(divisor, ("stablehlo.sqrt",)))


def softmax_peak(total: ir.Operation) -> ir.Operation | None:
    """If a reduction adds up exponentials that are shifted by their maximum, so that one of them is 1: that maximum."""
    terms = _unmasked(total.operands[0])
    power = _maker(terms, ("stablehlo.exponential",))
    shift = power and _maker(power.operands[0], ("stablehlo.subtract",))
    peak = shift and _maximum(shift.operands[1])
    if not peak:
        return None
    is_rearranged = peak.operands[0].type.shape != terms.type.shape
    return peak if is_rearranged or peak.attributes["dimensions"] == total.attributes["dimensions"] else None


def _maximum(value: ir.Value) -> ir.Operation | None:
    """The reduction by maximum that a value is spread from."""
    spread = mlir.producer(value, "stablehlo.broadcast_in_dim")
    reduction = spread and _maker(_unmasked(spread.operands[0]), ("stablehlo.reduce",))
    return reduction if reduction and mlir.body(reduction).operations[0].operation.name == "stablehlo.maximum" else None


def _unmasked(value: ir.Value) -> ir.Value:
    """Padding is masked before a sum, and an infinite maximum before it is subtracted."""
    while mask := mlir.producer(value, "stablehlo.select"):
        value = mask.operands[1]
    return value


def _maker(value: ir.Value, names: tuple[str, ...] = (*_SUMS, *_PRODUCTS)) -> ir.Operation | None:
    while (move := mlir.producer(value, *_MOVES)) is not None:
        value = move.operands[0]
    return mlir.producer(value, *names)
