"""What the runtime needs of jaxlib's MLIR bindings: parsing, passes, and tensor types as NumPy sees them."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ml_dtypes
import numpy as np
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from converter.errors import InvalidProgramError, UnsupportedDataTypeError

DeclaredShape = tuple[int | None, ...]

_DTYPES: dict[str, Any] = {
    "i1": np.bool_,
    **{f"i{bits}": f"int{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}


@contextmanager
def parsed(source: str | bytes) -> Iterator[ir.Module]:
    """The verified module in text or bytecode, in a context of its own that is current inside the block."""
    with make_ir_context(), ir.Location.unknown():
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


def text(module: ir.Module, **how: Any) -> str:
    return str(module.operation.get_asm(**how))


def body(function: ir.Operation) -> ir.Block:
    return function.regions[0].blocks[0]


def nested_operations(operation: ir.Operation) -> Iterator[ir.Operation]:
    """Every op inside `operation`, parents first. Ops may be added or erased meanwhile."""
    for region in operation.regions:
        for block in region.blocks:
            for inner in [view.operation for view in block.operations]:
                nested = list(nested_operations(inner)) if len(inner.regions) else ()
                yield inner
                yield from nested


def shape_of(tensor: ir.Type) -> DeclaredShape:
    """None stands for a dynamic size."""
    return tuple(size if size >= 0 else None for size in ir.RankedTensorType(tensor).shape)


def dtype_of(tensor: ir.Type) -> np.dtype:
    if not isinstance(tensor, ir.RankedTensorType) or str(tensor.element_type) not in _DTYPES:
        raise UnsupportedDataTypeError(f"The runtime passes only ranked tensors of numbers, not {tensor}.")
    return np.dtype(_DTYPES[str(tensor.element_type)])


def constant(values: np.ndarray, tensor: ir.Type) -> ir.Value:
    """A constant of integers or booleans at the current insertion point."""
    element = ir.RankedTensorType(tensor).element_type
    numbers = np.broadcast_to(values, ir.RankedTensorType(tensor).shape).ravel().tolist()
    items = [ir.Attribute.parse(f"{int(number)} : {element}") for number in numbers]
    return stablehlo.constant(ir.DenseElementsAttr.get(items, tensor))


def integers(value: ir.Value) -> list[int] | None:
    """The elements of a constant of integers or booleans."""
    element, owner = value.type.element_type, value.owner
    if isinstance(owner, ir.Block) or owner.operation.name != "stablehlo.constant":
        return None
    if not isinstance(element, ir.IntegerType) or element.width not in (1, 8, 16, 32, 64):
        return None
    return list(attribute(owner.operation, "value"))


def _diagnostic(error: ir.MLIRError) -> str:
    first = str(error).partition("error: ")[2].partition("\n")[0] or str(error)
    return re.sub(r'^"-":(\d+):(\d+):', r"line \1, column \2:", first)[:600]
