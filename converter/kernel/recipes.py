"""Ready-made kernels. Each is built once for its parameters, and called as `kernel(alpha, a, b, beta, c)`."""

from functools import lru_cache

from converter.kernel.arithmetic import Number, Size, minimum, require
from converter.kernel.blas import gemm
from converter.kernel.control import loop, parallel, tiled
from converter.kernel.memory import Group, Memref, subview
from converter.kernel.program import Function, function
from converter.kernel.types import MemrefType, ScalarType, f32, group, memref

# Multiplications in one task of a parallel loop: enough to outweigh handing it to a thread.
_TASK_WORK = 2**19


@lru_cache(maxsize=64)
def small_batched_gemm(
    element: ScalarType,
    m: int,
    n: int,
    k: int,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    grouped: bool = False,
) -> Function:
    """c[i] = alpha * a[i] @ b[i] + beta * c[i] for any number of matrices, of m by k and k by n.

    The operands are arrays of rank 3, or with `grouped` lists of matrices. Transposed, a is k by m and b n by k.
    """
    shapes = [(k, m) if transpose_a else (m, k), (n, k) if transpose_b else (k, n), (m, n)]
    types = [group(memref(element, shape)) if grouped else _batch(memref(element, shape)) for shape in shapes]
    chunk = max(1, _TASK_WORK // max(1, m * n * k))

    @function(_factor(element), types[0], types[1], _factor(element), types[2])
    def small_batched_gemm(alpha: Number, a: Memref, b: Memref, beta: Number, c: Memref) -> None:
        count = _count(c)
        require((_count(a) == count) & (_count(b) == count), "a, b and c must have the same number of matrices")
        for task in parallel((count + chunk - 1) // chunk):
            for offset in loop(minimum(count - task * chunk, chunk)):
                i = task * chunk + offset
                gemm(alpha, a[i].T if transpose_a else a[i], b[i].T if transpose_b else b[i], beta, c[i])

    return small_batched_gemm


@lru_cache(maxsize=64)
def tall_and_skinny_gemm(element: ScalarType, n: int, k: int) -> Function:
    """c = alpha * a @ b + beta * c, where b is a small k by n matrix and a has any number of rows."""
    types = [memref(element, shape) for shape in ([None, k], [k, n], [None, n])]
    block = 8 * max(1, _TASK_WORK // max(1, 8 * n * k))

    @function(_factor(element), types[0], types[1], _factor(element), types[2])
    def tall_and_skinny_gemm(alpha: Number, a: Memref, b: Memref, beta: Number, c: Memref) -> None:
        require(a.shape[0] == c.shape[0], "a and c must have the same number of rows")
        for row, rows in tiled(c.shape[0], block, threads=True):
            gemm(alpha, subview(a, [row, 0], [rows, k]), b, beta, subview(c, [row, 0], [rows, n]))

    return tall_and_skinny_gemm


def _batch(matrix: MemrefType) -> MemrefType:
    return memref(matrix.element, [None, *matrix.shape], [None, *matrix.strides])


def _factor(element: ScalarType) -> ScalarType:
    return f32 if isinstance(element, ScalarType) and element.kind == "h" else element


def _count(matrices: Memref | Group) -> Size:
    return matrices.size if isinstance(matrices, Group) else matrices.shape[0]
