"""Packs quantised weights into the words, scales and zeros that `kernel.library.quantised` reads, and unpacks them."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.kernel.library.product import MOST_DEPTH, parts
from converter.kernel.library.quantised import MOST_UNPACKED, field_place
from converter.runtime import mlir
from converter.runtime.native.panels import behind_barrier, from_panels, to_panels
from converter.runtime.rewrites.dequantising import Dequantised, bits_of, repeated_run

# The exact sum of more products of bytes could overflow.
_MOST_BYTES = 2**31 // 255**2


def pack_levels(weights: Dequantised, groups: int) -> ir.Value | None:
    """Weights of [taps..., channels, columns], packed and unpacked again. None if the kernel cannot take them."""
    *taps, channels, columns = shape = weights.levels.type.shape
    per_word = 32 // (bits := bits_of(weights.levels))
    depth, spare = math.prod(shape[:-1]), -channels % per_word
    zero, scale = (x and mlir.reshaped(x, [depth, columns]) for x in weights[1:])
    zero_run, scale_run = (repeated_run(x, 0) if x else depth for x in (zero, scale))
    is_blocked = min(zero_run, scale_run) < depth
    run = math.gcd(zero_run, scale_run, MOST_UNPACKED) if is_blocked else per_word
    if run % per_word or (spare and (is_blocked or groups > 1)):
        return None

    # Levels are stored signed, so unsigned ones and their zeros move down by half of the range.
    offset = 2 ** (bits - 1) * weights.levels.type.element_type.is_unsigned
    levels = mlir.converted(weights.levels, np.int32)
    levels = mlir.padded(stablehlo.subtract(levels, mlir.filled(levels, offset)), [0] * len(taps) + [spare, 0])
    fields = mlir.reshaped(levels, [count := mlir.count(levels) // columns // per_word, per_word, columns])
    words = reduce(stablehlo.or_, (_field(fields, place, bits) for place in range(per_word)))
    takes_bytes = bits == 8 and not is_blocked and weights.has_whole_zero and (depth <= _MOST_BYTES or not scale)
    step = run // per_word
    block = parts(parts(count, parts(count, MOST_DEPTH if takes_bytes else MOST_UNPACKED // per_word)), step) * step

    def per_group(matrix: ir.Value | None, own_run: int, default: int) -> ir.Value:
        stride = run if own_run < depth else depth
        rows: ir.Value = stablehlo.constant(mlir.dense([[default] * columns], np.float32))
        if matrix:
            rows = mlir.converted(stablehlo.slice(matrix, [0, 0], [depth, columns], [stride, 1]), np.float32)
        return to_panels(rows, groups, block // step if own_run < depth else 1)

    zeros = per_group(zero, zero_run, 0)
    # The kernel finds the length of a group from the scales.
    arrays = [to_panels(words, groups, block), per_group(scale, min(scale_run, zero_run), 1)]
    arrays.append(stablehlo.subtract(zeros, mlir.filled(zeros, offset)))
    if takes_bytes:
        totals = mlir.summed(mlir.reshaped(levels, [1, count * per_word, columns]), 1)
        arrays += [to_panels(totals, groups, 1), mlir.converted(arrays[2], np.int32)]
    return _unpacked(behind_barrier(arrays, bits), bits, shape, groups, run, is_scaled=scale is not None)


def _field(fields: ir.Value, place: int, bits: int) -> ir.Value:
    count, _, columns = fields.type.shape
    one = mlir.reshaped(stablehlo.slice(fields, [0, place, 0], [count, place + 1, columns], [1] * 3), [count, columns])
    return stablehlo.shift_left(
        stablehlo.and_(one, mlir.filled(one, 2**bits - 1)), mlir.filled(one, field_place(place, bits))
    )


def _unpacked(
    arrays: Sequence[ir.Value], bits: int, shape: list[int], groups: int, run: int, *, is_scaled: bool
) -> ir.Value:
    (*taps, channels, columns), per_word = shape, 32 // bits
    whole = [*taps, channels + -channels % per_word, columns]
    depth = math.prod(whole[:-1])

    def spread(panels: ir.Value, times: int) -> ir.Value:
        rows = from_panels(panels, groups, depth // times, columns)
        return stablehlo.broadcast_in_dim(mlir.like(rows, [depth // times, times, columns]), rows, [0, 2])

    words = spread(arrays[0], per_word)
    shifts = stablehlo.constant(mlir.dense([32 - bits - field_place(at, bits) for at in range(per_word)], np.int32))
    raised = stablehlo.shift_left(words, stablehlo.broadcast_in_dim(words.type, shifts, [1]))
    levels = mlir.reshaped(stablehlo.shift_right_arithmetic(raised, mlir.filled(words, 32 - bits)), whole)
    weights: ir.Value
    if is_scaled:
        scale, zero = (
            mlir.reshaped(spread(x, depth if x.type.shape[::2] == [1, 1] else run), whole) for x in arrays[1:3]
        )
        weights = stablehlo.multiply(stablehlo.subtract(mlir.converted(levels, np.float32), zero), scale)
    else:
        weights = mlir.converted(levels, np.int8)
    return stablehlo.slice(weights, [0] * len(shape), shape, [1] * len(shape))
