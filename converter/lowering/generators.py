"""Ops that make a tensor from positions: constants, ranges, identity matrices, triangles and one-hot codes."""

import numpy as np

from converter import dims, hlir
from converter.dims import Size
from converter.errors import InvalidProgramError
from converter.graph.ir import Node
from converter.graph.schemas import numpy_type
from converter.hlir import Op, kind_of, select
from converter.lowering.emitter import Emitter
from converter.lowering.registry import Sizes, lowers


@lowers("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: np.ndarray | None = None) -> Op:
    return hlir.full(shape, np.float32(0) if value is None else value.reshape(()))


@lowers("Range", widen=True)
def range_(start: Op, limit: Op, delta: Op, *, stash_type: int = 1, node: Node, emitter: Emitter) -> Op:
    shape = emitter.shape(node.output) or (_range_length(start, limit, delta),)
    return hlir.iota(shape, 0, start.dtype) * delta.reshape(()) + start.reshape(())


def _range_length(start: Op, limit: Op, delta: Op) -> Size:
    first, last, step = (known[0] if (known := op.elements) else None for op in (start, limit, delta))
    if step == 0:
        raise InvalidProgramError("its delta is zero")
    if first is not None and last is not None and isinstance(step, int):
        return dims.maximum(dims.ceildiv((last - first) * (1 if step > 0 else -1), abs(step)), 0)
    if kind_of(start.dtype) == "float":
        count = hlir.ceil((limit - start).astype(np.float64) / delta.astype(np.float64)).astype(np.int64)
    else:
        count = -((start.astype(np.int64) - limit.astype(np.int64)) // delta.astype(np.int64))
    return hlir.to_size(hlir.maximum(count, 0))


@lowers("EyeLike")
def eye_like(x: Op, *, k: int, dtype: int | None = None) -> Op:
    return hlir.equal(_diagonal_numbers(x), k).astype(x.dtype if dtype is None else numpy_type(dtype))


@lowers("Trilu")
def trilu(x: Op, k: Op | None = None, *, upper: int) -> Op:
    compare = hlir.greater_equal if upper else hlir.less_equal
    return select(compare(_diagonal_numbers(x), 0 if k is None else k.reshape(())), x, 0)


def _diagonal_numbers(x: Op) -> Op:
    return hlir.iota(x.shape[-2:], 1) - hlir.iota(x.shape[-2:], 0)


@lowers("OneHot")
def one_hot(indices: Op, depth: Op, values: Op, *, axis: int) -> Op:
    whole = depth.astype(np.int64) if kind_of(depth.dtype) == "float" else depth
    classes = int(known[0]) if dims.is_static(known := depth.elements) and known else hlir.to_size(whole)
    indices = hlir.expand_dims(indices.astype(np.int64), axis)
    positions = hlir.iota(hlir.with_size(indices.shape, axis, classes), axis)
    return select(hlir.equal(positions, select(indices < 0, indices + classes, indices)), values[1], values[0])
