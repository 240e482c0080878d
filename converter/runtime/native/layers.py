"""Calls the built-in kernels in place of dense layers and convolutions, and of the elementwise ops that follow them."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.agreement.comparison import disagreement
from converter.agreement.inputs import Operand
from converter.errors import ScopeFuseError
from converter.kernel import Function, machine
from converter.kernel.library import depthwise, product
from converter.kernel.library.epilogue import Epilogue
from converter.runtime import mlir
from converter.runtime.native import marking, padded_rows
from converter.runtime.native.calls import Native, call, register, warn_unused
from converter.runtime.native.epilogues import Followers, followers
from converter.runtime.native.miniature import miniature
from converter.runtime.native.packing import pack, packed_weights
from converter.runtime.native.probe import Compiler
from converter.runtime.rewrites.convolutions import groups_of, has_channels_last, is_depthwise, windows_of
from converter.windows import Window

OPS = ("stablehlo.dot_general", "stablehlo.convolution")
# Multiply-adds. Less would not repay the compiling of a kernel.
_LEAST_DEPTHWISE_WORK = 2**16

# By a kernel's code, whether it reads single pixels and whether in groups, for every program of the process.
_problems: dict[Any, str | None] = {}


def substitute(module: ir.Module, threads: int, xla: Compiler | None) -> list[Native]:
    """`module` is static, and its convolutions have their channels last. Without `xla`, it is itself a probe."""
    operations = [each for each in mlir.nested_operations(module.operation) if len(each.results) == 1]
    positions: dict[ir.Value, int] = {operation.result: position for position, operation in enumerate(operations)}
    natives = []
    for operation in [operation for operation in operations if operation.name in OPS]:
        if (kernel := _kernel_for(operation)) is None or (xla and not _is_worthwhile(kernel, operation)):
            continue
        layer = followers(operation, positions)
        native = Native(operation.name, _compiled(kernel, layer.epilogue, machine.host_unit()))
        if xla and (problem := _problem(layer, native, threads, xla)):
            warn_unused(kernel.__name__, operation.name, problem)
            continue
        natives.append(register(native))
        _replace(layer, native, threads)
        for taken in layer.operations:
            del positions[taken.result]
    mlir.run_passes(module, "trivial-dce,cse")
    return natives


def skip_padding(module: ir.Module) -> bool:
    """Whether a dynamic module has layers, and the kernel takes the true sizes in all of them."""
    products = (each for each in mlir.nested_operations(module.operation) if each.name in OPS)
    dynamic = (each for each in products if not each.result.type.has_static_shape)
    layers = [each for each in dynamic if each.operands[1].type.has_static_shape]
    return bool(layers) and all(each.name == OPS[0] and packed_weights(each) for each in layers)


def _replace(layer: Followers, native: Native, threads: int) -> None:
    operation, last = layer.operations[0], layer.operations[-1]
    *rows, columns = operation.result.type.shape
    with ir.InsertionPoint(last), operation.location:
        packed = packed_weights(operation)
        if packed and any(place >= 0 for places in marking.places_of(operation) for place in places):
            given, *operands = (*padded_rows.dense(operation, threads), packed)
        else:
            settings, *operands = _product(operation, packed, threads) if packed else _depthwise(operation)
            given = stablehlo.constant(mlir.dense(settings, np.int64))
        operands += [mlir.reshaped(side, [math.prod(side.type.shape) // columns, columns]) for side in layer.sides]
        matrix = ir.RankedTensorType.get([math.prod(rows), columns], ir.F32Type.get())
        (result,) = call(native, [given, *operands], [matrix])
        last.result.replace_all_uses_with(mlir.reshaped(result, last.result.type.shape))


def _problem(layer: Followers, native: Native, threads: int, xla: Compiler) -> str | None:
    """How the kernel differs from the layer's own ops, or None if it does not."""
    operation = layer.operations[0]
    if (key := (native.code, _is_pointwise(operation), groups_of(operation) > 1)) in _problems:
        return _problems[key]
    small, copy = miniature(layer)
    if packed_weights(operation):
        pack(copy)
    operands = [Operand(tuple(x.type.shape), np.dtype("f")) for x in mlir.body(mlir.main_function(small)).arguments]
    try:
        is_same = substitute(small, threads, None) == [native]
        problem = disagreement(xla(small), xla(miniature(layer)[0]), operands) if is_same else "it cannot be probed"
    except ScopeFuseError as error:
        problem = str(error)
    return _problems.setdefault(key, problem)


@cache
def _compiled(kernel: Callable[[Epilogue], Function], epilogue: Epilogue, unit: machine.VectorUnit) -> bytes:
    return kernel(epilogue).object_code


def _kernel_for(operation: ir.Operation) -> Callable[[Epilogue], Function] | None:
    values = [*operation.operands, operation.result]
    if any(0 in value.type.shape or not mlir.is_float32(value.type) for value in values):
        return None
    if operation.name == "stablehlo.convolution" and not has_channels_last(operation):
        return None
    if packed_weights(operation) is not None:
        return product.product
    return depthwise.depthwise if operation.result.type.rank <= 4 and is_depthwise(operation) else None


def _is_worthwhile(kernel: Callable[[Epilogue], Function], operation: ir.Operation) -> bool:
    taps = operation.operands[1].type.shape[:-1]
    return kernel is product.product or math.prod([*operation.result.type.shape, *taps]) >= _LEAST_DEPTHWISE_WORK


def _product(operation: ir.Operation, packed: ir.Value, threads: int) -> list[Any]:
    """The kernel's settings, input and weights."""
    x, (*positions, columns) = operation.operands[0], operation.result.type.shape
    channels, rows = x.type.shape[-1], math.prod(positions)
    # Where each row reads a single pixel, all of them are one line.
    down, across = (Window(1, 1), Window(rows, 1)) if _is_pointwise(operation) else _planar(operation)
    patches = product.Patches.of(down, across, channels, groups_of(operation))
    lines = mlir.reshaped(x, [rows // (down.positions * across.positions), down.size, across.size * channels])
    return [product.settings(patches, rows, columns, threads), lines, packed]


def _depthwise(operation: ir.Operation) -> list[Any]:
    (x, weights), (down, across) = operation.operands, _planar(operation)
    images, *_, channels = x.type.shape
    return [
        [depthwise.Axis.of(down), depthwise.Axis.of(across)],
        mlir.reshaped(x, [images, down.size, across.size, channels]),
        mlir.reshaped(weights, [down.taps, across.taps, channels]),
    ]


def _is_pointwise(operation: ir.Operation) -> bool:
    return all((each.taps, each.stride, each.low, each.high) == (1, 1, 0, 0) for each in windows_of(operation))


def _planar(convolution: ir.Operation) -> list[Window]:
    """A window along one axis is one that is a single line tall."""
    return [Window(1, 1), *windows_of(convolution)][-2:]
