"""Small matrices that live in vector registers, with each row along the lanes. All arithmetic works on them too."""

from collections.abc import Callable

from converter.kernel.arithmetic import Number, Operand, Size, as_number, scalar, size, tile_type, typed
from converter.kernel.ir import builder, emit, error
from converter.kernel.memory import Memref, require_rank, require_span
from converter.kernel.types import i32

_REDUCTIONS = ("sum", "max", "min")


def tile(shape: tuple[int, int], fill: Operand) -> Number:
    """A tile that repeats a scalar, a row or a column."""
    fill = as_number(fill)
    result = Number(tile_type(fill.element, shape))
    if any(own not in (1, wanted) for own, wanted in zip(fill.shape, shape, strict=False)):
        raise error(f"{fill} does not broadcast to {result}")
    emit("tile", [fill], [result])
    return result


def load_tile(source: Memref, row: Size, column: Size, shape: tuple[int, int], *, clip: bool = False) -> Number:
    """The block of a matrix that starts at (row, column). With `clip`, what lies outside the matrix reads as 0."""
    require_rank(source, 2)
    result = Number(tile_type(source.element, shape))
    emit("load_tile", [source, *_corner(source, row, column, result, clip)], [result], clip=clip)
    return result


def store_tile(value: Number, target: Memref, row: Size, column: Size, *, clip: bool = False) -> None:
    """Writes a tile with its first element at (row, column). With `clip`, what lies outside the matrix is dropped."""
    require_rank(target, 2)
    _require_tiles(typed(value, target.element))
    emit("store_tile", [value, target, *_corner(target, row, column, value, clip)], clip=clip)
    builder().written.add(target.root)


def multiply_add(a: Number, b: Number, c: Number) -> Number:
    """a @ b + c. It is fastest where `a` is one column and `b` one row, inside a loop that carries `c`."""
    _require_tiles(a, b, c)
    if a.shape[1] != b.shape[0] or c.shape != (a.shape[0], b.shape[1]):
        raise error(f"cannot multiply {a} by {b} and add {c}")
    if c.element.kind not in "if":
        raise error(f"multiply_add takes integers, f32 or f64, not {c.element}: use cast")
    emit("multiply_add", [typed(a, c.element), typed(b, c.element), c], [result := Number(c.type)])
    return result


def scale(factor: Operand, value: Number) -> Number:
    """A scalar times a tile."""
    _require_tiles(value)
    return scalar(factor, value.element) * value


def apply(function: Callable[[Number, Number, Number], Operand], value: Number) -> Number:
    """The tile of `function(row, column, element)`. Row and column are i32, and count from the tile's corner."""
    _require_tiles(value)
    rows, columns = value.shape
    positions = [Number(tile_type(i32, shape)) for shape in ((rows, 1), (1, columns))]
    for position in positions:
        emit("iota", [], [position])
    return tile((rows, columns), function(positions[0], positions[1], value))


def reduce(kind: str, value: Number, axis: int | None = None) -> Number:
    """The "sum", "max" or "min" along an axis, which stays with the size 1; without an axis, a scalar.

    Along axis 0 it needs no work across the lanes.
    """
    _require_tiles(value)
    if kind not in _REDUCTIONS or axis not in (0, 1, None) or value.element.kind not in "if":
        raise error(f"reduce takes one of {_REDUCTIONS}, numbers, and the axis 0 or 1; not {kind!r}, {value}, {axis}")
    shape = [1 if each == axis else extent for each, extent in enumerate(value.shape)]
    result = Number(value.element if axis is None else tile_type(value.element, shape))
    emit("reduce", [value], [result], kind=kind, axis=axis)
    return result


def _corner(matrix: Memref, row: Size, column: Size, block: Number, clip: bool) -> list[Number]:
    if not clip:
        for axis, offset in enumerate((row, column)):
            require_span(matrix, axis, size(offset), block.shape[axis])
    return [scalar(row), scalar(column)]


def _require_tiles(*values: Number) -> None:
    for value in values:
        if not isinstance(value, Number) or not value.shape:
            raise error(f"expected a tile, found {value}")
