"""Chooses how the product kernel multiplies in one layer of a static module, and makes the operands that it takes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.kernel import machine
from converter.kernel.library import product, quantised
from converter.kernel.types import BY_DTYPE
from converter.runtime import mlir
from converter.runtime.native import marking, padded_rows
from converter.runtime.native.panels import FLOAT_BITS, Packed, from_panels
from converter.runtime.rewrites.convolutions import groups_of, windows_of
from converter.runtime.rewrites.dequantising import Dequantised, moved_dequantised, signed_bytes, spread_source
from converter.windows import Window


class Factors(NamedTuple):
    operation: ir.Operation
    packed: Packed
    quantised_input: Dequantised | None
    """Set where the input is bytes too, with a single zero and scale. The sums are then integers."""

    @classmethod
    def of(cls, operation: ir.Operation, packed: Packed) -> "Factors":
        x = operation.operands[0]
        if not mlir.is_float32(x.type):
            levels, offset, _ = signed_bytes(x)
            return cls(operation, packed, Dequantised(levels, offset and spread_source(offset)[0], None))
        with ir.InsertionPoint(operation), operation.location:
            found = moved_dequantised(x) if packed.takes_bytes else None
        return cls(operation, packed, found.as_single() if found and found.has_whole_zero else None)

    @property
    def summing(self) -> product.Summing:
        unit = machine.host_unit()
        if self.quantised_input:
            return quantised.bytes_by_bytes(unit, BY_DTYPE[mlir.dtype_of(self.quantised_input.levels.type)])
        return (
            product.floats(unit)
            if self.packed.bits == FLOAT_BITS
            else quantised.floats_by_levels(unit, self.packed.bits)
        )

    def scales(self) -> list[ir.Value]:
        """What sums of integers are multiplied by, to give the op's floats: a row, and a number."""
        if not self.quantised_input or not self.quantised_input.scale:
            return []
        columns = self.operation.result.type.shape[-1]
        with ir.InsertionPoint(self.operation), self.operation.location:
            return [
                from_panels(self.packed.arrays[1], groups_of(self.operation), 1, columns),
                self.quantised_input.scale,
            ]

    def operands(self, threads: int) -> list[ir.Value]:
        """The kernel's, from its settings up to the sides of the epilogue."""
        arrays, x = self.packed.arrays, self.operation.operands[0]
        spare = [0] * (x.type.rank - 1) + [-x.type.shape[-1] % (FLOAT_BITS // self.packed.bits)]
        if not self.quantised_input:
            return [*self._patches(mlir.padded(x, spare), threads), *arrays[:3]]
        levels, given, _ = self.quantised_input
        zero = (
            mlir.converted(mlir.reshaped(given, []), np.int32) if given else stablehlo.constant(mlir.dense(0, np.int32))
        )
        whole = mlir.padded(levels, spare, mlir.converted(zero, mlir.dtype_of(levels.type)))
        return [*self._patches(whole, threads, word=[4]), arrays[0], *arrays[3:], zero]

    def _patches(self, x: ir.Value, threads: int, word: Sequence[int] = ()) -> list[ir.Value]:
        """The settings, and the input as lines of elements, or of words."""
        operation, channels = self.operation, x.type.shape[-1] // math.prod(word)
        if marking.is_padded(marking.places_of(operation)):
            settings, shape = padded_rows.dense(operation, channels, threads)
            return [settings, mlir.reshaped(x, [*shape, *word])]
        *positions, columns = operation.result.type.shape
        rows = math.prod(positions)
        # Where each row reads a single pixel, all of them are one line.
        down, across = (Window(1, 1), Window(rows, 1)) if is_pointwise(operation) else planar(operation)
        patches = product.Patches.of(down, across, channels, groups_of(operation))
        lines = [rows // (down.positions * across.positions), down.size, across.size * channels]
        settings = stablehlo.constant(mlir.dense(product.settings(patches, rows, columns, threads), np.int64))
        return [settings, mlir.reshaped(x, [*lines, *word])]


def is_pointwise(operation: ir.Operation) -> bool:
    return all((each.taps, each.stride, each.low, each.high) == (1, 1, 0, 0) for each in windows_of(operation))


def planar(convolution: ir.Operation) -> list[Window]:
    """A window along one axis is one that is a single line tall."""
    return [Window(1, 1), *windows_of(convolution)][-2:]
