"""IREE writes wherever the index of a scatter points, though StableHLO skips one that is out of range."""

from functools import reduce

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.padding.padder import as_integers, replaced, resized, spread


def confine_scatters(module: ir.Module) -> None:
    """In a static module, sends such updates to spare rows, which are cut off again."""
    for operation in mlir.nested_operations(module.operation):
        if operation.name == "stablehlo.scatter":
            with ir.InsertionPoint(operation), operation.location:
                _confine(operation)


def _confine(op: ir.Operation) -> None:
    numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    if len(op.results) > 1:
        raise UnsupportedOpError("IREE cannot scatter into several tensors at once. Use -arch=xla-cpu.")
    if not (indexed := numbers.scattered_dims_to_operand_dims):
        return
    (x, given, updates), axis = op.operands, numbers.index_vector_dim
    shape, windows = x.type.shape, (updates.type.shape[each] for each in numbers.update_window_dims)
    single = numbers.inserted_window_dims + numbers.input_batching_dims
    window = [1 if each in single else next(windows) for each in range(len(shape))]
    bounds = given.type.shape + [1] * (axis == given.type.rank)
    indices, one = mlir.reshaped(as_integers(given), bounds), replaced(bounds, axis, 1)

    def filled(number: int) -> ir.Value:
        return spread(stablehlo.constant(mlir.dense(number, np.int64)), one)

    zeros, ones = [0] * len(bounds), [1] * len(bounds)
    parts = [
        stablehlo.slice(indices, replaced(zeros, axis, n), replaced(bounds, axis, n + 1), ones)
        for n in range(len(indexed))
    ]
    tests = [mlir.compare(part, "GE", filled(0)) for part in parts]
    tests += [mlir.compare(part, "LE", filled(shape[a] - window[a])) for part, a in zip(parts, indexed, strict=True)]
    fits, first = reduce(stablehlo.and_, tests), indexed[0]
    safe = [stablehlo.select(fits, part, filled(0 if n else shape[first])) for n, part in enumerate(parts)]
    larger = resized(x, replaced(shape, first, shape[first] + window[first]))
    starts = mlir.reshaped(stablehlo.concatenate(safe, axis), given.type.shape)
    copy = mlir.copy_with(op, [larger, starts], larger.type)
    for promise in ("indices_are_sorted", "unique_indices"):
        copy.attributes[promise] = ir.BoolAttr.get(False)
    op.result.replace_all_uses_with(resized(copy.result, shape))
    op.erase()
