"""Follows the small integer tensors that hold shapes back to formulas over the true sizes."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir

from converter import dims
from converter.dims import Size
from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.padding.assumptions import Assumptions


class _Comparison(NamedTuple):
    """It is decided only if its answer matters, since each answer narrows the calls that a module serves."""

    left: Size
    direction: str
    right: Size


class SizeArithmetic:
    def __init__(self, assumptions: Assumptions) -> None:
        self._assume = assumptions
        self.known: dict[ir.Value, list[Any]] = {}
        """The elements of scalars and vectors."""
        self._elementwise: dict[str, Callable[..., Size]] = {
            "add": operator.add,
            "subtract": operator.sub,
            "multiply": operator.mul,
            "divide": self._quotient,
            "remainder": self._remainder,
            "minimum": dims.minimum,
            "maximum": dims.maximum,
            "clamp": lambda low, x, high: dims.minimum(dims.maximum(x, low), high),
            "sign": lambda x: dims.maximum(dims.minimum(x, 1), -1),
            "and": lambda a, b: assumptions.pinned(a) & assumptions.pinned(b),
            "or": lambda a, b: assumptions.pinned(a) | assumptions.pinned(b),
        }

    def sizes(self, value: ir.Value) -> list[Size]:
        return [self._assume.simplest(self._number(each)) for each in self._elements(value)]

    def _elements(self, value: ir.Value) -> list[Any]:
        if value not in self.known:
            if isinstance(value.owner, ir.Block) or value.type.rank > 1:
                raise UnsupportedOpError("one of its sizes depends on data")
            self.known[value] = self._computed(value.owner.operation, mlir.count(value))
        return self.known[value]

    def _computed(self, operation: ir.Operation, count: int) -> list[Any]:
        name = operation.name.removeprefix("stablehlo.")
        if (numbers := mlir.integers(operation.results[0])) is not None:
            return [int(number) for number in numbers]
        if name not in (*self._elementwise, "concatenate", "slice", "reshape", "broadcast_in_dim", *_OWN_RULES):
            raise UnsupportedOpError("one of its sizes depends on data")
        operands = [self._elements(value) for value in operation.operands]
        if name == "concatenate":
            return [each for operand in operands for each in operand]
        if name == "slice":
            ends = (mlir.attribute(operation, key)[0] for key in ("start_indices", "limit_indices", "strides"))
            return operands[0][slice(*ends)]
        operands = [operand * count if len(operand) == 1 else operand for operand in operands]
        rows = list(zip(*operands, strict=True))
        match name:
            case "reshape" | "broadcast_in_dim":
                return operands[0]
            case "select":
                return [self._selected(*row) for row in rows]
            case "compare":
                direction = str(mlir.attribute(operation, "comparison_direction")).split()[-1].rstrip(">")
                return [_Comparison(self._number(a), direction, self._number(b)) for a, b in rows]
            case "convert":
                return [self._converted(self._number(x), mlir.dtype_of(operation.result.type)) for x in operands[0]]
        return [self._elementwise[name](*map(self._number, row)) for row in rows]

    def _number(self, element: Any) -> Size:
        if not isinstance(element, _Comparison):
            return element
        left, direction, right = element
        if direction in ("EQ", "NE"):
            return int(self._assume.are_equal(left, right) == (direction == "EQ"))
        margin = left - right if direction in ("GE", "GT") else right - left
        return int(self._assume.holds(margin - (direction in ("GT", "LT"))))

    def _selected(self, condition: Any, first: Any, second: Any) -> Size:
        first, second = self._number(first), self._number(second)
        # Broadcasting spells the common size of a and b as select(a == 1, b, a).
        if self._assume.look_equal(first, second):
            return self._assume.common(first, second)
        if condition == _Comparison(second, "EQ", first):
            return second
        return first if self._assume.pinned(self._number(condition)) else second

    def _converted(self, size: Size, dtype: np.dtype) -> Any:
        if dtype == np.bool:
            return _Comparison(size, "NE", 0)
        if dtype.kind not in "iu":
            raise UnsupportedOpError("one of its sizes is computed from floats")
        self._assume.require(size - int(np.iinfo(dtype).min), int(np.iinfo(dtype).max) - size)
        return size

    def _quotient(self, left: Size, right: Size) -> Size:
        """Rounded towards zero."""
        left_sign, right_sign = (1 if self._assume.holds(each) else -1 for each in (left, right))
        self._assume.require(right * right_sign - 1)
        return (left * left_sign) // (right * right_sign) * left_sign * right_sign

    def _remainder(self, left: Size, right: Size) -> Size:
        remainder = left - self._quotient(left, right) * right
        # The maximum changes nothing, but lets later formulas know the sign.
        return dims.maximum(remainder, 0) if self._assume.holds(left) else remainder


_OWN_RULES = ("select", "compare", "convert")
