"""Matrix products, diagonals and bands."""

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError
from converter.frontend.tensorflow.moves import iota, move_axis, reshape, unsqueeze
from converter.frontend.tensorflow.operands import cast, choose, like, rank_of, static
from converter.frontend.tensorflow.registry import imports
from converter.graph import Value, op


@imports("MatMul")
def matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    return (move_axis(a, -1, -2) if transpose_a else a) @ (move_axis(b, -1, -2) if transpose_b else b)


@imports("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(
    a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False, Tout: np.dtype | None = None
) -> Value:
    if Tout is not None:
        a, b = cast(a, Tout), cast(b, Tout)
    return matmul(a, b, transpose_a=adj_x, transpose_b=adj_y)


@imports("Einsum", "XlaEinsum")
def einsum(*operands: Value, equation: str) -> Value:
    return op.Einsum(*operands, equation=equation)


@imports("Cross")
def cross(a: Value, b: Value) -> Value:
    def turned(x: Value, steps: int) -> Value:
        return op.Gather(x, np.roll(np.arange(3), -steps), axis=-1)

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)


imports("MatrixDeterminant")(op.Det)


def _offsets(rows: dims.Size, columns: dims.Size) -> Value:
    """For each element of a matrix, the diagonal that it lies on: positive above the main one."""
    return iota(columns) - unsqueeze(iota(rows), 1)


@imports("MatrixBandPart")
def band_part(x: Value, lower: Value, upper: Value) -> Value:
    offsets, lower, upper = _offsets(*x.known_shape[-2:]), cast(lower, np.int64), cast(upper, np.int64)
    return choose(((lower < 0) | (-offsets <= lower)) & ((upper < 0) | (offsets <= upper)), x, like(x, 0))


@imports("Diag")
def diag(x: Value) -> Value:
    return reshape(matrix_diag(reshape(x, [dims.product(x.known_shape)])), x.known_shape * 2)


@imports("DiagPart")
def diag_part(x: Value) -> Value:
    half = x.known_shape[: rank_of(x) // 2]
    return reshape(matrix_diag_part(reshape(x, [dims.product(half)] * 2)), half)


@imports("MatrixDiag", "BatchMatrixDiag")
def matrix_diag(diagonal: Value) -> Value:
    size = diagonal.known_shape[-1]
    return op.Where(op.Equal(_offsets(size, size), 0), unsqueeze(diagonal, -1), like(diagonal, 0))


@imports("MatrixDiagPart", "BatchMatrixDiagPart")
def matrix_diag_part(x: Value) -> Value:
    *batch, rows, columns = x.known_shape
    places = iota(dims.minimum(rows, columns))
    return op.Gather(reshape(x, [*batch, rows * columns]), places * like(places, columns + 1), axis=-1)


@imports("MatrixSetDiag", "BatchMatrixSetDiag")
def matrix_set_diag(x: Value, diagonal: Value) -> Value:
    rows, columns = x.known_shape[-2:]
    by_row = op.Gather(diagonal, op.Min(iota(rows), diagonal.known_shape[-1] - 1), axis=-1)
    return op.Where(op.Equal(_offsets(rows, columns), 0), unsqueeze(by_row, -1), x)


def _band(k: Value) -> tuple[int, int]:
    offsets = static(k.elements, "diagonals")
    if not offsets or offsets[0] > offsets[-1]:
        raise InvalidProgramError(f"{offsets} is no range of diagonals")
    return offsets[0], offsets[-1]


def _packed_places(rows: int, columns: int, low: int, high: int, align: str) -> np.ndarray:
    """The flat place in the matrix of each element of the packed diagonals, highest first; -1 for padding."""
    longest = min(rows + min(high, 0), columns - max(low, 0))
    places = np.full((high - low + 1, longest), -1)
    above, below = align.split("_")
    for line, offset in zip(places, range(high, low - 1, -1), strict=True):
        diagonal = np.arange(rows * columns).reshape(rows, columns).diagonal(offset)
        start = 0 if (above if offset >= 0 else below) == "LEFT" else longest - len(diagonal)
        line[start : start + len(diagonal)] = diagonal
    return places[0] if low == high else places


def _unpacked(diagonals: Value, rows: int, columns: int, k: Value, align: str, elsewhere: Value) -> Value:
    places = _packed_places(rows, columns, *_band(k), align)
    sources = np.full((rows, columns), -1)
    sources.flat[places[places >= 0]] = np.flatnonzero(places >= 0)
    flat = reshape(diagonals, [*diagonals.known_shape[: -places.ndim], places.size])
    return op.Where(sources >= 0, op.Gather(flat, sources.clip(0), axis=-1), elsewhere)


@imports("MatrixDiagV3")
def band_matrix(
    diagonals: Value, k: Value, num_rows: Value, num_cols: Value, fill: Value, *, align: str = "RIGHT_LEFT"
) -> Value:
    low, high = _band(k)
    if (low, high, num_rows.scalar, num_cols.scalar, fill.scalar) == (0, 0, -1, -1, 0):
        return matrix_diag(diagonals)
    (rows,), (columns,) = static(num_rows.elements, "size"), static(num_cols.elements, "size")
    (longest,) = static(diagonals.known_shape[-1:], "size")
    least_rows, least_columns = longest - min(high, 0), longest + max(low, 0)
    if rows == columns == -1:
        rows = columns = max(least_rows, least_columns)
    return _unpacked(diagonals, max(rows, least_rows), max(columns, least_columns), k, align, fill)


@imports("MatrixDiagPartV3")
def band_of(x: Value, k: Value, fill: Value, *, align: str = "RIGHT_LEFT") -> Value:
    if _band(k) == (0, 0):
        return matrix_diag_part(x)
    rows, columns = static(x.known_shape[-2:], "size")
    places = _packed_places(rows, columns, *_band(k), align)
    flat = reshape(x, [*x.known_shape[:-2], rows * columns])
    return op.Where(places >= 0, op.Gather(flat, places.clip(0), axis=-1), fill)


@imports("MatrixSetDiagV3")
def set_band(x: Value, diagonals: Value, k: Value, *, align: str = "RIGHT_LEFT") -> Value:
    if _band(k) == (0, 0):
        return matrix_set_diag(x, diagonals)
    rows, columns = static(x.known_shape[-2:], "size")
    return _unpacked(diagonals, rows, columns, k, align, x)


imports("MatrixDiagV2")(lambda x, k, rows, columns, fill: band_matrix(x, k, rows, columns, fill, align="LEFT_LEFT"))
imports("MatrixDiagPartV2")(lambda x, k, fill: band_of(x, k, fill, align="LEFT_LEFT"))
imports("MatrixSetDiagV2")(lambda x, diagonals, k: set_band(x, diagonals, k, align="LEFT_LEFT"))
