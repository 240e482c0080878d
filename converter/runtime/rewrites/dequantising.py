"""Recognises (levels - zero) * scale in StableHLO, and tells along which runs a tensor only repeats its elements."""

from typing import Any, NamedTuple

import ml_dtypes
from jaxlib.mlir import ir

from converter.runtime import mlir

MOVES = ("stablehlo.reshape", "stablehlo.transpose")
_BROADCAST = "stablehlo.broadcast_in_dim"

Factors = list[tuple[int, bool]]
"""An axis as nested runs, the outermost first: the length of each, and whether it repeats one element."""


class Dequantised(NamedTuple):
    """All have the shape of the floats that they make."""

    levels: ir.Value
    zero: ir.Value | None
    scale: ir.Value | None
    """None where the levels are themselves the factor, in a product of integers."""

    @property
    def has_whole_zero(self) -> bool:
        """Whether the zero is known to be one of the levels."""
        if self.zero is None:
            return True
        source, limits = _origin(self.zero), ml_dtypes.iinfo(mlir.dtype_of(self.levels.type))
        if source.type.element_type == self.levels.type.element_type:
            return True
        return (known := mlir.integers(source)) is not None and all(limits.min <= n <= limits.max for n in known)

    def as_single(self) -> "Dequantised | None":
        """Bytes, with their zero and their scale as one element each. None for other levels, or where those vary."""
        zero, scale = (each and spread_source(each)[0] for each in (self.zero, self.scale))
        is_single = all(each is None or mlir.count(each) == 1 for each in (zero, scale))
        return Dequantised(self.levels, zero, scale) if is_single and self.levels.type.element_type.width == 8 else None


def dequantised(value: ir.Value) -> Dequantised | None:
    product = mlir.producer(value, "stablehlo.multiply")
    if product is None or not mlir.is_float32(value.type):
        return None
    for centred, scale in (list(product.operands), list(product.operands)[::-1]):
        if found := _centred(centred):
            return found._replace(scale=scale)
    return None


def signed_bytes(value: ir.Value) -> Dequantised:
    """The factor of a product of integers: unsigned bytes less 128, if it was made so, or else itself."""
    narrowing = mlir.producer(value, "stablehlo.convert")
    found = narrowing and _centred(narrowing.operands[0])
    if (
        found
        and found.zero
        and str(found.levels.type.element_type) == "ui8"
        and mlir.integers(_origin(found.zero)) == [128]
    ):
        return found
    return Dequantised(value, None, None)


def _centred(value: ir.Value) -> Dequantised | None:
    levels, zero = _unwidened(value), None
    if (difference := mlir.producer(levels, "stablehlo.subtract")) and _is_wide(levels):
        levels, zero = _unwidened(difference.operands[0]), difference.operands[1]
    return Dequantised(levels, zero, None) if _is_level(levels) else None


def moved_dequantised(value: ir.Value) -> Dequantised | None:
    """The same through reshapes and transposes, which it repeats on each part at the current insertion point."""
    if (move := mlir.producer(value, *MOVES)) is None:
        return dequantised(value)
    if (found := moved_dequantised(move.operands[0])) is None:
        return None
    parts: Any = (x and mlir.copy_with(move, [x], mlir.like(x, value.type.shape)).result for x in found)
    return Dequantised(*parts)


def spread_source(value: ir.Value) -> tuple[ir.Value, list[int]]:
    """What `value` is a broadcast of, or else itself; and the axes of `value` that those of the source became.

    Axes of size 1 are left out.
    """
    own = value, [axis for axis, size in enumerate(value.type.shape) if size != 1]
    op = mlir.producer(value, "stablehlo.broadcast_in_dim", "stablehlo.transpose", "stablehlo.optimization_barrier")
    if op is None or len(op.operands) != 1:
        return own
    source, axes = spread_source(op.operands[0])
    if op.name == "stablehlo.broadcast_in_dim":
        axes = [mlir.attribute(op, "broadcast_dimensions")[axis] for axis in axes]
    elif op.name == "stablehlo.transpose":
        axes = [list(mlir.attribute(op, "permutation")).index(axis) for axis in axes]
    return (source, axes) if mlir.count(source) < mlir.count(value) or not axes else own


def bits_of(levels: ir.Value) -> int:
    """Bytes that were masked, as those unpacked from a wider field are, have fewer than 8."""
    while (move := mlir.producer(levels, *MOVES)) is not None:
        levels = move.operands[0]
    if (masking := mlir.producer(levels, "stablehlo.and")) and levels.type.element_type.is_unsigned:
        masks = {mask for operand in masking.operands for mask in mlir.integers(_origin(operand)) or ()}
        return next((bits for bits in (2, 4) if masks == {2**bits - 1}), levels.type.element_type.width)
    return levels.type.element_type.width


def repeated_run(value: ir.Value, axis: int) -> int:
    """The length of the blocks along an axis in which the elements are known to be equal."""
    length = 1
    for size, repeats in reversed(_factors(value)[axis]):
        if not repeats:
            break
        length *= size
    return length


def _factors(value: ir.Value) -> list[Factors]:
    shape, op = value.type.shape, mlir.producer(value, _BROADCAST, *MOVES, "stablehlo.convert")
    constant = mlir.producer(value, "stablehlo.constant")
    is_uniform = bool(constant and mlir.attribute(constant, "value").is_splat) or (
        op is not None and op.name == _BROADCAST
    )
    own = [[(size, is_uniform)] * (size != 1) for size in shape]
    if op is None:
        return own
    inner = _factors(op.operands[0])
    match op.name:
        case "stablehlo.broadcast_in_dim":
            for axis, factors in zip(mlir.attribute(op, "broadcast_dimensions"), inner, strict=True):
                own[axis] = factors or own[axis]
        case "stablehlo.transpose":
            return [inner[axis] for axis in mlir.attribute(op, "permutation")]
        case "stablehlo.convert":
            return inner
        case "stablehlo.reshape":
            return _regrouped([factor for factors in inner for factor in factors], shape) or own
    return own


def _regrouped(flat: Factors, shape: list[int]) -> list[Factors] | None:
    axes: list[Factors] = [[] for _ in shape]
    for factors, left in zip(axes, shape, strict=True):
        while left > 1 and flat:
            size, repeats = flat.pop(0)
            if max(size, left) % min(size, left):
                return None
            if size > left:
                flat.insert(0, (size // left, repeats))
            factors.append((min(size, left), repeats))
            left //= min(size, left)
    return axes


def _origin(value: ir.Value) -> ir.Value:
    while (op := mlir.producer(value := _unwidened(value), _BROADCAST, *MOVES)) is not None:
        value = op.operands[0]
    return value


def _unwidened(value: Any) -> Any:
    """What was converted to 32 bits, if that is an integer."""
    while (op := mlir.producer(value, "stablehlo.convert")) and _is_wide(value):
        if (
            not isinstance(op.operands[0].type.element_type, ir.IntegerType)
            or op.operands[0].type.element_type.width > 32
        ):
            break
        value = op.operands[0]
    return value


def _is_wide(value: ir.Value) -> bool:
    return str(value.type.element_type) in ("i32", "f32")


def _is_level(value: ir.Value) -> bool:
    return isinstance(element := value.type.element_type, ir.IntegerType) and element.width in (2, 4, 8)
