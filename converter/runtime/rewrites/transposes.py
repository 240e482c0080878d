"""Reads and makes transposes."""

from collections.abc import Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir


def transposed(value: Any, order: Sequence[int]) -> ir.Value:
    """One transpose at most, even if `value` is the result of others."""
    while (earlier := transposition(value)) is not None:
        value, order = value.owner.operands[0], [earlier[axis] for axis in order]
    return value if list(order) == sorted(order) else stablehlo.transpose(value, order)


def transposition(value: ir.Value) -> tuple[int, ...] | None:
    """The permutation, if `value` is the result of a transpose."""
    owner = mlir.producer(value, "stablehlo.transpose")
    return None if owner is None else tuple(mlir.attribute(owner, "permutation"))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))
