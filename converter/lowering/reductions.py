"""Reductions, positions of extremes, and running sums and products."""

from collections.abc import Callable, Sequence
from functools import partial

from converter import dims, hlir
from converter.hlir import Op
from converter.lowering.arithmetic import abs_, floating
from converter.lowering.registry import Ints, lowers

Reduction = Callable[[Op, Sequence[int]], Op]


def total(x: Op, axes: Sequence[int]) -> Op:
    """Keeps the axes, as do all reductions here."""
    return hlir.reduce_sum(x, axes, keepdims=True)


def mean(x: Op, axes: Sequence[int]) -> Op:
    # The sum of small integers may overflow although their mean fits.
    x = x if hlir.kind_of(x.dtype) == "float" or x.dtype.itemsize == 8 else x.astype("int64")
    return total(x, axes) / dims.product(x.shape[axis] for axis in axes)


def log_sum_exp(x: Op, axes: Sequence[int]) -> Op:
    x = floating(x)
    largest = hlir.reduce_max(x, axes, keepdims=True)
    shift = hlir.select(hlir.is_finite(largest), largest, 0)
    return hlir.log(total(hlir.exp(x - shift), axes)) + shift


def euclidean_length(x: Op, axes: Sequence[int]) -> Op:
    x = floating(x)
    return hlir.sqrt(total(x * x, axes))


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": total,
    "ReduceMean": mean,
    "ReduceProd": lambda x, axes: hlir.reduce_product(x, axes, keepdims=True),
    "ReduceMax": lambda x, axes: hlir.reduce_max(x, axes, keepdims=True),
    "ReduceMin": lambda x, axes: hlir.reduce_min(x, axes, keepdims=True),
    "ReduceL1": lambda x, axes: total(abs_(x), axes),
    "ReduceL2": euclidean_length,
    "ReduceSumSquare": lambda x, axes: total(x * x, axes),
    "ReduceLogSum": lambda x, axes: hlir.log(total(floating(x), axes)),
    "ReduceLogSumExp": log_sum_exp,
}


def _reduce(reduction: Reduction, x: Op, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int) -> Op:
    given = axes or ([] if noop_with_empty_axes else range(x.rank))
    reduced = sorted({axis + x.rank if -x.rank <= axis < 0 else axis for axis in given})
    result = reduction(x, reduced)
    return result if keepdims else hlir.squeeze(result, reduced)


def _position(find: Callable[..., Op], x: Op, *, axis: int, keepdims: int, select_last_index: int = 0) -> Op:
    position = find(x, axis, last=bool(select_last_index))
    return hlir.expand_dims(position, axis) if keepdims else position


def _running(combine: Callable[[Op, Op], Op], identity: int, x: Op, axis: Ints, *, exclusive: int, reverse: int) -> Op:
    inclusive = hlir.cumulative(x, axis[0], combine, identity, backwards=bool(reverse))
    shift, zeros = 0 if not exclusive else -1 if reverse else 1, (0,) * x.rank
    return hlir.pad(inclusive, identity, *(hlir.with_size(zeros, axis[0], amount) for amount in (shift, -shift)))


for _name, _reduction in _REDUCTIONS.items():
    lowers(_name, widen=True)(partial(_reduce, _reduction))
lowers("ArgMax", widen=True)(partial(_position, hlir.argmax))
lowers("ArgMin", widen=True)(partial(_position, hlir.argmin))
lowers("CumSum", widen=True)(partial(_running, hlir.add, 0))
lowers("CumProd", widen=True)(partial(_running, hlir.multiply, 1))
