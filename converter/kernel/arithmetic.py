"""Scalars and tiles, and what is computed on them element by element. Types never convert by themselves."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from converter.kernel.ir import Value, emit, error
from converter.kernel.types import ScalarType, TileType, boolean, f32, i32, index

_MOST_TILE_ELEMENTS = 1024
_KIND_NAMES = {"b": "booleans", "i": "integers", "f": "f32 or f64"}


def _binary(name: str, kinds: str, reflected: bool = False, gives: ScalarType | None = None) -> Callable[..., Any]:
    def operator(left: Operand, right: Operand) -> Number:
        return _elementwise(name, kinds, *((right, left) if reflected else (left, right)), gives=gives)

    return operator


def _unary(name: str, kinds: str = "f") -> Callable[[Operand], Number]:
    return lambda x: _elementwise(name, kinds, x)


class Number(Value):
    """A scalar or a tile. `//` and `%` round down, as in Python; integers wrap around."""

    @property
    def element(self) -> ScalarType:
        return self.type.element if isinstance(self.type, TileType) else self.type

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape if isinstance(self.type, TileType) else ()

    __hash__ = Value.__hash__
    __add__, __radd__ = _binary("add", "if"), _binary("add", "if", True)
    __sub__, __rsub__ = _binary("subtract", "if"), _binary("subtract", "if", True)
    __mul__, __rmul__ = _binary("multiply", "if"), _binary("multiply", "if", True)
    __truediv__, __rtruediv__ = _binary("divide", "f"), _binary("divide", "f", True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide", "i"), _binary("floor_divide", "i", True)
    __mod__, __rmod__ = _binary("remainder", "i"), _binary("remainder", "i", True)
    __pow__, __rpow__ = _binary("pow", "f"), _binary("pow", "f", True)
    __and__, __rand__ = _binary("and", "bi"), _binary("and", "bi", True)
    __or__, __ror__ = _binary("or", "bi"), _binary("or", "bi", True)
    __xor__, __rxor__ = _binary("xor", "bi"), _binary("xor", "bi", True)
    __lshift__, __rlshift__ = _binary("shift_left", "i"), _binary("shift_left", "i", True)
    __rshift__, __rrshift__ = _binary("shift_right", "i"), _binary("shift_right", "i", True)
    __lt__, __le__ = _binary("less", "if", gives=boolean), _binary("less_equal", "if", gives=boolean)
    __gt__, __ge__ = _binary("less", "if", True, boolean), _binary("less_equal", "if", True, boolean)
    __eq__, __ne__ = _binary("equal", "bif", gives=boolean), _binary("not_equal", "bif", gives=boolean)
    __neg__, __abs__, __invert__ = _unary("negate", "if"), _unary("abs", "if"), _unary("not", "bi")


Operand: TypeAlias = Number | float
Size: TypeAlias = Any
"""An `int` if it is known while building, else a scalar of the type `index`."""

exp, log, sqrt, tanh, erf, sin, cos, floor, ceil, round_even = map(
    _unary, ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "floor", "ceil", "round_even")
)


def constant(number: float, element: ScalarType) -> Number:
    """A scalar. Python's numbers become constants by themselves wherever the type is clear."""
    if not isinstance(element, ScalarType) or not holds(element, number):
        raise error(f"{number!r} is not a number of the type {element}")
    with np.errstate(over="ignore"):
        rounded = np.array(number, element.dtype).item()
    emit("constant", [], [result := Number(element)], value=rounded)
    return result


def holds(element: ScalarType, number: Any) -> bool:
    if element.kind == "i":
        return (
            isinstance(number, Integral) and np.iinfo(element.dtype).min <= int(number) <= np.iinfo(element.dtype).max
        )
    return isinstance(number, bool | np.bool_) if element.kind == "b" else isinstance(number, Real)


def cast(x: Operand, element: ScalarType) -> Number:
    """Converts each element. Floats become integers by truncation, saturate at the limits, and NaN becomes 0."""
    x = as_number(x)
    if not isinstance(element, ScalarType):
        raise error(f"cast takes a scalar type such as f32, not {element!r}")
    if x.element == element:
        return x
    if "h" in (x.element.kind, element.kind) and f32 not in (x.element, element):
        x = cast(x, f32)
    return _elementwise("cast", "bifh", x, gives=element)


