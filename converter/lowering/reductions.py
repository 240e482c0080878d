"""Reductions, positions of extremes, and running sums and products."""

from collections.abc import Callable, Sequence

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


def _lowering(reduction: Reduction) -> Callable[..., Op]:
    def reduce(x: Op, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Op:
        given = axes or ([] if noop_with_empty_axes else range(x.rank))
        reduced = sorted({axis + x.rank if -x.rank <= axis < 0 else axis for axis in given})
        result = reduction(x, reduced)
        return result if keepdims else hlir.squeeze(result, reduced)

    return reduce


for _name, _reduction in _REDUCTIONS.items():
    lowers(_name, widen=True)(_lowering(_reduction))


@lowers("ArgMax", widen=True)
def arg_max(x: Op, *, axis: int, keepdims: int, select_last_index: int = 0) -> Op:
    position = hlir.argmax(x, axis, last=bool(select_last_index))
    return hlir.expand_dims(position, axis) if keepdims else position


@lowers("ArgMin", widen=True)
def arg_min(x: Op, *, axis: int, keepdims: int, select_last_index: int = 0) -> Op:
    position = hlir.argmin(x, axis, last=bool(select_last_index))
    return hlir.expand_dims(position, axis) if keepdims else position


@lowers("CumSum", widen=True)
def cum_sum(x: Op, axis: Ints, *, exclusive: int, reverse: int) -> Op:
    return _running(x, axis[0], hlir.add, 0, exclusive, reverse)


@lowers("CumProd", widen=True)
def cum_prod(x: Op, axis: Ints, *, exclusive: int, reverse: int) -> Op:
    return _running(x, axis[0], hlir.multiply, 1, exclusive, reverse)


def _running(x: Op, axis: int, combine: Callable[[Op, Op], Op], identity: int, exclusive: int, reverse: int) -> Op:
    inclusive = hlir.cumulative(x, axis, combine, identity, backwards=bool(reverse))
    shift, zeros = 0 if not exclusive else -1 if reverse else 1, (0,) * x.rank
    return hlir.pad(inclusive, identity, hlir.with_size(zeros, axis, shift), hlir.with_size(zeros, axis, -shift))
