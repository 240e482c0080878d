"""Matrices in the order in which the product kernel reads them, and the barrier that marks them in a module."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.kernel.library.product import packed_shape
from converter.runtime import mlir
from converter.runtime.stages.cutting import AT_LOAD, IN_EACH_RUN

_BARRIER, _BITS = "stablehlo.optimization_barrier", "scopefuse.packed_bits"
FLOAT_BITS = 32
_SWAPPED = (0, 2, 1, 3)
_UNPACKING = [
    f"stablehlo.{name}"
    for name in [
        *("transpose", "reshape", "slice", "broadcast_in_dim"),
        *("shift_left", "shift_right_arithmetic", "convert", "subtract", "multiply"),
    ]
]


class Packed(NamedTuple):
    """The weights of a product as the kernel takes them."""

    arrays: Sequence[ir.Value]
    """Floats; or words, scales and zeros; or for an input that may be bytes, also the totals and the zeros as i32."""
    bits: int

    @classmethod
    def of(cls, product: ir.Operation) -> "Packed | None":
        value = product.operands[1]
        while (unpacking := mlir.producer(value, *_UNPACKING)) is not None:
            value = unpacking.operands[0]
        barrier = mlir.producer(value, _BARRIER)
        if barrier is None or _BITS not in barrier.attributes:
            return None
        return cls(list(barrier.operands), mlir.attribute(barrier, _BITS).value)

    @property
    def takes_bytes(self) -> bool:
        return len(self.arrays) > 3


def behind_barrier(arrays: Sequence[ir.Value], bits: int) -> list[ir.Value]:
    """What leads to the barrier is done at load. What follows it is copied into each stage."""
    barrier = stablehlo.OptimizationBarrierOp(arrays).operation
    barrier.attributes[_BITS] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), bits)
    _mark(arrays, AT_LOAD)
    return list(barrier.results)


def mark_unpacking(weights: ir.Value) -> None:
    _mark([weights], IN_EACH_RUN)


def _mark(values: Sequence[ir.Value], attribute: str) -> None:
    pending = list(values)
    while pending:
        if not isinstance(owner := pending.pop().owner, ir.Block) and attribute not in owner.attributes:
            owner.attributes[attribute] = ir.UnitAttr.get()
            pending += () if _BITS in owner.attributes else owner.operands


def to_panels(matrix: ir.Value, groups: int, block: int | None = None) -> ir.Value:
    """`block` is the number of rows in a block, where it is not that of `packed_shape`."""
    rows, columns = matrix.type.shape
    blocks, panels, block, lanes = packed_shape(rows, columns, groups, block)
    grouped = mlir.reshaped(matrix, [rows, groups, columns // groups])
    whole = mlir.padded(grouped, [blocks * block - rows, 0, (panels * lanes - columns) // groups])
    return stablehlo.transpose(mlir.reshaped(whole, [blocks, block, panels, lanes]), _SWAPPED)


def from_panels(packed: ir.Value, groups: int, rows: int, columns: int) -> ir.Value:
    blocks, panels, block, lanes = packed.type.shape
    whole = mlir.reshaped(stablehlo.transpose(packed, _SWAPPED), [blocks * block, groups, panels // groups * lanes])
    return mlir.reshaped(stablehlo.slice(whole, [0] * 3, [rows, groups, columns // groups], [1] * 3), [rows, columns])
