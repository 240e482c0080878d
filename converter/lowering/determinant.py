"""Det, by Gaussian elimination with partial pivoting."""

import numpy as np

from converter.fused.operands import widened
from converter.graph import Value, control_flow, op
from converter.lowering.expansion import expands


@expands("Det")
def determinant(x: Value) -> Value:
    *batch, _, size = x.known_shape
    rows = op.Unsqueeze(op.Range(0, size, 1), [1])

    def eliminate(k: Value, going: Value, matrix: Value, product: Value) -> list[Value]:
        column = op.Unsqueeze(k, [0])
        best = op.ArgMax(op.Where(rows >= k, op.Abs(op.Gather(matrix, column, axis=-1)), -1), axis=-2)
        pivot_row = op.ReduceSum(op.Where(op.Equal(rows, best), matrix, 0), [-2])
        # Row k is never read again, so half of the swap is enough.
        matrix = op.Where(op.Equal(rows, best), op.Gather(matrix, column, axis=-2), matrix)
        pivot = op.Gather(pivot_row, column, axis=-1)
        factors = op.Gather(matrix, column, axis=-1) / op.Where(op.Equal(pivot, 0), 1, pivot)
        return [going, matrix - factors * pivot_row, product * op.Where(op.Equal(best, k), pivot, -pivot)]

    ones = op.Expand(np.ones((), widened(x).dtype), [*batch, 1, 1])
    _, product = control_flow.loop(op.Identity(size), None, [widened(x), ones], eliminate)
    return op.CastLike(op.Squeeze(product, [-2, -1]), x)
