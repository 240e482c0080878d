"""Replaces calls and composites by their bodies.

Shape refinement sees through neither a composite nor a function that is called on different shapes, and MLIR's own
inliner leaves `func.call` alone in jaxlib.
"""

from jaxlib.mlir import ir

from converter.errors import InvalidProgramError
from converter.runtime import mlir

_CALLEE = {"func.call": "callee", "stablehlo.composite": "decomposition"}


def inline_calls(module: ir.Module) -> None:
    """Leaves `@main` without calls."""
    symbols = ir.SymbolTable(module.operation)
    flat: set[str] = set()

    def flatten(name: str, callers: tuple[str, ...]) -> ir.Operation:
        function = symbols[name].operation
        if name in callers or len(function.regions[0].blocks) != 1:
            raise InvalidProgramError(f"The function @{name} is recursive or has no plain body, so it cannot be run.")
        if name not in flat:
            for call in [op for op in mlir.nested_operations(function) if op.name in _CALLEE]:
                _inline(call, flatten(mlir.attribute(call, _CALLEE[call.name]).value, (*callers, name)))
            flat.add(name)
        return function

    flatten("main", ())


def _inline(call: ir.Operation, callee: ir.Operation) -> None:
    copy = callee.clone(ip=ir.InsertionPoint(call)).operation
    block = mlir.body(copy)
    for argument, operand in zip(block.arguments, call.operands, strict=True):
        argument.replace_all_uses_with(operand)
    *operations, terminator = block.operations
    for operation in operations:
        operation.move_before(copy)
    for result, value in zip(call.results, terminator.operands, strict=True):
        result.replace_all_uses_with(value)
    copy.erase()
    call.erase()
