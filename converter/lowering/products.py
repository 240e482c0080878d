"""MatMul, Gemm and Einsum."""

import numpy as np

from converter import dims, hlir
from converter.errors import InvalidProgramError
from converter.graph.einsum import einsum_labels
from converter.hlir import DotDimensionNumbers, Op
from converter.lowering.arithmetic import floating
from converter.lowering.registry import lowers

Term = tuple[Op, str]
"""A tensor, and a label for each of its axes."""


def _as_stored(x: Op, y: Op) -> tuple[Op, Op]:
    """Factors that were widened from one half-precision type go back to it: their products are exact in float32.

    The sums stay in float32. A target that is faster on float32 factors widens them itself.
    """
    if x.dtype == np.float32 and all(not each.is_argument and each.name == "stablehlo.convert" for each in (x, y)):
        left, right = (hlir.assume_shape(each.operands[0], each.shape) for each in (x, y))
        if left.dtype == right.dtype and left.dtype.name in ("float16", "bfloat16"):
            return left, right
    return x, y


@lowers("MatMul", widen=True)
def matmul(a: Op, b: Op) -> Op:
    return hlir.matmul(*_as_stored(a, b), a.dtype)


@lowers("Gemm", widen=True)
def gemm(a: Op, b: Op, c: Op | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Op:
    def scaled(x: Op, factor: float) -> Op:
        x = x if alpha.is_integer() and beta.is_integer() else floating(x)
        return x if factor == 1 else x * factor

    numbers = DotDimensionNumbers([-2 if transA and a.rank > 1 else -1], [1 if transB else 0])
    product = scaled(hlir.dot_general(*_as_stored(a, b), numbers, a.dtype), alpha)
    return product if c is None or beta == 0 else product + scaled(c, beta)


@lowers("Einsum", widen=True)
def einsum(*operands: Op, equation: str) -> Op:
    labels, wanted = einsum_labels(equation, [op.rank for op in operands])
    terms = list(map(_diagonal, operands, labels))
    term = terms[0]
    for index in range(1, len(terms)):
        term = _contract(term, terms[index], wanted + "".join(own for _, own in terms[index + 1 :]))
    result, own = _sum_out(term, wanted)
    return result.transpose([own.index(label) for label in wanted])


def _diagonal(x: Op, own: str) -> Term:
    while label := next((label for label in own if own.count(label) > 1), None):
        first, last = own.index(label), own.rindex(label)
        on_diagonal = hlir.equal(hlir.iota(x.shape, first), hlir.iota(x.shape, last))
        x, own = hlir.reduce_sum(hlir.select(on_diagonal, x, 0), last), own[:last] + own[last + 1 :]
    return x, own


def _sum_out(term: Term, kept: str) -> Term:
    x, own = term
    summed = [axis for axis, label in enumerate(own) if label not in kept]
    return hlir.reduce_sum(x, summed), "".join(label for label in own if label in kept)


def _contract(first: Term, second: Term, needed: str) -> Term:
    (x, left), (y, right) = _sum_out(first, needed + second[1]), _sum_out(second, needed + first[1])
    shared = [label for label in left if label in right]
    try:
        sizes = {label: dims.broadcast(x.shape[left.index(label)], y.shape[right.index(label)]) for label in shared}
    except ValueError as error:
        raise InvalidProgramError(str(error)) from None
    summed_in, (x, y) = x.dtype, _as_stored(x, y)
    x, y = (
        hlir.broadcast_to(op, [sizes.get(label, size) for label, size in zip(own, op.shape, strict=True)])
        for op, own in ((x, left), (y, right))
    )
    batch, summed = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    numbers = DotDimensionNumbers(
        *([own.index(a) for a in group] for group in (summed, batch) for own in (left, right))
    )
    own = "".join([*batch, *(a for a in left + right if a not in shared)])
    return hlir.dot_general(x, y, numbers, summed_in), own
