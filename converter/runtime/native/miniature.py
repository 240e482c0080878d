"""A layer's own ops on small sizes, for the probe of a kernel whose code is the same for all sizes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from converter.agreement.comparison import Implementation, disagreement
from converter.agreement.inputs import Operand
from converter.agreement.quantised import quantised_disagreement
from converter.runtime import mlir
from converter.runtime.native import marking
from converter.runtime.native.epilogues import Followers
from converter.runtime.native.factors import Factors
from converter.runtime.native.panels import FLOAT_BITS
from converter.runtime.rewrites.convolutions import groups_of, is_depthwise, windows_of

# More than one block of each, and no multiple of a tile.
_DEPTH, _COLUMNS, _CHANNELS, _IMAGES, _POSITIONS = 301, 53, 149, 2, (59, 7)
_QUANTISED_DEPTH, _SHARING_A_SCALE = 1136, 16


class Miniature:
    """A module of the layer alone, and the product in it. Weights and all other operands are its arguments."""

    def __init__(self, layer: Followers, factors: Factors | None) -> None:
        self._operands: list[Operand] = []
        self._numbers: dict[int, float] = {}
        """By argument: the layer's own constants, which keep quantised results within their range."""
        self._of_integers = bool(factors and factors.quantised_input)
        self.module = ir.Module.create()
        with ir.InsertionPoint(self.module.body):
            function = func.FuncOp("main", ([], []))
        self._block = function.body.blocks.append()
        with ir.InsertionPoint(self._block):
            self.product = self._product(layer.operations[0], factors)
            func.ReturnOp([self._followed(layer)])
        mlir.update_signature(function.operation)

    def disagreement(self, run: Implementation, reference: Implementation) -> str | None:
        if self._of_integers:
            return quantised_disagreement(run, reference, self._operands, self._numbers)
        return disagreement(run, reference, self._operands)

    def _product(self, product: ir.Operation, factors: Factors | None) -> ir.Operation:
        bits = factors.packed.bits if factors else FLOAT_BITS
        depth, step = (_DEPTH, 1) if bits == FLOAT_BITS else (_QUANTISED_DEPTH, _SHARING_A_SCALE)
        is_dense = product.name == "stablehlo.dot_general"
        x, weights, result = _dense(product, depth) if is_dense else _convolution(product, depth, step)
        if factors and factors.quantised_input and not mlir.is_float32(product.result.type):
            given = self._argument(x, dtype := mlir.dtype_of(factors.quantised_input.levels.type))
            if dtype == np.uint8:
                wide = mlir.converted(given, np.int32)
                given = mlir.converted(stablehlo.subtract(wide, mlir.filled(wide, 128)), np.int8)
            operands = [given, self._argument(weights, np.int8)]
        elif factors is None or bits == FLOAT_BITS:
            operands = [self._argument(x), self._argument(weights)]
        else:
            is_flipped = is_dense and weights[0] != depth
            levels = self._weights(weights[::-1] if is_flipped else weights, bits)
            operands = [self._input(x, factors), stablehlo.transpose(levels, [1, 0]) if is_flipped else levels]
        small = mlir.copy_with(product, operands, mlir.like(product.result, result))
        marking.note_padding(small, [])
        if not is_dense:
            groups = mlir.attribute(small, "feature_group_count")
            small.attributes["feature_group_count"] = ir.IntegerAttr.get(groups.type, x[-1] // weights[-2])
        return small

    def _input(self, shape: list[int], factors: Factors) -> ir.Value:
        if not factors.quantised_input:
            return self._argument(shape)
        dtype = mlir.dtype_of(factors.quantised_input.levels.type)
        return _dequantised(self._argument(shape, dtype), self._argument([], dtype), self._argument([]), [])

    def _weights(self, shape: list[int], bits: int) -> ir.Value:
        blocks = 1 if self._of_integers else math.prod(shape[:-1]) // _SHARING_A_SCALE
        levels = self._argument([blocks, math.prod(shape[:-1]) // blocks, shape[-1]], np.uint8)
        levels = stablehlo.and_(levels, mlir.filled(levels, 2**bits - 1))
        zero, scale = self._argument([blocks, shape[-1]], np.uint8), self._argument([blocks, shape[-1]], kind="weight")
        return mlir.reshaped(_dequantised(levels, zero, scale, [0, 2]), shape)

    def _followed(self, layer: Followers) -> ir.Value:
        shape = self.product.result.type.shape
        copies: dict[ir.Value, ir.Value] = {layer.operations[0].result: self.product.result}
        for operation in layer.operations[1:]:
            for value in (value for value in operation.operands if value not in copies):
                copies[value] = self._outside(layer, layer.roles[value], shape)
            operands, result = [copies[value] for value in operation.operands], mlir.like(operation.result, shape)
            is_reshape = operation.name == "stablehlo.reshape"
            copies[operation.result] = operands[0] if is_reshape else mlir.copy_with(operation, operands, result).result
        return copies[layer.operations[-1].result]

    def _outside(self, layer: Followers, role: int | str, shape: list[int]) -> ir.Value:
        if isinstance(role, str):
            return _spread(mlir.scalar(float.fromhex(role)), shape, [])
        given, side = layer.sides[role - 1], layer.epilogue.sides[role - 1]
        axes = [*range(len(shape) - 1)] * side.by_row + [len(shape) - 1] * side.by_column
        if (number := next(iter(mlir.integers(given) or ()), mlir.splat(given))) is not None and not axes:
            self._numbers[len(self._operands)] = number
        return _spread(self._argument([shape[axis] for axis in axes], side.element.dtype), shape, axes)

    def _argument(self, shape: Sequence[int], dtype: Any = np.float32, kind: str = "") -> ir.Value:
        self._operands.append(Operand(tuple(shape), np.dtype(dtype), kind))
        return self._block.add_argument(mlir.tensor_type(shape, dtype), ir.Location.unknown())


def _spread(value: ir.Value, shape: list[int], axes: list[int]) -> ir.Value:
    return value if value.type.shape == shape else stablehlo.broadcast_in_dim(mlir.like(value, shape), value, axes)


def _dequantised(levels: ir.Value, zero: ir.Value, scale: ir.Value, axes: list[int]) -> ir.Value:
    shape = levels.type.shape
    centred = stablehlo.subtract(mlir.converted(levels, np.int32), _spread(mlir.converted(zero, np.int32), shape, axes))
    return stablehlo.multiply(mlir.converted(centred, np.float32), _spread(scale, shape, axes))


def _dense(product: ir.Operation, depth: int) -> tuple[list[int], list[int], list[int]]:
    numbers = stablehlo.DotDimensionNumbers(product.attributes["dot_dimension_numbers"])
    rank = product.result.type.rank
    rows = [1] * (rank - 2) + [_IMAGES * _POSITIONS[0]] * (rank > 1)
    weights = [depth, _COLUMNS] if numbers.rhs_contracting_dimensions == [0] else [_COLUMNS, depth]
    return [*rows, depth], weights, [*rows, _COLUMNS]


def _convolution(product: ir.Operation, depth: int, step: int) -> tuple[list[int], list[int], list[int]]:
    windows: list[Any] = windows_of(product)
    for axis, window in enumerate(windows):
        enough = window._replace(size=_POSITIONS[len(windows) - 1] + 1).transposed_size
        windows[axis] = window._replace(size=min(max(2, enough), window.size))
    taps = [window.taps for window in windows]
    if is_depthwise(product):
        groups, channels, columns = _CHANNELS, 1, 1
    else:
        groups, channels, columns = min(groups_of(product), 3), (depth // math.prod(taps) // step + 2) * step, _COLUMNS
    x = [_IMAGES, *(window.size for window in windows), groups * channels]
    result = [_IMAGES, *(window.positions for window in windows), groups * columns]
    return x, [*taps, channels, groups * columns], result
