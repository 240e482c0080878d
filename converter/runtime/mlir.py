"""What the runtime needs of jaxlib's MLIR bindings: parsing, passes, and tensor types as NumPy sees them."""

import io
import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from converter.errors import InvalidProgramError, UnsupportedDataTypeError
from converter.hlir.types import SPELLINGS

DeclaredShape = tuple[int | None, ...]

_DTYPES = {spelling: dtype for dtype, spelling in SPELLINGS.items()}
# Making a context takes longer than parsing a small module, but one never frees the constants that it has seen.
_PARSES_IN_A_CONTEXT = 32

_local = threading.local()


@contextmanager
def parsed(source: str | bytes) -> Iterator[ir.Module]:
    """The verified module in text or bytecode, whose context is current inside the block."""
    if not vars(_local).get("contexts"):
        _local.contexts = [make_ir_context()] * _PARSES_IN_A_CONTEXT
    with _local.contexts.pop(), ir.Location.unknown():
        try:
            module = ir.Module.parse(source)
        except ir.MLIRError as error:
            if '!"hlir"<"string">' in str(error):
                raise UnsupportedDataTypeError("No target can compile tensors of strings.") from None
            raise InvalidProgramError(f"The HLIR is not valid: {_diagnostic(error)}") from None
        yield module


def run_passes(module: ir.Module, pipeline: str) -> None:
    try:
        passmanager.PassManager.parse(f"builtin.module({pipeline})").run(module.operation)
    except ir.MLIRError as error:
        raise InvalidProgramError(f"The HLIR cannot be compiled: {_diagnostic(error)}") from None


def bytecode(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


def main_function(module: ir.Module) -> ir.Operation:
    symbols = ir.SymbolTable(module.operation)
    main = symbols["main"].operation if "main" in symbols else None
    if main is None or main.name != "func.func" or len(main.regions[0].blocks) != 1:
        raise InvalidProgramError(
            "The HLIR has no function @main with a body of one block, so there is nothing to run."
        )
    return main


def attribute(operation: ir.Operation, name: str) -> Any:
    """The bindings give each attribute its own class, though they declare only the base."""
    return operation.attributes[name]


def setting(operation: ir.Operation, name: str, default: list[Any]) -> list[Any]:
    """An optional attribute that is an array, as lists."""
    return np.array(attribute(operation, name)).tolist() if name in operation.attributes else default


def text(module: ir.Module, **how: Any) -> str:
    return str(module.operation.get_asm(**how))


def body(function: ir.Operation) -> ir.Block:
    return function.regions[0].blocks[0]


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def update_signature(function: ir.Operation) -> None:
    """After a change to what its body takes or returns."""
    block = body(function)
    results = [value.type for value in terminator(block).operands]
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(block.arguments.types, results))


def nested_operations(operation: ir.Operation) -> Iterator[ir.Operation]:
    """Every op inside `operation`, parents first. Ops may be added or erased meanwhile."""
    for region in operation.regions:
        for block in region.blocks:
            for inner in [view.operation for view in block.operations]:
                nested = list(nested_operations(inner)) if len(inner.regions) else ()
                yield inner
                yield from nested


