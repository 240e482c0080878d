"""Replaces calls and composites by their bodies.

Shape refinement sees through neither a composite nor a function that is called on different shapes, and MLIR's own
inliner leaves `func.call` alone in jaxlib.
"""

from jaxlib.mlir import ir

from converter.errors import InvalidProgramError
from converter.runtime import mlir

_CALLEE = {"func.call": "callee", "stablehlo.composite": "decomposition"}


def inline_calls(module: ir.Module) -> None:
    """Leaves `@main` without calls, and no private function."""
    inline_into(mlir.main_function(module), ir.SymbolTable(module.operation), ("main",))
    mlir.run_passes(module, "symbol-dce")


def inline_into(function: ir.Operation, symbols: ir.SymbolTable, callers: tuple[str, ...]) -> None:
    for call in [op for op in mlir.nested_operations(function) if op.name in _CALLEE]:
        callee = symbols[name := mlir.attribute(call, _CALLEE[call.name]).value].operation
        if name in callers or len(callee.regions[0].blocks) != 1:
            raise InvalidProgramError(f"The function @{name} is recursive or has no plain body, so it cannot be run.")
        copy = callee.clone(ip=ir.InsertionPoint(call)).operation
        inline_into(copy, symbols, (*callers, name))
        block = mlir.body(copy)
        for argument, operand in zip(block.arguments, call.operands, strict=True):
            argument.replace_all_uses_with(operand)
        # The body is shared, so only the call knows the scope that errors and profiles should name.
        is_named = isinstance(call.location, ir.NameLoc)
        *operations, terminator = block.operations
        for operation in operations:
            operation.move_before(copy)
            if is_named:
                operation.operation.location = call.location
        for result, value in zip(call.results, terminator.operands, strict=True):
            result.replace_all_uses_with(value)
        copy.erase()
        call.erase()
