"""Calls the built-in kernels in place of dense layers and convolutions, and of the elementwise ops that follow them."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import ScopeFuseError
from converter.kernel import Function, machine
from converter.kernel.library import product
from converter.kernel.library.depthwise import Axis, depthwise
from converter.kernel.library.epilogue import Epilogue
from converter.runtime import mlir
from converter.runtime.native.calls import Native, call, register, warn_unused
from converter.runtime.native.epilogues import Followers, followers
from converter.runtime.native.miniature import miniature
from converter.runtime.native.packing import pack, packed_weights
from converter.runtime.native.probe import module_disagreement
from converter.runtime.rewrites.convolutions import Window, has_channels_last, is_depthwise
from converter.runtime.targets import Target

OPS = ("stablehlo.dot_general", "stablehlo.convolution")
SOURCES: tuple[Callable[..., Any], ...] = (product.product, depthwise, Epilogue.finish)
# Multiply-adds. Less would not repay the compiling of a kernel.
_LEAST_DEPTHWISE_WORK = 2**16

# By a kernel's code, whether it reads single pixels and whether in groups, for every program of the process.
_problems: dict[Any, str | None] = {}


class Layers:
    def __init__(self, target: Target, threads: int) -> None:
        self._target = target
        self._threads = threads

    def substitute(self, module: ir.Module, *, is_probe: bool = False) -> list[Native]:
        """`module` is static, and its convolutions have their channels last."""
        operations = [each for each in mlir.nested_operations(module.operation) if len(each.results) == 1]
        positions: dict[ir.Value, int] = {operation.result: position for position, operation in enumerate(operations)}
        natives, replaced = [], []
        for operation in [operation for operation in operations if operation.name in OPS]:
            if (kernel := _kernel_for(operation)) is None:
                continue
            layer = followers(operation, positions)
            if not is_probe and (not _is_worthwhile(kernel, operation) or self._has_problem(kernel, layer)):
                continue
            natives.append(native := Native(operation.name, _code(kernel, layer.epilogue)))
            self._replace(layer, register(native))
            for taken in layer.operations:
                del positions[taken.result]
            replaced.append(layer.operations[-1])
        for operation in replaced:
            mlir.erase_with_unread_producers(operation)
        return natives

    def _replace(self, layer: Followers, native: Native) -> None:
        operation, last = layer.operations[0], layer.operations[-1]
        *rows, columns = operation.result.type.shape
        with ir.InsertionPoint(last), operation.location:
            packed = packed_weights(operation)
            settings, *operands = _product(operation, packed, self._threads) if packed else _depthwise(operation)
            operands += [mlir.reshaped(side, [math.prod(side.type.shape) // columns, columns]) for side in layer.sides]
            given = stablehlo.constant(mlir.dense(settings, np.int64))
            matrix = ir.RankedTensorType.get([math.prod(rows), columns], ir.F32Type.get())
            (result,) = call(native, [given, *operands], [matrix])
            last.result.replace_all_uses_with(mlir.reshaped(result, last.result.type.shape))

    def _has_problem(self, kernel: Callable[[Epilogue], Function], layer: Followers) -> bool:
        window = _window(layer.operations[0])
        key = (
            _code(kernel, layer.epilogue),
            window is None or window.is_pointwise,
            window is not None and window.groups > 1,
        )
        if key not in _problems:
            try:
                _problems[key] = self._disagreement(kernel, layer)
            except ScopeFuseError as error:
                _problems[key] = str(error)
        if problem := _problems[key]:
            warn_unused(kernel.__name__, layer.operations[0].name, problem)
        return problem is not None

    def _disagreement(self, kernel: Callable[[Epilogue], Function], layer: Followers) -> str | None:
        small, operation = miniature(layer)
        reference = mlir.bytecode(small)
        if kernel is product.product:
            pack(operation)
        if [each.code for each in self.substitute(small, is_probe=True)] != [_code(kernel, layer.epilogue)]:
            return "it cannot be probed"
        return module_disagreement(mlir.bytecode(small), reference, self._target)


@cache
def _compiled(kernel: Callable[[Epilogue], Function], epilogue: Epilogue, unit: machine.VectorUnit) -> bytes:
    return kernel(epilogue)._object_code


def _code(kernel: Callable[[Epilogue], Function], epilogue: Epilogue) -> bytes:
    return _compiled(kernel, epilogue, machine.host_unit())


def _kernel_for(operation: ir.Operation) -> Callable[[Epilogue], Function] | None:
    values = [*operation.operands, operation.result]
    if any(0 in value.type.shape or not mlir.is_float32(value.type) for value in values):
        return None
    if operation.name == "stablehlo.convolution" and not has_channels_last(operation):
        return None
    if packed_weights(operation) is not None:
        return product.product
    window = _window(operation) if operation.result.type.rank <= 4 else None
    return depthwise if window and is_depthwise(operation, window) else None


def _is_worthwhile(kernel: Callable[[Epilogue], Function], operation: ir.Operation) -> bool:
    taps = operation.operands[1].type.shape[:-1]
    return kernel is not depthwise or math.prod([*operation.result.type.shape, *taps]) >= _LEAST_DEPTHWISE_WORK


def _product(operation: ir.Operation, packed: ir.Value, threads: int) -> list[Any]:
    """The kernel's settings, input and weights."""
    x, (*positions, columns) = operation.operands[0], operation.result.type.shape
    channels, rows = x.type.shape[-1], math.prod(positions)
    if (window := _window(operation)) is None or window.is_pointwise:
        groups = window.groups if window else 1
        windows = product.Windows(1, rows, 1, 1, run=channels // groups, step_across=channels, groups=groups)
        return [product.settings(windows, rows, columns, threads), mlir.reshaped(x, [1, 1, rows * channels]), packed]
    (images, lines, pixels, _), (_, down, across, _) = _planar(x), _planar(operation.result)
    # Without dilation and groups, all that a window reads of a line is adjacent.
    runs = 1 if window.dilations[1] == window.groups == 1 else window.sizes[1]
    windows = product.Windows(
        down=down,
        across=across,
        tall=window.sizes[0],
        wide=runs,
        run=window.sizes[1] // runs * channels // window.groups,
        step_down=window.strides[0],
        step_across=window.strides[1] * channels,
        gap_down=window.dilations[0],
        gap_across=window.dilations[1] * channels,
        top=window.before[0],
        left=window.before[1] * channels,
        groups=window.groups,
    )
    return [
        product.settings(windows, rows, columns, threads),
        mlir.reshaped(x, [images, lines, pixels * channels]),
        packed,
    ]


def _depthwise(operation: ir.Operation) -> list[Any]:
    (x, weights), window = operation.operands, _window(operation)
    assert window is not None
    axes = map(Axis, _planar(operation.result)[1:3], window.strides, window.dilations, window.before)
    return [list(axes), mlir.reshaped(x, _planar(x)), mlir.reshaped(weights, [*window.sizes, window.groups])]


def _window(operation: ir.Operation) -> Window | None:
    window = Window.of(operation) if operation.name == "stablehlo.convolution" else None
    return window and window.planar


def _planar(value: ir.Value) -> list[int]:
    """[images, lines, pixels, channels]"""
    images, *rest = value.type.shape
    return [images, 1, *rest] if len(rest) == 2 else [images, *rest]
