"""The settings with which the product kernel skips the padding of a dense layer. They are computed in each run."""

import math

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.kernel.library import product
from converter.runtime import mlir
from converter.runtime.native import marking
from converter.windows import Window


def dense(operation: ir.Operation, depth: int, threads: int) -> tuple[ir.Value, list[int]]:
    """The kernel's settings, and the shape of its input. Of [batch, length, ...], it skips both axes' padding."""
    (*bounds, columns), (places,) = operation.result.type.shape, marking.places_of(operation)
    axes = [(bound, place) for bound, place in zip(bounds, places, strict=False) if bound != 1 or place >= 0]
    outer, inner, *others = axes if len(axes) > 1 else [(1, -1), *axes]
    rest = math.prod(bound for bound, _ in others)

    def true(bound: int, place: int) -> ir.Value:
        return marking.true_sizes(operation, [place]) if place >= 0 else _vector(bound)

    band, pitch = stablehlo.multiply(true(*inner), _vector(rest)), inner[0] * rest
    total = stablehlo.multiply(true(*outer), band)
    step, tasks = product.task_sizes(columns, threads)
    steps = stablehlo.divide(stablehlo.subtract(total, _vector(1)), _vector(step))
    # A start beyond the table is clamped, so its last task serves any larger number of rows.
    task = stablehlo.dynamic_slice(
        _vector(*np.ravel(tasks)), [mlir.reshaped(stablehlo.add(steps, steps), [])], slice_sizes=[2]
    )
    patches = product.Patches.of(Window(1, 1), Window(pitch, 1), depth, 1)._replace(across=band)
    fields = (each if isinstance(each, ir.Value) else _vector(each) for each in (*patches, total, band, pitch))
    return stablehlo.concatenate([*fields, task], 0), [outer[0], 1, pitch * depth]


def _vector(*numbers: int) -> ir.Value:
    return stablehlo.constant(mlir.dense(numbers, np.int64))
