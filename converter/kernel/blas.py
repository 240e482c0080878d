"""Instructions on whole memrefs, on one thread. For a transposed operand, pass `a.T`.

As in BLAS, the old contents of the result count for nothing where `beta` is 0, even if they are NaN.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from converter.kernel.arithmetic import Number, Operand, Size, cast, constant, require, scalar, select
from converter.kernel.control import for_, foreach, loop, tiled
from converter.kernel.ir import builder, emit, error, vector_unit
from converter.kernel.memory import Memref, broadcast, require_rank, subview
from converter.kernel.tiles import load_tile, multiply_add, reduce, store_tile, tile
from converter.kernel.types import ScalarType, f32


def gemm(alpha: Operand, a: Memref, b: Memref, beta: Operand, c: Memref) -> None:
    """c = alpha * a @ b + beta * c. It blocks for registers, not for caches: tile large matrices around it."""
    with _instruction("gemm", alpha, [(a, "mk"), (b, "kn")], beta, (c, "mn")):
        _product(alpha, a, b, beta, c)


def gemv(alpha: Operand, a: Memref, x: Memref, beta: Operand, y: Memref) -> None:
    """y = alpha * a @ x + beta * y."""
    with _instruction("gemv", alpha, [(a, "mk"), (x, "k")], beta, (y, "m")):
        if a.type.strides[0] == 1:
            _product(alpha, _row(x), a.T, beta, _row(y))
            return
        for i in loop(y.shape[0]):
            total = _total([a[i], x], _computed_as(y))
            y[i] = _blend(alpha, total, beta, y, y[i])


def ger(alpha: Operand, x: Memref, y: Memref, beta: Operand, c: Memref) -> None:
    """c = alpha * outer(x, y) + beta * c."""
    with _instruction("ger", alpha, [(x, "m"), (y, "n")], beta, (c, "mn")):
        _product(alpha, _row(x).T, _row(y), beta, c)


def axpby(alpha: Operand, a: Memref, beta: Operand, b: Memref) -> None:
    """b = alpha * a + beta * b, at any rank."""
    axes = _axes(b)
    with _instruction("axpby", alpha, [(a, axes)], beta, (b, axes)):
        for at in foreach(*b.shape) if axes else [()]:
            b[at] = _blend(alpha, cast(a[at], _computed_as(b)), beta, b, b[at])


def hadamard(alpha: Operand, a: Memref, b: Memref, beta: Operand, c: Memref) -> None:
    """c = alpha * a * b + beta * c, element by element, at any rank."""
    axes = _axes(c)
    with _instruction("hadamard", alpha, [(a, axes), (b, axes)], beta, (c, axes)):
        wide = _computed_as(c)
        for at in foreach(*c.shape) if axes else [()]:
            c[at] = _blend(alpha, cast(a[at], wide) * cast(b[at], wide), beta, c, c[at])


def sum(alpha: Operand, a: Memref, beta: Operand, b: Memref) -> None:
    """b = alpha * a.sum(axis=-1) + beta * b."""
    axes = _axes(b)
    with _instruction("sum", alpha, [(a, axes + "z")], beta, (b, axes)):
        for at in foreach(*b.shape) if axes else [()]:
            b[at] = _blend(alpha, _total([a[at]], _computed_as(b)), beta, b, b[at])


def cumsum(alpha: Operand, a: Memref, axis: int, beta: Operand, b: Memref) -> None:
    """b = alpha * a.cumsum(axis) + beta * b."""
    axes = _axes(b)
    require(isinstance(axis, int) and 0 <= axis < len(axes), f"{b} has no axis {axis}")
    with _instruction("cumsum", alpha, [(a, axes)], beta, (b, axes), axis=axis):
        wide = _computed_as(b)
        for at in foreach(*(1 if each == axis else extent for each, extent in enumerate(b.shape))):
            sizes = [extent if each == axis else None for each, extent in enumerate(b.shape)]
            source, target = (subview(x, at if b.rank > 1 else [0], sizes) for x in (a, b))

            def step(i: Number, total: Number, source: Memref = source, target: Memref = target) -> Number:
                total = total + cast(source[i], wide)
                target[i] = _blend(alpha, total, beta, b, target[i])
                return total

            for_(0, b.shape[axis], step, constant(0, wide))


@contextmanager
def _instruction(
    name: str, alpha: Operand, read: list[tuple[Memref, str]], beta: Operand, result: tuple[Memref, str], **attrs: int
) -> Iterator[None]:
    """Checks each operand against its axes, one letter each, and records the block as the instruction's expansion."""
    operands = [*read, result]
    for operand, axes in operands:
        require_rank(operand, len(axes))
    wide = _computed_as(result[0])
    for operand, _ in operands:
        if _computed_as(operand).kind != wide.kind or operand.element.dtype.itemsize > wide.dtype.itemsize:
            raise error(f"{name} computes in {wide}, which does not hold the elements of {operand}")
    factors = scalar(alpha, wide), scalar(beta, wide)
    with builder().clause() as clause:
        sizes: dict[str, Size] = {}
        message = f"the sizes in {name} do not agree: {', '.join(repr(operand) for operand, _ in operands)}"
        for operand, axes in operands:
            for letter, extent in zip(axes, operand.shape, strict=True):
                require(sizes.setdefault(letter, extent) == extent, message)
        yield
    emit(name, [factors[0], *(operand for operand, _ in read), factors[1], result[0]], [], [clause], **attrs)


