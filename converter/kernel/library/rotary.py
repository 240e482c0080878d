"""Rotary embedding in halves. XLA joins the halves element by element, without vectors."""

import math
from typing import Any

from converter import kernel as k
from converter.kernel import Memref, Number
from converter.kernel.arithmetic import Size

# Below this, compiling a kernel for each shape is not repaid. Above it, the probe would need too much memory.
_ELEMENTS = range(2**15, 2**23)


@k.register_kernel("rotary_embedding", strided=True, padded=True)
def rotary_embedding(result: Memref, x: Memref, cos: Memref, sin: Memref, *, interleaved: bool, width: int) -> Any:
    shape = x.type.shape
    if interleaved or x.rank != 4 or result.type.shape != shape or shape[3] is None:
        return NotImplemented
    if None not in shape and math.prod(x.shape) not in _ELEMENTS:
        return NotImplemented
    half = width // 2
    if not all(0 < table.rank <= 4 and table.type.shape[-1] in (half, width) for table in (cos, sin)):
        return NotImplemented
    tables = [k.broadcast(table, [*x.shape[:3], table.shape[-1]]) for table in (cos, sin)]
    for batch, head in k.parallel(*x.shape[:2]):
        _rotate(half, *(each[batch, head] for each in (result, x, *tables)))
    return None


def _rotate(half: int, result: Memref, x: Memref, cos: Memref, sin: Memref) -> None:
    def halves(matrix: Memref, row: Size, start: Size, count: int) -> tuple[Number, Number]:
        second = half if matrix.shape[1] > half else 0
        return k.load_tile(matrix, row, start, (1, count)), k.load_tile(matrix, row, start + second, (1, count))

    for row in k.loop(x.shape[0]):
        for start, count in k.tiled(half, 2 * k.vector_unit().lanes):
            (a, b), (cos_a, cos_b), (sin_a, sin_b) = (halves(each, row, start, count) for each in (x, cos, sin))
            k.store_tile(a * cos_a - b * sin_a, result, row, start)
            k.store_tile(b * cos_b + a * sin_b, result, row, start + half)
        for column in k.foreach(x.shape[1] - 2 * half):
            result[row, 2 * half + column] = x[row, 2 * half + column]
