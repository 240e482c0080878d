"""A layer's own ops on small sizes, for the probe of a kernel whose code is the same for all sizes."""

import math
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from converter.runtime import mlir
from converter.runtime.native import marking
from converter.runtime.native.epilogues import Followers
from converter.runtime.rewrites.convolutions import groups_of, is_depthwise, windows_of

# More than one block of each, and no multiple of a tile.
_DEPTH, _COLUMNS, _CHANNELS, _IMAGES, _POSITIONS = 301, 53, 149, 2, (59, 7)


def miniature(layer: Followers) -> tuple[ir.Module, ir.Operation]:
    """A module of the layer alone, and the product in it."""
    product = layer.operations[0]
    x, weights, result = (_convolution if product.name == "stablehlo.convolution" else _dense)(product)
    sides = [result if is_whole else result[-1:] for is_whole in layer.epilogue.sides]
    module, types = ir.Module.create(), [_tensor(shape) for shape in (x, weights, *sides)]
    with ir.InsertionPoint(module.body):
        function = func.FuncOp("main", (types, [_tensor(result)]))
    block = function.body.blocks.append(*types)

    def outside(role: int | str) -> ir.Value:
        source = mlir.scalar(float.fromhex(role)) if isinstance(role, str) else block.arguments[1 + role]
        if source.type.shape == result:
            return source
        return stablehlo.broadcast_in_dim(_tensor(result), source, [len(result) - 1][: source.type.rank])

    with ir.InsertionPoint(block):
        small = mlir.copy_with(product, [block.arguments[0], block.arguments[1]], _tensor(result))
        marking.note_padding(small, [])
        if product.name == "stablehlo.convolution":
            groups = mlir.attribute(small, "feature_group_count")
            small.attributes["feature_group_count"] = ir.IntegerAttr.get(groups.type, x[-1] // weights[-2])
        copies: dict[ir.Value, ir.Value] = {product.result: small.result}
        for operation in layer.operations[1:]:
            operands = [copies[each] if each in copies else outside(layer.roles[each]) for each in operation.operands]
            is_reshape = operation.name == "stablehlo.reshape"
            copy = operands[0] if is_reshape else mlir.copy_with(operation, operands, _tensor(result)).result
            copies[operation.result] = copy
        func.ReturnOp([copies[layer.operations[-1].result]])
    return module, small


def _dense(product: ir.Operation) -> tuple[list[int], list[int], list[int]]:
    numbers = stablehlo.DotDimensionNumbers(product.attributes["dot_dimension_numbers"])
    rank = product.result.type.rank
    rows = [1] * (rank - 2) + [_IMAGES * _POSITIONS[0]] * (rank > 1)
    weights = [_DEPTH, _COLUMNS] if numbers.rhs_contracting_dimensions == [0] else [_COLUMNS, _DEPTH]
    return [*rows, _DEPTH], weights, [*rows, _COLUMNS]


def _convolution(product: ir.Operation) -> tuple[list[int], list[int], list[int]]:
    windows: list[Any] = windows_of(product)
    for axis, window in enumerate(windows):
        enough = window._replace(size=_POSITIONS[len(windows) - 1] + 1).transposed_size
        windows[axis] = window._replace(size=min(max(2, enough), window.size))
    taps = [window.taps for window in windows]
    if is_depthwise(product):
        groups, channels, columns = _CHANNELS, 1, 1
    else:
        groups, channels, columns = min(groups_of(product), 3), _DEPTH // math.prod(taps) + 2, _COLUMNS
    x = [_IMAGES, *(window.size for window in windows), groups * channels]
    result = [_IMAGES, *(window.positions for window in windows), groups * columns]
    return x, [*taps, channels, groups * columns], result


def _tensor(shape: list[int]) -> ir.RankedTensorType:
    return ir.RankedTensorType.get(shape, ir.F32Type.get())