def _product(alpha: Operand, a: Memref, b: Memref, beta: Operand, c: Memref) -> None:
    if c.type.strides[0] == 1 and c.type.strides[1] != 1:
        a, b, c = b.T, a.T, c.T
    wide = _computed_as(c)
    most_rows, most_columns = vector_unit().accumulator(max(4, wide.dtype.itemsize))

    def block(row: Size, column: Size, rows: int, columns: int, clip: bool) -> None:
        left = subview(a, [row, 0], [rows, a.shape[1]])

        def step(k: Number, total: Number) -> Number:
            right = load_tile(_row(b[k]), 0, column, (1, columns), clip=clip)
            factors = load_tile(_row(left[:, k]).T, 0, 0, (rows, 1))
            return multiply_add(cast(factors, wide), cast(right, wide), total)

        total = for_(0, a.shape[1], step, tile((rows, columns), constant(0, wide)))
        old = load_tile(c, row, column, (rows, columns), clip=clip)
        store_tile(_blend(alpha, total, beta, c, old), c, row, column, clip=clip)

    for row, rows in tiled(c.shape[0], most_rows):
        for column, columns in tiled(c.shape[1], most_columns):
            width, clip = (columns, False) if isinstance(columns, int) else (most_columns, True)
            if isinstance(rows, int):
                block(row, column, rows, width, clip)
            else:
                for extra in loop(rows):
                    block(row + extra, column, 1, width, clip)


def _total(factors: list[Memref], wide: ScalarType) -> Number:
    """The sum of the elements of one vector, or of the products of two."""
    width, count = 2 * vector_unit().lanes, factors[0].shape[0]

    def step(start: Size, total: Number, clip: bool = False) -> Number:
        first, *others = (cast(load_tile(_row(x), 0, start, (1, width), clip=clip), wide) for x in factors)
        return total + (first * others[0] if others else first)

    whole, total = count // width * width, tile((1, width), constant(0, wide))
    if not isinstance(whole, int) or whole:
        total = for_(0, whole, step, total, step=width)
    return reduce("sum", step(whole, total, clip=True))


def _blend(alpha: Operand, new: Number, beta: Operand, result: Memref, old: Number) -> Number:
    scaled = new * alpha
    ignored = beta == 0 if isinstance(beta, Number) else not beta
    return cast(select(ignored, scaled, scaled + cast(old, new.element) * beta), result.element)


def _computed_as(operand: Memref) -> ScalarType:
    if operand.element.kind == "b":
        raise error(f"expected numbers, found {operand}")
    return f32 if operand.element.kind == "h" else operand.element


def _row(vector: Memref) -> Memref:
    return broadcast(vector, [1, vector.shape[0]])


def _axes(operand: Memref) -> str:
    require_rank(operand, *range(9))
    return "abcdefgh"[: operand.rank]
