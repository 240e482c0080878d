"""Ops that give elements another shape or order."""

from itertools import accumulate

import numpy as np

from converter import dims, hlir
from converter.dims import Dim, Size
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.graph.ir import Node
from converter.hlir import Op, select
from converter.lowering.emitter import Emitter
from converter.lowering.registry import Ints, Sizes, lowers, require_static_length


@lowers("Shape")
def shape_vector(x: Op, *, start: int = 0, end: int | None = None) -> Op:
    return hlir.from_sizes(x.shape[start:end])


@lowers("Size")
def size_of(x: Op) -> Op:
    return hlir.from_sizes(x.type.size)


@lowers("Reshape")
def reshape(x: Op, shape: Op, *, allowzero: int = 0, node: Node, emitter: Emitter) -> Op:
    if (inferred := emitter.shape(node.output)) is not None:
        return x.reshape(inferred)
    if (sizes := shape.elements) is not None and all(dims.bounds(s)[0] >= 0 for s in sizes if isinstance(s, Dim)):
        return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(sizes)])
    require_static_length(shape, "shape")
    if not allowzero:
        own = [x.shape[axis] if axis < x.rank else 0 for axis in range(shape.type.size)]  # type: ignore[arg-type]
        shape = select(hlir.equal(shape, 0), hlir.from_sizes(own), shape)
    others = hlir.maximum(abs(hlir.reduce_product(shape)), 1)
    return x.reshape(hlir.to_sizes(select(shape < 0, x.type.size / others, shape)))


@lowers("Flatten")
def flatten(x: Op, *, axis: int) -> Op:
    return x.reshape([dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@lowers("Squeeze")
def squeeze(x: Op, axes: Ints | None = None) -> Op:
    if not axes and x.type.is_dynamic:
        raise UnsupportedOpError(
            f"without axes, the rank of its result depends on the sizes of {x.type}. Pin them with --input-shape."
        )
    return hlir.squeeze(x, axes or [axis for axis, size in enumerate(x.shape) if size == 1])


@lowers("Unsqueeze")
def unsqueeze(x: Op, axes: Ints) -> Op:
    return hlir.expand_dims(x, axes)


@lowers("Transpose")
def transpose(x: Op, *, perm: tuple[int, ...] | None = None) -> Op:
    return x.transpose(perm)


@lowers("Expand")
def expand(x: Op, shape: Sizes) -> Op:
    return hlir.broadcast_to(x, dims.broadcast_shapes(x.shape, tuple(shape)))


@lowers("Tile")
def tile(x: Op, repeats: Sizes) -> Op:
    if len(repeats) != x.rank:
        raise InvalidProgramError(f"it has {len(repeats)} repeats for {x.type}")
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = hlir.broadcast_in_dim(x, [size for pair in pairs for size in pair], range(1, 2 * x.rank, 2))
    return spread.reshape([count * size for count, size in pairs])


@lowers("Concat")
def concat(*parts: Op, axis: int) -> Op:
    return hlir.concatenate(parts, axis)


@lowers("Split")
def split(x: Op, sizes: Sizes | None = None, *, axis: int, num_outputs: int | None = None, outputs: int) -> list[Op]:
    length = x.shape[axis]
    if sizes:
        edges: list[Size] = [0, *accumulate(sizes)]
    else:
        step = dims.ceildiv(length, num_outputs or outputs)
        edges = [*(dims.minimum(step * index, length) for index in range(outputs)), length]
    return [hlir.slice_axis(x, axis, edges[index], edges[index + 1]) for index in range(outputs)]


@lowers("DepthToSpace")
def depth_to_space(x: Op, *, blocksize: int, mode: str = "DCR") -> Op:
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, [blocksize, blocksize]
    if mode == "DCR":
        moved = x.reshape([batch, *block, depth, height, width]).transpose([0, 3, 4, 1, 5, 2])
    else:
        moved = x.reshape([batch, depth, *block, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return moved.reshape([batch, depth, height * blocksize, width * blocksize])


@lowers("SpaceToDepth")
def space_to_depth(x: Op, *, blocksize: int, mode: str = "DCR") -> Op:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape([batch, channels, rows, blocksize, columns, blocksize])
    moved = blocks.transpose([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return moved.reshape([batch, channels * blocksize**2, rows, columns])


@lowers("ReverseSequence")
def reverse_sequence(x: Op, lengths: Op, *, batch_axis: int, time_axis: int) -> Op:
    if {batch_axis, time_axis} != {0, 1}:
        raise InvalidProgramError("one of batch_axis and time_axis must be 0, and the other 1")
    time = hlir.iota(x.shape[:2], time_axis)
    length = hlir.broadcast_in_dim(lengths.astype(np.int64), x.shape[:2], [batch_axis])
    source = {time_axis: select(time < length, length - 1 - time, time), batch_axis: hlir.iota(x.shape[:2], batch_axis)}
    return hlir.gather_nd(x, hlir.stack([source[0], source[1]], -1))