def producer(value: ir.Value, *names: str) -> ir.Operation | None:
    """The op that makes `value`, if it has one of these names."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) or owner.operation.name not in names else owner.operation


def copy_with(operation: ir.Operation, operands: Sequence[ir.Value], result: ir.Type) -> ir.Operation:
    """A copy of an op with one result, at the current insertion point."""
    copy = operation.clone().operation
    for position, operand in enumerate(operands):
        copy.operands[position] = operand
    copy.result.set_type(result)
    return copy


def reshaped(value: ir.Value, shape: Sequence[Any]) -> ir.Value:
    if list(shape) == value.type.shape:
        return value
    return stablehlo.reshape(like(value, shape), value)


def tensor_type(shape: Sequence[int], dtype: Any) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), ir.Type.parse(SPELLINGS[np.dtype(dtype)]))


def like(value: ir.Value, shape: Sequence[int]) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), value.type.element_type)


def converted(value: ir.Value, dtype: Any) -> ir.Value:
    wanted = tensor_type(value.type.shape, dtype)
    return value if wanted == value.type else stablehlo.convert(wanted, value)


def filled(model: ir.Value, number: float, shape: Sequence[int] | None = None) -> ir.Value:
    """A constant of the type of `model`, and by default of its shape."""
    element = model.type.element_type
    item = (
        ir.FloatAttr.get(element, number)
        if isinstance(element, ir.FloatType)
        else ir.IntegerAttr.get(element, int(number))
    )
    single = stablehlo.constant(ir.DenseElementsAttr.get_splat(like(model, []), item))
    return single if shape == [] else stablehlo.broadcast_in_dim(like(model, shape or model.type.shape), single, [])


def padded(value: ir.Value, amounts: Sequence[int], fill: ir.Value | None = None) -> ir.Value:
    """At the end of each axis, by default with zeros."""
    none = [0] * len(amounts)
    return stablehlo.pad(value, fill or filled(value, 0, []), none, amounts, none) if any(amounts) else value


def summed(value: ir.Value, axis: int) -> ir.Value:
    zero, shape = filled(value, 0, []), value.type.shape
    reduction = stablehlo.ReduceOp([like(value, shape[:axis] + shape[axis + 1 :])], [value], [zero], [axis])
    with ir.InsertionPoint(block := reduction.regions[0].blocks.append(zero.type, zero.type)):
        stablehlo.return_([stablehlo.add(*block.arguments)])
    return reduction.result


def dense(values: Any, dtype: type[np.generic]) -> ir.DenseElementsAttr:
    array: Any = np.array(values, dtype)
    return ir.DenseElementsAttr.get(array)


def scalar(number: float) -> ir.Value:
    """A float32 constant."""
    return stablehlo.constant(dense(number, np.float32))


def compare(left: ir.Value, direction: str, right: ir.Value) -> ir.Value:
    return stablehlo.compare(left, right, stablehlo.ComparisonDirectionAttr.get(direction))


def count(value: ir.Value) -> int:
    return math.prod(value.type.shape)


def is_float32(tensor: ir.Type) -> bool:
    return isinstance(ir.RankedTensorType(tensor).element_type, ir.F32Type)


def declared_shape(tensor: ir.Type) -> DeclaredShape:
    """None stands for a dynamic size."""
    return tuple(size if size >= 0 else None for size in ir.RankedTensorType(tensor).shape)


def dtype_of(tensor: ir.Type) -> np.dtype:
    if not isinstance(tensor, ir.RankedTensorType) or str(tensor.element_type) not in _DTYPES:
        raise UnsupportedDataTypeError(f"The runtime passes only ranked tensors of numbers, not {tensor}.")
    return _DTYPES[str(tensor.element_type)]


def constant(values: np.ndarray | Sequence[int] | int, tensor: ir.Type) -> ir.Value:
    """A constant of integers or booleans at the current insertion point. A single number fills it."""
    element = ir.RankedTensorType(tensor).element_type
    numbers = np.ravel(values).tolist()
    items = [ir.Attribute.parse(f"{int(number)} : {element}") for number in numbers]
    return stablehlo.constant(ir.DenseElementsAttr.get(items, tensor))


def integers(value: ir.Value) -> list[int] | None:
    """The elements of a constant of integers or booleans."""
    element = value.type.element_type
    if (owner := producer(value, "stablehlo.constant")) is None:
        return None
    if not isinstance(element, ir.IntegerType) or element.width not in (1, 8, 16, 32, 64):
        return None
    return list(attribute(owner, "value"))


def splat(value: ir.Value) -> float | None:
    """The number, if `value` is a constant of floats that are all the same."""
    owner = producer(value, "stablehlo.constant")
    if owner is None or not isinstance(value.type.element_type, ir.FloatType) or not attribute(owner, "value").is_splat:
        return None
    return float(attribute(owner, "value").get_splat_value().value)


def _diagnostic(error: ir.MLIRError) -> str:
    first = str(error).partition("error: ")[2].partition("\n")[0] or str(error)
    return re.sub(r'^"-":(\d+):(\d+):', r"line \1, column \2:", first)[:600]
