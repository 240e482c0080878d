"""Finds the elementwise ops after a product that its kernel can do as well, in a static module.

After a product of integers, these include quantising, and dequantising the other operand of a sum. Their numbers
differ from layer to layer, so they are passed as operands, and layers still share a kernel.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxlib.mlir import ir

from converter import kernel as k
from converter.kernel.library.epilogue import BYTE_LIMITS, OPERATIONS, QUANTISING, Epilogue, Side, Step
from converter.runtime import mlir
from converter.runtime.rewrites.dequantising import spread_source

_MOST_OPERATIONS, _MOST_AFTER_INTEGERS, _MOST_BEFORE_A_SIDE = 24, 48, 4
_ELEMENTS = {"f32": k.f32, "i32": k.i32, "ui8": k.u8, "i8": k.i8}
_OF_INTEGERS = ("add", "subtract", "multiply", "negate", "maximum", "minimum", "clamp")


class Followers(NamedTuple):
    """Ops in their order, the product first. The kernel gives the last one's result."""

    operations: list[ir.Operation]
    epilogue: Epilogue
    sides: list[ir.Value]
    roles: dict[ir.Value, int | str]
    """What stands in the epilogue for each value that the ops read or make."""
    replaced: list[ir.Value]
    """The results that depend on the product. The other ops may have more readers."""


def followers(
    product: ir.Operation, positions: dict[ir.Value, int], *, of_integers: bool = False, scales: Sequence[ir.Value] = ()
) -> Followers:
    """The longest run that leaves no other value to be stored. `positions` orders the results that may be taken.

    Sums of integers are first multiplied by `scales`, if there are any.
    """
    reader, made, longest = _Reader(product.result.type.shape[-1], of_integers), [product.result], 1
    waiting = _read_for(product.result)
    while (
        waiting
        and waiting <= positions.keys()
        and len(made) < (_MOST_AFTER_INTEGERS if of_integers else _MOST_OPERATIONS)
    ):
        value = min(waiting, key=positions.__getitem__)
        if value.owner.operation.block != product.block or not reader.fits(value.owner.operation, set(made)):
            break
        made.append(value)
        waiting.remove(value)
        if not waiting:
            longest = len(made)
        waiting |= _read_for(value)
    # The next product would rather read the bytes than the floats that they stand for.
    longest = max((at + 1 for at, value in enumerate(made[:longest]) if _type(value) in ("i8", "ui8")), default=longest)
    return reader.described(made[:longest], scales)


def _read_for(value: ir.Value) -> set[Any]:
    """The result of each reader, since an op's hash can change. None ends the run.

    It stands for a reader with several results or none, and for no reader at all: a kernel stores its last step, so
    that must not be one that nothing reads.
    """
    readers = [use.owner.operation for use in value.uses]
    return {reader.result if len(reader.results) == 1 else None for reader in readers} or {None}


class _Reader(NamedTuple):
    columns: int
    of_integers: bool

    def fits(self, operation: ir.Operation, made: set[ir.Value]) -> bool:
        if operation.name == "stablehlo.reshape":
            return operation.result.type.shape[-1:] == [self.columns]
        return self._is_step(operation) and all(x in made or self._outside(x) is not None for x in operation.operands)

    def described(self, made: list[Any], scales: Sequence[ir.Value]) -> Followers:
        results = dict.fromkeys(made[:1])
        for value in made[1:]:
            for operand in (x for x in value.owner.operation.operands if x not in results):
                results |= dict.fromkeys(self._cheaper_inside(operand, _MOST_BEFORE_A_SIDE) or ())
            results[value] = None
        operations = [value.owner.operation for value in results]
        read = (value for operation in operations[1:] for value in operation.operands if value not in results)
        outside: dict[ir.Value, Any] = {value: self._outside(value) for value in read}
        sides: list[Any] = [(scale, Side(False, mlir.count(scale) > 1)) for scale in scales]
        sides += [each for each in outside.values() if not isinstance(each, str)]
        places = iter(range(1 + len(scales), 1 + len(sides)))
        roles = {value: each if isinstance(each, str) else next(places) for value, each in outside.items()}
        steps = [Step("convert to f32", (0,))] if scales else []
        steps += [Step.of("multiply", (1 + at, 1 + len(sides) + at)) for at in range(len(scales))]
        roles[made[0]] = len(sides) + len(steps) if steps else 0
        for operation in operations[1:]:
            if operation.name == "stablehlo.reshape":
                roles[operation.result] = roles[operation.operands[0]]
            else:
                steps.append(Step.of(_name(operation), [roles[value] for value in operation.operands]))
                roles[operation.result] = len(sides) + len(steps)
        epilogue = Epilogue(tuple(side for _, side in sides), tuple(steps), _ELEMENTS[_type(made[-1])])
        return Followers(operations, epilogue, [value for value, _ in sides], roles, made)

    def _is_step(self, operation: ir.Operation) -> bool:
        name, types = _name(operation), {_type(value) for value in (*operation.operands, *operation.results)}
        if types == {"f32"}:
            return name in OPERATIONS or (self.of_integers and name in QUANTISING)
        return self.of_integers and types <= _ELEMENTS.keys() and (name in QUANTISING or name in _OF_INTEGERS)

    def _outside(self, value: ir.Value) -> tuple[ir.Value, Side] | str | None:
        """A number, or the value to pass as a side operand. None for a broadcast that would have to be stored."""
        source, axes = spread_source(value)
        number = mlir.splat(source)
        if number is not None and (not self.of_integers or any(number in limits for limits in BYTE_LIMITS.values())):
            return number.hex()
        last, element = value.type.rank - 1, _ELEMENTS[_type(value)]
        rows = [axis for axis, size in enumerate(value.type.shape[:-1]) if size != 1]
        side = Side(any(axis != last for axis in axes), last in axes, element)
        is_whole_along = axes == rows * side.by_row + [last] * side.by_column
        return (source, side) if is_whole_along and (side.by_column or self.of_integers) else None

    def _cheaper_inside(self, value: ir.Value, depth: int) -> list[ir.Value] | None:
        """The results that make `value` of bytes and broadcasts, which are less to read. None if there are no such."""
        if not self.of_integers or (found := self._outside(value)) is None:
            return None
        if (
            isinstance(found, str)
            or found[1].element.dtype.itemsize == 1
            or not (found[1].by_row and found[1].by_column)
        ):
            return []
        if not depth or isinstance(value.owner, ir.Block) or not self._is_step(operation := value.owner.operation):
            return None
        earlier = [self._cheaper_inside(operand, depth - 1) for operand in operation.operands]
        return None if None in earlier else [*(each for some in earlier for each in some or ()), value]


def _type(value: ir.Value) -> str:
    return str(getattr(value.type, "element_type", ""))


def _name(operation: ir.Operation) -> str:
    name = operation.name.partition(".")[2]
    return f"convert to {_ELEMENTS.get(_type(operation.results[0]))}" if name == "convert" else name
