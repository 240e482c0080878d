"""Finds the elementwise ops after a product that its kernel can do as well, in a static module."""

from typing import Any, NamedTuple

from jaxlib.mlir import ir

from converter.kernel.library.epilogue import OPERATIONS, Epilogue, Step
from converter.runtime import mlir

_MOST_OPERATIONS = 24


class Followers(NamedTuple):
    """Ops in their order, the product first. Only the last one's result is read by others."""

    operations: list[ir.Operation]
    epilogue: Epilogue
    sides: list[ir.Value]
    """Each has the elements of the result, or of one of its rows."""
    roles: dict[ir.Value, int | str]
    """What stands in the epilogue for each value that the ops read or make."""


def followers(product: ir.Operation, positions: dict[ir.Value, int]) -> Followers:
    """The longest run that leaves no other value to be stored. `positions` orders the results that may be taken."""
    columns, made, longest = product.result.type.shape[-1], [product.result], 1
    waiting = _read_for(product.result)
    while waiting and waiting <= positions.keys() and len(made) < _MOST_OPERATIONS:
        value = min(waiting, key=positions.__getitem__)
        if value.owner.operation.block != product.block or not _fits(value.owner.operation, set(made), columns):
            break
        made.append(value)
        waiting.remove(value)
        if not waiting:
            longest = len(made)
        waiting |= _read_for(value)
    return _described([value.owner.operation for value in made[:longest]], columns)


def _read_for(value: ir.Value) -> set[Any]:
    """The result of each reader, since an op's hash can change. None ends the run.

    It stands for a reader with several results or none, and for no reader at all: a kernel stores its last step, so
    that must not be one that nothing reads.
    """
    readers = [use.owner.operation for use in value.uses]
    return {reader.result if len(reader.results) == 1 else None for reader in readers} or {None}


def _fits(operation: ir.Operation, made: set[ir.Value], columns: int) -> bool:
    if operation.name == "stablehlo.reshape":
        return operation.result.type.shape[-1:] == [columns]
    if _name(operation) not in OPERATIONS:
        return False
    return all(value in made or _outside(value, columns) is not None for value in operation.operands)


def _outside(value: ir.Value, columns: int) -> ir.Value | str | None:
    """A number, or the value to pass as a side operand. None for a broadcast that would have to be stored."""
    source, broadcast = value, mlir.producer(value, "stablehlo.broadcast_in_dim")
    if broadcast is not None and mlir.count(broadcast.operands[0]) < mlir.count(value):
        source = broadcast.operands[0]
    if (number := mlir.splat(source)) is not None:
        return number.hex()
    if broadcast is None or source == value:
        return value if value.type.rank else None
    sizes = dict(zip(mlir.attribute(broadcast, "broadcast_dimensions"), source.type.shape, strict=True))
    return source if sizes.get(value.type.rank - 1) == mlir.count(source) == columns else None


def _described(operations: list[ir.Operation], columns: int) -> Followers:
    made = {operation.result for operation in operations}
    read = (value for operation in operations[1:] for value in operation.operands if value not in made)
    outside: dict[ir.Value, Any] = {value: _outside(value, columns) for value in read}
    sides = list(dict.fromkeys(each for each in outside.values() if isinstance(each, ir.Value)))
    roles: dict[ir.Value, int | str] = {operations[0].result: 0}
    roles |= {value: each if isinstance(each, str) else 1 + sides.index(each) for value, each in outside.items()}
    steps: list[Step] = []
    for operation in operations[1:]:
        if operation.name == "stablehlo.reshape":
            roles[operation.result] = roles[operation.operands[0]]
        else:
            steps.append(Step.of(_name(operation), [roles[value] for value in operation.operands]))
            roles[operation.result] = len(sides) + len(steps)
    whole = tuple(mlir.count(side) > columns for side in sides)
    return Followers(operations, Epilogue(whole, tuple(steps)), sides, roles)


def _name(operation: ir.Operation) -> str:
    return operation.name.partition(".")[2]
