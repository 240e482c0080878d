"""Elementwise work that a kernel does on its sums before it stores them: a bias, an activation, a residual."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from converter import kernel as k
from converter.kernel import Memref, Number
from converter.kernel.arithmetic import Size
from converter.kernel.types import MemrefType, ScalarType


def _propagating(choose: Callable[[Number, Number], Number]) -> Callable[[Number, Number], Number]:
    """The language's `maximum` and `minimum` drop a NaN on their left. With a constant there, this costs nothing."""
    return lambda a, b: k.select(a != a, a, choose(a, b))


_maximum, _minimum = _propagating(k.maximum), _propagating(k.minimum)

OPERATIONS: dict[str, Callable[..., Number]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp": lambda low, x, high: _minimum(high, _maximum(low, x)),
    "tanh": k.tanh,
    "erf": k.erf,
    "logistic": lambda x: 1 / (1 + k.exp(-x)),
}
"""By their names in StableHLO."""
QUANTISING: dict[str, Callable[..., Number]] = {
    "round_nearest_even": k.round_even,
    **{f"convert to {element}": partial(k.cast, element=element) for element in (k.f32, k.i32, k.u8, k.i8)},
}
"""What may also follow a product of integers."""
BYTE_LIMITS = {"u8": (0, 255), "i8": (-128, 127)}


class Step(NamedTuple):
    operation: str
    operands: tuple[int | str, ...]
    """An index into the sums, the side operands and the earlier steps, in that order; or a number in hexadecimal."""

    @classmethod
    def of(cls, operation: str, operands: Iterable[int | str]) -> "Step":
        """Puts operands that commute in one order, numbers first, so that more layers share a kernel."""
        if operation in ("add", "multiply", "maximum", "minimum"):
            operands = sorted(operands, key=lambda operand: (isinstance(operand, int), operand))
        return cls(operation, tuple(operands))


class Side(NamedTuple):
    """A further operand, as a matrix. Along an axis in which it does not vary, it has the size 1."""

    by_row: bool
    by_column: bool = True
    element: ScalarType = k.f32


class Epilogue(NamedTuple):
    sides: tuple[Side, ...] = ()
    steps: tuple[Step, ...] = ()
    element: ScalarType = k.f32
    """That of the result."""

    @property
    def parameters(self) -> dict[str, MemrefType]:
        elements = {f"side_{position}": side.element for position, side in enumerate(self.sides)}
        return {name: k.memref(each, [None, None]) for name, each in (elements | {"result": self.element}).items()}

    def finish(self, sums: Memref, sides: Sequence[Memref], result: Memref, row: Size, column: Size) -> None:
        """Stores what becomes of a block of sums, with its corner at (row, column) of the result."""
        rows, count = sums.shape
        sources: list[Any] = [sums]
        for given, side in zip(sides, self.sides, strict=True):
            corner = [row if side.by_row else 0, column if side.by_column else 0]
            own = k.subview(given, corner, [rows if side.by_row else 1, count if side.by_column else 1])
            sources.append(k.broadcast(own, [rows, own.shape[1]]) if side.by_row or side.by_column else own[0, 0])
        blocks = [*sources, k.subview(result, [row, column], sums.shape)]
        is_wide = [True, *(side.by_column for side in self.sides), True]
        width = 2 * k.vector_unit().lanes
        whole = count // width * width
        in_tiles = {
            at: k.expand(block[:, :whole], 1, [count // width, width]) for at, block in enumerate(blocks) if is_wide[at]
        }
        for line in k.loop(rows):
            of_line = [
                x if wide or isinstance(x, Number) else x[line, 0] for x, wide in zip(blocks, is_wide, strict=True)
            ]
            tiles = [in_tiles[at][line] if at in in_tiles else x for at, x in enumerate(of_line)]
            for tile in k.loop(count // width):
                self._store(tiles, tile, 0, width, clip=False)
            k.for_(whole, count, partial(self._store, of_line, line, lanes=width // 2, clip=True), step=width // 2)

    def _store(self, blocks: Sequence[Any], row: Size, column: Size, lanes: int, clip: bool) -> None:
        *sources, target = blocks
        values = [x if isinstance(x, Number) else k.load_tile(x, row, column, (1, lanes), clip=clip) for x in sources]
        for step in self.steps:
            step = self._saturating(step) or step
            operands = (values[x] if isinstance(x, int) else _number(x) for x in step.operands)
            values.append((OPERATIONS | QUANTISING)[step.operation](*operands))
        k.store_tile(values[-1], target, row, column, clip=clip)

    def _saturating(self, last: Step) -> Step | None:
        """The one cast that does as much as clamping to the range of bytes and then converting by way of i32."""
        if (limits := BYTE_LIMITS.get(last.operation.removeprefix("convert to "))) is None:
            return None
        source, (low, high) = last.operands[0], (float(limit).hex() for limit in limits)
        for operation, *numbers in (["convert to i32"], ["minimum", high], ["maximum", low]):
            if not isinstance(source, int) or source <= len(self.sides):
                return None
            *given, source = (step := self.steps[source - len(self.sides) - 1]).operands
            if (step.operation, given) != (operation, numbers):
                return None
        return Step(last.operation, (source,))


def _number(text: str) -> Number:
    return k.constant(float.fromhex(text), k.f32)
