"""Gathers and scatters. A compiled module cannot raise an error, so reads clamp a bad index and writes skip it."""

from collections.abc import Callable, Sequence

import numpy as np

from converter import dims, hlir
from converter.dims import Size
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.hlir import Op
from converter.lowering.registry import lowers

_REDUCTIONS = {"none": None, "add": hlir.add, "mul": hlir.multiply, "max": hlir.maximum, "min": hlir.minimum}
_BOOL_REDUCTIONS = _REDUCTIONS | {"add": hlir.or_, "mul": hlir.and_}


def _from_front(indices: Op, sizes: Size | Sequence[Size]) -> Op:
    """Negative indices count from the end."""
    return hlir.select(indices < 0, indices + hlir.from_sizes(sizes, indices.dtype), indices)


def _combiner(x: Op, reduction: str) -> Callable[[Op, Op], Op] | None:
    if reduction not in _REDUCTIONS:
        raise UnsupportedOpError(f"the reduction {reduction!r} is not supported")
    return (_BOOL_REDUCTIONS if x.dtype == bool else _REDUCTIONS)[reduction]


def _indexed_sizes(x: Op, indices: Op, skipped: int = 0) -> Sequence[Size]:
    if not indices.rank or not isinstance(depth := indices.shape[-1], int):
        raise UnsupportedOpError(f"the last size of its indices, {indices.type}, must be static. Use --input-shape.")
    return x.shape[skipped : skipped + depth]


@lowers("Gather")
def gather(x: Op, indices: Op, *, axis: int) -> Op:
    length = x.shape[axis]
    if indices.type.size == 1 and (known := indices.elements) and dims.is_static(known):
        if dims.is_static([length]) and not -length <= known[0] < length:
            raise InvalidProgramError(f"the index {known[0]} is outside axis {axis} of {x.type}")
        start, axis = known[0] + (length if known[0] < 0 else 0), axis % x.rank
        return hlir.slice_axis(x, axis, start, start + 1).reshape(
            [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
        )
    return hlir.take(x, _from_front(indices, length), axis)


@lowers("GatherElements")
def gather_elements(x: Op, indices: Op, *, axis: int) -> Op:
    return hlir.take_along_axis(x, _from_front(indices, x.shape[axis]), axis)


@lowers("GatherND")
def gather_nd(x: Op, indices: Op, *, batch_dims: int) -> Op:
    indices = _from_front(indices, _indexed_sizes(x, indices, batch_dims))
    batches = [hlir.iota((*indices.shape[:-1], 1), axis, indices.dtype) for axis in range(batch_dims)]
    return hlir.gather_nd(x, hlir.concatenate([*batches, indices], -1))


@lowers("ScatterElements", "Scatter")
def scatter_elements(x: Op, indices: Op, updates: Op, *, axis: int, reduction: str = "none") -> Op:
    return hlir.put_along_axis(x, _from_front(indices, x.shape[axis]), updates, axis, _combiner(x, reduction))


@lowers("ScatterND")
def scatter_nd(x: Op, indices: Op, updates: Op, *, reduction: str = "none") -> Op:
    return hlir.scatter_nd(x, _from_front(indices, _indexed_sizes(x, indices)), updates, _combiner(x, reduction))


@lowers("TensorScatter")
def tensor_scatter(cache: Op, update: Op, starts: Op | None = None, *, axis: int, mode: str) -> Op:
    rows = update.shape[: axis % update.rank + 1]
    *leading, position = (hlir.iota(rows, index) for index in range(len(rows)))
    if starts is not None:
        position = position + hlir.broadcast_in_dim(starts.astype(np.int64), rows, [0])
    if mode == "circular":
        position = position % cache.shape[axis]
    return hlir.scatter_nd(cache, hlir.stack([*leading, position], -1), update)
