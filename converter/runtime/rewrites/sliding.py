"""Rewrites of sliding windows that XLA's CPU would run many times too slowly, in a static module."""

import itertools
import math
from functools import reduce

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.rewrites.convolutions import is_depthwise, windows_of
from converter.runtime.rewrites.dequantising import Dequantised, dequantised

_MOST_TAPS, _MOST_POOLED_TAPS, _LEAST_POOLED = 64, 9, 2**14


def unroll_depthwise(module: ir.Module) -> None:
    """Makes a depthwise convolution a sum of shifted products. XLA would run a convolution for each channel."""
    for operation in mlir.nested_operations(module.operation):
        if not is_depthwise(operation) or math.prod(operation.operands[1].type.shape[:-1]) > _MOST_TAPS:
            continue
        types = [value.type for value in (*operation.operands, operation.result)]
        if all(mlir.is_float32(each) and 0 not in each.shape for each in types):
            with ir.InsertionPoint(operation), operation.location:
                operation.result.replace_all_uses_with(_shifted_products(operation))
            operation.erase()


def _shifted_products(operation: ir.Operation) -> ir.Value:
    (x, weights), result = operation.operands, operation.result.type
    _, taps, steps, dilations, low, high = zip(*windows_of(operation), strict=True)
    padded = stablehlo.pad(x, mlir.scalar(0), [0, *low, 0], [0, *high, 0], [0] * result.rank)
    rows, strides = mlir.reshaped(weights, [math.prod(taps), result.shape[-1]]), [1, *steps, 1]

    def term(row: int, tap: tuple[int, ...]) -> ir.Value:
        starts = [0, *(at * dilation for at, dilation in zip(tap, dilations, strict=True)), 0]
        factors = stablehlo.slice(rows, [row, 0], [row + 1, result.shape[-1]], [1, 1])
        spread = stablehlo.broadcast_in_dim(result, factors, [0, result.rank - 1])
        return stablehlo.multiply(_shifted(padded, starts, result.shape, strides), spread)

    return reduce(stablehlo.add, itertools.starmap(term, enumerate(itertools.product(*map(range, taps)))))


def unroll_extremes(module: ir.Module) -> None:
    """Makes a small pooling by maximum or minimum one of shifted slices, which XLA runs in vectors."""
    for operation in mlir.nested_operations(module.operation):
        if operation.name != "stablehlo.reduce_window" or not _ignores_padding(operation):
            continue
        (x, initial), combiner, rank = (
            operation.operands,
            mlir.body(operation).operations[0].operation,
            operation.result.type.rank,
        )
        names = ("window_dimensions", "window_strides", "window_dilations", "base_dilations")
        sizes, strides, dilations, spread = (mlir.setting(operation, name, [1] * rank) for name in names)
        is_large = mlir.count(operation.result) >= _LEAST_POOLED and sizes[-1] == strides[-1] == 1
        if combiner.name == "stablehlo.add" or not is_large or math.prod(sizes) > _MOST_POOLED_TAPS or max(spread) > 1:
            continue
        low, high = zip(*mlir.setting(operation, "padding", [[0, 0]] * rank), strict=True)
        is_maximum = combiner.name == "stablehlo.maximum" and mlir.splat(initial) == -math.inf
        sees_input = max(dilations) == 1 and all(max(pair) < size for *pair, size in zip(low, high, sizes, strict=True))
        rising = _rising_levels(x) if is_maximum and sees_input else None
        with ir.InsertionPoint(operation), operation.location:
            if rising:
                x, initial = (
                    rising.levels,
                    mlir.filled(rising.levels, np.iinfo(mlir.dtype_of(rising.levels.type)).min, []),
                )
            # Stored, since XLA would test for the padding at every tap.
            (padded,) = stablehlo.OptimizationBarrierOp([stablehlo.pad(x, initial, low, high, [0] * rank)]).results
            shape, taps = operation.result.type.shape, itertools.product(*map(range, sizes))
            slices = (_shifted(padded, np.multiply(tap, dilations).tolist(), shape, strides) for tap in taps)
            pooled = reduce(getattr(stablehlo, combiner.name.partition(".")[2]), slices, _everywhere(initial, shape))
            if rising and rising.scale:
                zero = mlir.converted(_everywhere(rising.zero or mlir.scalar(0), shape), np.float32)
                pooled = stablehlo.multiply(
                    stablehlo.subtract(mlir.converted(pooled, np.float32), zero), _everywhere(rising.scale, shape)
                )
            operation.result.replace_all_uses_with(pooled)
        operation.erase()


def _rising_levels(x: ir.Value) -> Dequantised | None:
    """Bytes with one zero and one positive scale, whose largest therefore stands for the largest float."""
    found = dequantised(x)
    single = found and found.as_single()
    return single if single and single.scale and 0 < (mlir.splat(single.scale) or 0) < math.inf else None


def _everywhere(number: ir.Value, shape: list[int]) -> ir.Value:
    return stablehlo.broadcast_in_dim(mlir.like(number, shape), mlir.reshaped(number, []), [])


def _shifted(x: ir.Value, starts: list[int], shape: list[int], strides: list[int]) -> ir.Value:
    limits = [start + (n - 1) * stride + 1 for start, n, stride in zip(starts, shape, strides, strict=True)]
    return stablehlo.slice(x, starts, limits, strides)


def trim_windows(module: ir.Module) -> None:
    """Where a pooling has one window along an axis, cuts that down to the input. XLA would visit all of its padding."""
    for operation in mlir.nested_operations(module.operation):
        if operation.name != "stablehlo.reduce_window" or not _ignores_padding(operation):
            continue
        shape = operation.operands[0].type.shape
        names = ("window_dimensions", "window_strides", "window_dilations", "base_dilations")
        sizes, strides, *dilations = (mlir.setting(operation, name, [1] * len(shape)) for name in names)
        padding = mlir.setting(operation, "padding", [[0, 0]] * len(shape))
        for axis, (before, _) in enumerate(padding):
            is_plain = all(each[axis] == 1 for each in dilations) and 0 <= before < sizes[axis]
            if is_plain and operation.result.type.shape[axis] == 1 and shape[axis]:
                sizes[axis], strides[axis], padding[axis] = min(sizes[axis] - before, shape[axis]), shape[axis], [0, 0]
        if shape:
            operation.attributes["window_dimensions"] = ir.DenseI64ArrayAttr.get(sizes)
            operation.attributes["window_strides"] = ir.DenseI64ArrayAttr.get(strides)
            operation.attributes["padding"] = mlir.dense(padding, np.int64)


def _ignores_padding(pooling: ir.Operation) -> bool:
    """Padding repeats the initial value, which changes no maximum or minimum, and no sum if it is 0."""
    block = mlir.body(pooling)
    if len(pooling.results) != 1 or len(block.operations) != 2:
        return False
    combiner, terminator = (view.operation for view in block.operations)
    if set(combiner.operands) != set(block.arguments) or list(terminator.operands) != list(combiner.results):
        return False
    is_sum = combiner.name == "stablehlo.add" and mlir.splat(pooling.operands[1]) == 0
    return is_sum or combiner.name in ("stablehlo.maximum", "stablehlo.minimum")
