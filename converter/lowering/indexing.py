"""Gathers and scatters. A compiled module cannot raise an error, so reads clamp a bad index and writes skip it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter import dims, hlir
from converter.dims import Size
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.graph.ir import Node
from converter.hlir import Op
from converter.lowering.emitter import Emitter
from converter.lowering.registry import lowers

_REDUCTIONS = {"none": None, "add": hlir.add, "mul": hlir.multiply, "max": hlir.maximum, "min": hlir.minimum}
_BOOL_REDUCTIONS = _REDUCTIONS | {"add": hlir.or_, "mul": hlir.and_}


def _from_front(indices: Op, sizes: Size | Sequence[Size]) -> Op:
    """Negative indices count from the end."""
    return hlir.select(indices < 0, indices + hlir.from_sizes(sizes, indices.dtype), indices)


def _scattered(x: Op, updates: Op, reduction: str, write: Callable[..., Op], read: Callable[[Op], Op]) -> Op:
    """`write(x, updates=, combine=)` scatters, and `read(x)` gathers from the same places."""
    if reduction in _REDUCTIONS:
        return write(x, updates=updates, combine=(_BOOL_REDUCTIONS if x.dtype == bool else _REDUCTIONS)[reduction])
    if reduction != "mean":
        raise UnsupportedOpError(f"the reduction {reduction!r} is not supported")
    wide = {"float": np.float64, "uint": np.uint64}.get(hlir.kind_of(x.dtype), np.int64)
    total, own, given = partial(write, combine=hlir.add), x.astype(wide), updates.astype(wide)
    counts = total(hlir.full(x.shape, 1, wide), updates=hlir.full(updates.shape, 1, wide))
    if wide is np.float64:
        return (total(own, updates=given) / counts).astype(x.dtype)
    # Quotients and remainders are summed apart, because the plain sum may overflow.
    shares = read(counts)
    whole, rest = total(own // counts, updates=given // shares), total(own % counts, updates=given % shares)
    return (whole + rest // counts).astype(x.dtype)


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
    if not indices.rank or not isinstance(depth := indices.shape[-1], int):
        raise UnsupportedOpError(f"the last size of its indices, {indices.type}, must be static. Use --input-shape.")
    indices = _from_front(indices, x.shape[batch_dims : batch_dims + depth])
    batches = [hlir.iota((*indices.shape[:-1], 1), axis, indices.dtype) for axis in range(batch_dims)]
    return hlir.gather_nd(x, hlir.concatenate([*batches, indices], -1))


@lowers("ScatterElements", "Scatter")
def scatter_elements(x: Op, indices: Op, updates: Op, *, axis: int, reduction: str = "none") -> Op:
    place: dict[str, Any] = {"indices": _from_front(indices, x.shape[axis]), "axis": axis}
    return _scattered(
        x, updates, reduction, partial(hlir.put_along_axis, **place), partial(hlir.take_along_axis, **place)
    )


@lowers("ScatterND")
def scatter_nd(x: Op, indices: Op, updates: Op, *, reduction: str = "none") -> Op:
    depth = x.rank - (updates.rank - indices.rank + 1)
    indices = _from_front(hlir.assume_shape(indices, (*indices.shape[:-1], depth)), x.shape[:depth])
    write, read = partial(hlir.scatter_nd, indices=indices), partial(hlir.gather_nd, indices=indices)
    return _scattered(x, updates, reduction, write, read)


@lowers("TensorScatter")
def tensor_scatter(
    cache: Op, update: Op, starts: Op | None = None, *, axis: int, mode: str, node: Node, emitter: Emitter
) -> Op:
    if (given := node.input(2)) and (expand := given.made_by("Expand")):
        given = expand.operands[0]
    if mode == "linear" and (given is None or given.shape in ((), (1,))):
        # One start for the whole batch allows the op that back ends know to update in place.
        start = 0 if given is None else emitter.op(given).reshape(())
        return hlir.dynamic_update_slice(
            cache, update, [start if a == axis % cache.rank else 0 for a in range(cache.rank)]
        )
    rows = update.shape[: axis % update.rank + 1]
    *leading, position = (hlir.iota(rows, index) for index in range(len(rows)))
    if starts is not None:
        position = position + hlir.broadcast_in_dim(starts.astype(np.int64), rows, [0])
    if mode == "circular":
        position = position % cache.shape[axis]
    return hlir.scatter_nd(cache, hlir.stack([*leading, position], -1), update)
