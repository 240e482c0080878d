"""Ops that move blocks of pixels into the batch or the channels, and back."""

from converter import dims
from converter.frontend.tensorflow.moves import narrow, pad, reshape
from converter.frontend.tensorflow.operands import entries, static
from converter.frontend.tensorflow.registry import imports
from converter.frontend.tensorflow.spatial import channels_first, restore_format
from converter.graph import Value, constant, op


@imports("SpaceToBatchND")
def space_to_batch(x: Value, block: Value, paddings: Value) -> Value:
    steps, amounts = static(block.elements, "block shape"), entries(paddings)
    count, untouched = len(steps), [0] * (len(x.known_shape) - len(steps) - 1)
    x = pad(x, [0, *amounts[::2], *untouched], [0, *amounts[1::2], *untouched])
    batch, *sizes = x.known_shape
    blocks, rest = [size // step for size, step in zip(sizes, steps, strict=False)], sizes[count:]
    x = reshape(x, [batch, *(size for pair in zip(blocks, steps, strict=True) for size in pair), *rest])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, len(x.known_shape))]
    return reshape(op.Transpose(x, perm=order), [batch * dims.product(steps), *blocks, *rest])


@imports("BatchToSpaceND")
def batch_to_space(x: Value, block: Value, crops: Value) -> Value:
    steps, amounts = static(block.elements, "block shape"), entries(crops)
    count, (batch, *sizes) = len(steps), x.known_shape
    batch //= dims.product(steps)
    x = reshape(x, [*steps, batch, *sizes])
    order = [count, *(axis for index in range(count) for axis in (count + 1 + index, index))]
    grown = [size * step for size, step in zip(sizes, steps, strict=False)]
    x = op.Transpose(x, perm=[*order, *range(2 * count + 1, len(x.known_shape))])
    x = reshape(x, [batch, *grown, *sizes[count:]])
    for axis, (size, before, after) in enumerate(zip(grown, amounts[::2], amounts[1::2], strict=True), start=1):
        x = narrow(x, axis, before, size - before - after)
    return x


@imports("SpaceToBatch")
def space_to_batch_2d(x: Value, paddings: Value, *, block_size: int) -> Value:
    return space_to_batch(x, constant([block_size] * 2), paddings)


@imports("BatchToSpace")
def batch_to_space_2d(x: Value, crops: Value, *, block_size: int) -> Value:
    return batch_to_space(x, constant([block_size] * 2), crops)


@imports("SpaceToDepth")
def space_to_depth(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    return restore_format(op.SpaceToDepth(channels_first(x, data_format), blocksize=block_size), data_format)


@imports("DepthToSpace")
def depth_to_space(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    return restore_format(op.DepthToSpace(channels_first(x, data_format), blocksize=block_size), data_format)
