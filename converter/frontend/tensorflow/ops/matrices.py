"""Matrix products, diagonals and bands."""

from dataclasses import dataclass

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError
from converter.frontend.tensorflow.moves import iota, move_axis, reshape, unsqueeze
from converter.frontend.tensorflow.operands import cast, choose, like, rank_of, scalar, static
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


def _diagonals(k: Value) -> tuple[int, int]:
    offsets = static(k.elements, "diagonals")
    if not offsets or offsets[0] > offsets[-1]:
        raise InvalidProgramError(f"{offsets} is no range of diagonals")
    return offsets[0], offsets[-1]


@dataclass
class _Band:
    """The diagonals `low` to `high` of a matrix. Packed, each is a line, highest first, and padded to the longest."""

    rows: int
    columns: int
    low: int
    high: int
    align: str

    def __post_init__(self) -> None:
        if any(offset and not -self.rows < offset < self.columns for offset in (self.low, self.high)):
            raise InvalidProgramError(f"{self.rows} by {self.columns} has no diagonals {self.low} to {self.high}")
        if self.align not in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"):
            raise InvalidProgramError(f"{self.align!r} is no alignment")
        self._count = self.high - self.low + 1
        self._longest = min(self.rows + min(self.high, 0), self.columns - max(self.low, 0))

    def packed(self, x: Value, fill: Value) -> Value:
        offsets = self.high - unsqueeze(iota(self._count), 1) if self._count > 1 else scalar(self.high)
        along = iota(self._longest) - self._padding_before(offsets)
        places = (along - op.Min(offsets, 0)) * self.columns + along + op.Max(offsets, 0)
        flat = reshape(x, [*x.known_shape[:-2], self.rows * self.columns])
        return _taken(flat, places, (along >= 0) & (along < self._length(offsets)), fill)

    def unpacked(self, diagonals: Value, elsewhere: Value) -> Value:
        offsets = _offsets(self.rows, self.columns)
        along = iota(self.columns) - op.Max(offsets, 0)
        places = (self.high - offsets) * self._longest + self._padding_before(offsets) + along
        flat = reshape(diagonals, [*diagonals.known_shape[: -min(self._count, 2)], self._count * self._longest])
        return _taken(flat, places, (offsets >= self.low) & (offsets <= self.high), elsewhere)

    def _length(self, offsets: Value) -> Value:
        return op.Min(self.rows + op.Min(offsets, 0), self.columns - op.Max(offsets, 0))

    def _padding_before(self, offsets: Value) -> Value:
        above, below = (scalar(int(side == "RIGHT")) for side in self.align.split("_"))
        return op.Where(offsets >= 0, above, below) * (self._longest - self._length(offsets))


def _taken(flat: Value, places: Value, is_inside: Value, elsewhere: Value) -> Value:
    return choose(is_inside, op.Gather(flat, op.Where(is_inside, places, 0), axis=-1), elsewhere)


@imports("MatrixDiagV3")
def band_matrix(
    diagonals: Value, k: Value, num_rows: Value, num_cols: Value, fill: Value, *, align: str = "RIGHT_LEFT"
) -> Value:
    low, high = _diagonals(k)
    if (low, high, num_rows.scalar, num_cols.scalar, fill.scalar) == (0, 0, -1, -1, 0):
        return matrix_diag(diagonals)
    (rows,), (columns,) = static(num_rows.elements, "size"), static(num_cols.elements, "size")
    (longest,) = static(diagonals.known_shape[-1:], "size")
    least_rows, least_columns = longest - min(high, 0), longest + max(low, 0)
    if rows == columns == -1:
        rows = columns = max(least_rows, least_columns)
    return _Band(max(rows, least_rows), max(columns, least_columns), low, high, align).unpacked(diagonals, fill)


@imports("MatrixDiagPartV3")
def band_of(x: Value, k: Value, fill: Value, *, align: str = "RIGHT_LEFT") -> Value:
    if _diagonals(k) == (0, 0):
        return matrix_diag_part(x)
    rows, columns = static(x.known_shape[-2:], "size")
    return _Band(rows, columns, *_diagonals(k), align).packed(x, fill)


@imports("MatrixSetDiagV3")
def set_band(x: Value, diagonals: Value, k: Value, *, align: str = "RIGHT_LEFT") -> Value:
    if _diagonals(k) == (0, 0):
        return matrix_set_diag(x, diagonals)
    rows, columns = static(x.known_shape[-2:], "size")
    return _Band(rows, columns, *_diagonals(k), align).unpacked(diagonals, x)


imports("MatrixDiagV2")(lambda x, k, rows, columns, fill: band_matrix(x, k, rows, columns, fill, align="LEFT_LEFT"))
imports("MatrixDiagPartV2")(lambda x, k, fill: band_of(x, k, fill, align="LEFT_LEFT"))
imports("MatrixSetDiagV2")(lambda x, diagonals, k: set_band(x, diagonals, k, align="LEFT_LEFT"))
