"""Calls the built-in kernels in place of dense layers and convolutions, and of the elementwise ops that follow them."""

import math
from functools import cache
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import ScopeFuseError
from converter.kernel import machine
from converter.kernel.library import depthwise, product
from converter.kernel.library.epilogue import Epilogue
from converter.runtime import mlir
from converter.runtime.native.calls import Native, call, register, warn_unused
from converter.runtime.native.epilogues import Followers, followers
from converter.runtime.native.factors import Factors, is_pointwise, planar
from converter.runtime.native.miniature import Miniature
from converter.runtime.native.packing import pack
from converter.runtime.native.panels import Packed
from converter.runtime.native.probe import Compiler
from converter.runtime.rewrites.convolutions import groups_of, has_channels_last, is_depthwise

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
        if any(0 in value.type.shape for value in (*operation.operands, operation.result)):
            continue
        if operation.name == "stablehlo.convolution" and not has_channels_last(operation):
            continue
        if packed := Packed.of(operation):
            factors = Factors.of(operation, packed)
            layer = followers(operation, positions, of_integers=bool(factors.quantised_input), scales=factors.scales())
        elif _takes_depthwise(operation, _LEAST_DEPTHWISE_WORK if xla else 0):
            factors, layer = None, followers(operation, positions)
        else:
            continue
        native = Native(operation.name, _compiled(factors and factors.summing, layer.epilogue, machine.host_unit()))
        if xla and (problem := _problem(layer, factors, native, threads, xla)):
            warn_unused("product" if factors else "depthwise", operation.name, problem)
            continue
        natives.append(register(native))
        _replace(layer, factors, native, threads)
        for taken in layer.replaced:
            del positions[taken]
    mlir.run_passes(module, "trivial-dce,cse")
    return natives


def skip_padding(module: ir.Module) -> bool:
    """Whether a dynamic module has layers, and the kernel takes the true sizes in all of them."""
    products = (each for each in mlir.nested_operations(module.operation) if each.name in OPS)
    dynamic = (each for each in products if not each.result.type.has_static_shape)
    layers = [each for each in dynamic if each.operands[1].type.has_static_shape]
    return bool(layers) and all(each.name == OPS[0] and Packed.of(each) for each in layers)


def _replace(layer: Followers, factors: Factors | None, native: Native, threads: int) -> None:
    operation, last = layer.operations[0], layer.operations[-1]
    *outer, columns = operation.result.type.shape
    with ir.InsertionPoint(last), operation.location:
        operands, rows = factors.operands(threads) if factors else _depthwise(operation), math.prod(outer)
        for value, side in zip(layer.sides, layer.epilogue.sides, strict=True):
            operands.append(mlir.reshaped(value, [rows if side.by_row else 1, columns if side.by_column else 1]))
        (result,) = call(native, operands, [mlir.like(last.result, [rows, columns])])
        last.result.replace_all_uses_with(mlir.reshaped(result, last.result.type.shape))


def _problem(layer: Followers, factors: Factors | None, native: Native, threads: int, xla: Compiler) -> str | None:
    """How the kernel differs from the layer's own ops, or None if it does not."""
    operation = layer.operations[0]
    if (key := (native.code, is_pointwise(operation), groups_of(operation) > 1)) in _problems:
        return _problems[key]
    ours, theirs = Miniature(layer, factors), Miniature(layer, factors)
    if factors:
        pack(ours.product)
    try:
        is_same = substitute(ours.module, threads, None) == [native]
        problem = theirs.disagreement(xla(ours.module), xla(theirs.module)) if is_same else "it cannot be probed"
    except ScopeFuseError as error:
        problem = str(error)
    return _problems.setdefault(key, problem)


@cache
def _compiled(summing: product.Summing | None, epilogue: Epilogue, unit: machine.VectorUnit) -> bytes:
    return (product.product(epilogue, summing) if summing else depthwise.depthwise(epilogue)).object_code


def _takes_depthwise(operation: ir.Operation, least_work: int) -> bool:
    if not all(mlir.is_float32(value.type) for value in (*operation.operands, operation.result)):
        return False
    work = math.prod([*operation.result.type.shape, *operation.operands[1].type.shape[:-1]])
    return operation.result.type.rank <= 4 and is_depthwise(operation) and work >= least_work


def _depthwise(operation: ir.Operation) -> list[ir.Value]:
    (x, weights), (down, across) = operation.operands, planar(operation)
    images, *_, channels = x.type.shape
    return [
        stablehlo.constant(mlir.dense([depthwise.Axis.of(down), depthwise.Axis.of(across)], np.int64)),
        mlir.reshaped(x, [images, down.size, across.size, channels]),
        mlir.reshaped(weights, [down.taps, across.taps, channels]),
    ]
