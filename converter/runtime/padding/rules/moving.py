"""Ops that shift elements along an axis, by amounts that may depend on the true sizes."""

from collections.abc import Sequence
from functools import reduce

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter import dims
from converter.dims import Dim, Size
from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.padding.padder import Join, Padded, Padder, number, replaced, resized, spread
from converter.runtime.padding.rules.registry import pads

Start = Size | ir.Value


def _amounts(p: Padder, op: ir.Operation, operands: Sequence[Padded], names: str) -> list[list[Size]]:
    """The dynamic form of an op takes as operands what the static form has as attributes."""
    if operands:
        return [p.arithmetic.sizes(x.value) for x in operands]
    return [list(mlir.attribute(op, name)) for name in names.split()]


@pads("slice real_dynamic_slice")
def slice_(p: Padder, op: ir.Operation, x: Padded, *operands: Padded) -> Padded:
    try:
        starts, limits, strides = _amounts(p, op, operands, "start_indices limit_indices strides")
    except UnsupportedOpError:
        # The start may be data, where the limit is written as the start plus the sizes.
        first, total = operands[0].value, mlir.producer(operands[1].value, "stablehlo.add")
        if total is None or total.operands[0] != first or set(p.arithmetic.sizes(operands[2].value)) != {1}:
            raise
        each = [mlir.reshaped(stablehlo.slice(first, [axis], [axis + 1], [1]), []) for axis in range(len(x.shape))]
        return _part_at(p, x, each, p.arithmetic.sizes(total.operands[1]))
    steps = list(map(p.assume.pinned, strides))
    for size, start, limit, step in zip(x.shape, starts, limits, steps, strict=True):
        p.assume.require(start, limit - start, size - limit, step - 1)
    shape = [dims.ceildiv(limit - start, step) for start, limit, step in zip(starts, limits, steps, strict=True)]
    return _part(p, x, starts, shape, steps)


@pads("dynamic_slice")
def dynamic_slice(p: Padder, op: ir.Operation, x: Padded, *starts: Padded) -> Padded:
    return _part_at(p, x, [start.value for start in starts], op.result.type.shape)


def _clamped_starts(p: Padder, x: Padded, starts: Sequence[ir.Value], shape: Sequence[Size]) -> list[Start]:
    room = [p.assume.simplest(whole) - p.assume.simplest(part) for whole, part in zip(x.shape, shape, strict=True)]
    p.assume.require(*room)
    return [0 if most == 0 else p.clamped(start, most) for start, most in zip(starts, room, strict=True)]


def _part_at(p: Padder, x: Padded, starts: Sequence[ir.Value], shape: Sequence[Size]) -> Padded:
    return _part(p, x, _clamped_starts(p, x, starts, shape), shape, [1] * len(shape))


def _part(p: Padder, x: Padded, starts: Sequence[Start], shape: Sequence[Size], steps: Sequence[int]) -> Padded:
    value, zeros, ones = x.value, [0] * len(shape), [1] * len(shape)
    for axis, (start, length, step) in enumerate(zip(starts, p.bounds(shape), steps, strict=True)):
        if not isinstance(start, int):
            value = p.stepped(value, axis, length, start, step)
        elif (start, step) != (0, 1):
            limits = value.type.shape
            value = stablehlo.slice(value, replaced(zeros, axis, start), limits, replaced(ones, axis, step))
    return Padded(resized(value, p.bounds(shape)), tuple(shape))


@pads("reverse")
def reverse(p: Padder, op: ir.Operation, x: Padded) -> Padded:
    value = x.value
    for axis in mlir.attribute(op, "dimensions"):
        size = x.shape[axis]
        is_padded = isinstance(size, Dim)
        value = p.stepped(value, axis, x.bounds[axis], size - 1, -1) if is_padded else stablehlo.reverse(value, [axis])
    return Padded(value, x.shape)


@pads("pad dynamic_pad")
def pad(p: Padder, op: ir.Operation, x: Padded, fill: Padded, *operands: Padded) -> Padded:
    lows, highs, gaps = _amounts(p, op, operands, "edge_padding_low edge_padding_high interior_padding")
    between, zeros = list(map(p.assume.pinned, gaps)), [0] * len(gaps)
    p.assume.require(*between)
    if any(between):
        spaced = (size + dims.maximum(size - 1, 0) * gap for size, gap in zip(x.shape, between, strict=True))
        x = Padded(stablehlo.pad(x.value, fill.value, zeros, zeros, between), tuple(spaced))
    shape = tuple(low + size + high for low, size, high in zip(lows, x.shape, highs, strict=True))
    return _placed(p, Padded(spread(fill.value, p.bounds(shape)), shape), x, lows)


@pads("dynamic_update_slice")
def update(p: Padder, op: ir.Operation, x: Padded, part: Padded, *starts: Padded) -> Padded:
    return _placed(p, x, part, _clamped_starts(p, x, [start.value for start in starts], part.shape))


@pads("concatenate")
def concatenate(p: Padder, op: ir.Operation, *parts: Padded) -> Padded:
    axis = mlir.attribute(op, "dimension").value
    others = [p.assume.common(*sizes) for sizes in zip(*(replaced(x.shape, axis, 0) for x in parts), strict=True)]
    parts = tuple(p.conform(x, replaced(others, axis, x.shape[axis])) for x in parts)
    shape = tuple(replaced(others, axis, sum(x.shape[axis] for x in parts)))
    if dims.is_static(x.shape[axis] for x in parts[:-1]):
        return Padded(stablehlo.concatenate([x.value for x in parts], axis), shape)
    whole, start = Padded(resized(parts[0].value, p.bounds(shape)), shape), parts[0].shape[axis]
    for x in parts[1:]:
        whole, start = _placed(p, whole, x, replaced([0] * len(shape), axis, start)), start + x.shape[axis]
    if len(parts) == 2:
        p.joins[whole.value] = Join(axis, *parts)
    return whole


def _placed(p: Padder, whole: Padded, part: Padded, starts: Sequence[Start]) -> Padded:
    """`whole` with `part` written at `starts`. Of a part that starts below 0 or is too long, the rest is dropped."""
    value, tests, zeros = part.value, [], [0] * len(starts)
    for axis, (start, size) in enumerate(zip(starts, part.shape, strict=True)):
        if isinstance(start, int):
            if start == 0 and size == whole.shape[axis]:
                continue
            value = resized(value, replaced(value.type.shape, axis, max(value.type.shape[axis], -start)))
            value = stablehlo.pad(value, number(0, value), replaced(zeros, axis, start), zeros, zeros)
        else:
            value = p.stepped(value, axis, whole.bounds[axis], stablehlo.negate(p.scalar(start)))
        stop = stablehlo.add(start, p.scalar(size)) if isinstance(start, ir.Value) else start + size
        tests.append(p.within(whole.bounds, axis, stop, start))
    value = resized(value, whole.bounds)
    return Padded(stablehlo.select(reduce(stablehlo.and_, tests), value, whole.value) if tests else value, whole.shape)