def maximum(a: Operand, b: Operand) -> Any:
    """`a` if it is greater than `b`, else `b`. So with a NaN on either side the result is `b`."""
    return select(a > b, a, b)


def minimum(a: Operand, b: Operand) -> Any:
    """`a` if it is less than `b`, else `b`."""
    return select(a < b, a, b)


def fma(a: Operand, b: Operand, c: Operand) -> Number:
    """a * b + c, rounded once where the processor can. Nothing else is ever contracted or reordered."""
    return _elementwise("fma", "f", a, b, c)


def dot_bytes(unsigned: Operand, signed: Operand, total: Operand) -> Number:
    """`total` plus the four products of the bytes in each pair of i32. No product or partial sum saturates."""
    return _elementwise("dot_bytes", "i", *(typed(each, i32) for each in (unsigned, signed, total)))


def select(condition: Number | bool, chosen: Operand, otherwise: Operand) -> Any:
    """`chosen` where the condition holds. Both sides are computed."""
    if isinstance(condition, bool):
        return chosen if condition else otherwise
    operands = [typed(condition, boolean), *_of_one_type("select", chosen, otherwise)]
    emit("select", operands, [result := _result(operands, operands[1].element)])
    return result


def require(condition: Number | bool, message: str) -> None:
    """Stops with an error unless the condition holds: now if it is known, else when the kernel runs."""
    if isinstance(condition, Value):
        emit("require", [scalar(condition, boolean)], message=message)
    elif not condition:
        raise error(message)


def as_number(x: Operand) -> Number:
    """A Python number with no other type to go by is a boolean, an index or an f32."""
    if isinstance(x, Number):
        return x
    return constant(x, boolean if isinstance(x, bool | np.bool_) else index if isinstance(x, Integral) else f32)


def typed(x: Any, element: ScalarType) -> Number:
    if not isinstance(x, Value):
        return constant(x, element)
    if not isinstance(x, Number) or x.element != element:
        raise error(f"expected {element}, found {x}{': use cast' if isinstance(x, Number) else ''}")
    return x


def scalar(x: Any, element: ScalarType = index) -> Number:
    if (number := typed(x, element)).shape:
        raise error(f"expected a scalar, found {x}")
    return number


def size(x: Any) -> Size:
    if isinstance(x, Value):
        return scalar(x)
    if not holds(index, x):
        raise error(f"a size or an index is an integer, not {x!r}")
    return int(x)


def tile_type(element: ScalarType, shape: Any) -> TileType:
    if not (isinstance(shape, tuple | list) and len(shape) == 2 and all(isinstance(n, int) and n > 0 for n in shape)):
        raise error(f"the shape of a tile is two positive integers that are known while building, not {shape}")
    if shape[0] * shape[1] > _MOST_TILE_ELEMENTS:
        raise error(f"a tile lives in registers and has at most {_MOST_TILE_ELEMENTS} elements, not {list(shape)}")
    return TileType(element, (shape[0], shape[1]))


def _elementwise(name: str, kinds: str, *given: Operand, gives: ScalarType | None = None) -> Number:
    operands = _of_one_type(name, *given)
    if (element := operands[0].element).kind not in kinds:
        raise error(f"{name} takes {' or '.join(_KIND_NAMES[kind] for kind in kinds)}, not {element}: use cast")
    emit(name, operands, [result := _result(operands, gives or element)])
    return result


def _of_one_type(name: str, *operands: Operand) -> list[Number]:
    if odd := [each for each in operands if not isinstance(each, Number | Real | np.bool_)]:
        raise error(f"{name} takes scalars and tiles, not {odd[0]!r}")
    values = (each for each in operands if isinstance(each, Number))
    fractions = (each for each in operands if not isinstance(each, Integral))
    element = as_number(next(chain(values, fractions, operands))).element
    return [typed(each, element) for each in operands]


def _result(operands: list[Number], element: ScalarType) -> Number:
    shapes = [each.shape for each in operands]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise error(f"tiles of the shapes {' and '.join(map(str, filter(None, shapes)))} do not broadcast") from None
    return Number(tile_type(element, shape) if shape else element)
