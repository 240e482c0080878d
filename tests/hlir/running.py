"""Runs a Python function of Ops on XLA."""

import numpy as np

from converter import hlir
from converter.runtime import Executor, Program


def execute(builder, *arrays):
    return list(Executor(Program(builder.text, builder.weights).compile()).run(arrays).values())


def build(function, *arrays, dynamic=False):
    """With `dynamic`, each size above 1 is a symbol, and equal sizes share theirs."""
    with hlir.Builder() as builder:
        shapes = [[f"n{size}" if dynamic and size > 1 else size for size in array.shape] for array in arrays]
        types = [hlir.Type.tensor(shape, array.dtype) for shape, array in zip(shapes, arrays, strict=True)]
        results = function(*(builder.input(f"x{index}", type_) for index, type_ in enumerate(types)))
        for index, result in enumerate([results] if isinstance(results, hlir.Op) else results):
            builder.output(f"y{index}", result)
    return builder


def run(function, *arrays, dynamic=False):
    arrays = [np.asarray(array) for array in arrays]
    return execute(build(function, *arrays, dynamic=dynamic), *arrays)
