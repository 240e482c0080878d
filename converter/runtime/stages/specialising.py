"""Gives a stage static shapes, which XLA and IREE need."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.errors import JaxRuntimeError
from jax.extend.mlir import refine_polymorphic_shapes
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.stages.steps import IllShapedError, Stage

Shape = tuple[int, ...]


class Inferred(NamedTuple):
    """A value of a program that has not run. `numbers` are its elements, if it holds sizes that are known."""

    shape: Shape
    numbers: np.ndarray | None = None


def specialise(stage: Stage, shapes: Sequence[Shape], numbers: Sequence[np.ndarray]) -> bytes:
    """The static module for operands of these shapes. It takes the operands alone."""
    static = stage.module
    if stage.dynamic:
        with mlir.parsed(static) as module:
            static = refined(module, shapes, numbers)
    return _aliased(static, dict(stage.overwrites)) if stage.overwrites else static


def refined(module: ir.Module, shapes: Sequence[Shape], numbers: Sequence[np.ndarray]) -> bytes:
    """The same for any module without calls."""
    _bind(mlir.main_function(module), shapes, numbers)
    try:
        return refine_polymorphic_shapes(
            mlir.bytecode(module), enable_shape_assertions=True, validate_static_shapes=True
        )
    except JaxRuntimeError as error:
        cause = re.sub(r'^.*?error: (loc\((".*?")\):)?', lambda m: f"at {m[2]}:" if m[2] else "", str(error), count=1)
        cause = cause.partition("\n")[0].strip()
        if "Module has dynamic shapes" in str(error):
            raise UnsupportedOpError(f"A shape cannot be derived from the inputs: {cause}") from None
        raise IllShapedError(f"The model cannot run on these inputs: {cause}") from None


def results_of(static_module: bytes) -> list[Inferred]:
    def inferred(value: ir.Value) -> Inferred:
        shape = tuple(value.type.shape)
        if len(shape) <= 1 and (elements := mlir.integers(value)) is not None:
            return Inferred(shape, np.array(elements).astype(mlir.dtype_of(value.type)).reshape(shape))
        return Inferred(shape)

    with mlir.parsed(static_module) as module:
        return [inferred(value) for value in mlir.terminator(mlir.body(mlir.main_function(module))).operands]


def guard_divisions(function: ir.Operation) -> None:
    """Keeps zero out of integer divisors, with XLA's results (x / 0 = -1, x % 0 = x).

    Shape refinement evaluates such ops on the host, where a zero would kill the process.
    """
    for operation in mlir.nested_operations(function):
        if operation.name not in ("stablehlo.divide", "stablehlo.remainder"):
            continue
        (dividend, divisor), result = operation.operands, operation.result
        kind = result.type
        if not isinstance(kind.element_type, ir.IntegerType) or not kind.has_static_shape or divisor.type != kind:
            continue
        if all(mlir.integers(divisor) or [0]):
            continue
        with ir.InsertionPoint(operation), operation.location:
            all_ones = np.array(-1).astype(mlir.dtype_of(kind))
            by_zero = mlir.compare(divisor, "EQ", mlir.constant(0, kind))
            operation.operands[1] = stablehlo.select(by_zero, mlir.constant(1, kind), divisor)
            guarded = operation.clone()
            instead = mlir.constant(all_ones, kind) if operation.name == "stablehlo.divide" else dividend
            result.replace_all_uses_with(stablehlo.select(by_zero, instead, guarded.result))
        operation.erase()


def _aliased(static_module: bytes, results: dict[int, int]) -> bytes:
    with mlir.parsed(static_module) as module:
        function = mlir.main_function(module)
        kind = mlir.attribute(function, "function_type").value
        alike = {index: at for index, at in results.items() if kind.inputs[index] == kind.results[at]}
        tags = (f"{{tf.aliasing_output = {alike[i]} : i32}}" if i in alike else "{}" for i in range(len(kind.inputs)))
        function.attributes["arg_attrs"] = ir.Attribute.parse(f"[{', '.join(tags)}]")
        return mlir.bytecode(module)


def _bind(function: ir.Operation, shapes: Sequence[Shape], numbers: Sequence[np.ndarray]) -> None:
    block = mlir.body(function)
    for argument, shape in zip(block.arguments, shapes, strict=False):
        if isinstance(argument.type, ir.RankedTensorType):
            declared = argument.type
            argument.set_type(ir.RankedTensorType.get(shape, argument.type.element_type))
            # Unlike other ops, a barrier is invalid while an operand's type is more exact than its result's.
            for use in [use for use in argument.uses if use.owner.operation.name == "stablehlo.optimization_barrier"]:
                with ir.InsertionPoint(use.owner):
                    use.owner.operands[use.operand_number] = stablehlo.convert(declared, argument)
    with ir.InsertionPoint.at_block_begin(block):
        for elements in numbers:
            argument = block.arguments[len(shapes)]
            tensor = ir.RankedTensorType.get(elements.shape, argument.type.element_type)
            argument.replace_all_uses_with(mlir.constant(elements, tensor))
            block.erase_argument(len(shapes))
    results = mlir.attribute(function, "function_type").value.results
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(block.arguments.types, results))
