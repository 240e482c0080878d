"""Broadcasts, transposes and reshapes."""

import itertools
import math
from collections.abc import Iterator, Sequence

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter import dims
from converter.dims import Shape, Size
from converter.runtime import mlir
from converter.runtime.padding.padder import Join, Padded, Padder, iota, resized, spread, take
from converter.runtime.padding.rules.registry import pads


def _target(p: Padder, op: ir.Operation, sizes: Sequence[Padded]) -> Shape:
    """The static forms of these ops have their shape in their type."""
    return tuple(p.arithmetic.sizes(sizes[0].value) if sizes else op.result.type.shape)


@pads("broadcast_in_dim dynamic_broadcast_in_dim")
def broadcast(p: Padder, op: ir.Operation, x: Padded, *sizes: Padded) -> Padded:
    shape, axes = _target(p, op, sizes), list(mlir.attribute(op, "broadcast_dimensions"))
    pairs = zip(x.shape, (shape[axis] for axis in axes), strict=True)
    x = p.conform(x, [wanted if own != 1 and p.assume.are_equal(own, wanted) else 1 for own, wanted in pairs])
    return x if x.shape == shape and axes == sorted(axes) else Padded(spread(x.value, p.bounds(shape), axes), shape)


@pads("transpose")
def transpose(p: Padder, op: ir.Operation, x: Padded) -> Padded:
    order = list(mlir.attribute(op, "permutation"))

    def turned(tensor: Padded) -> Padded:
        return Padded(stablehlo.transpose(tensor.value, order), tuple(tensor.shape[axis] for axis in order))

    result = turned(x)
    if join := p.joins.get(x.value):
        p.joins[result.value] = Join(order.index(join.axis), turned(join.past), turned(join.new))
    return result


@pads("reshape dynamic_reshape")
def reshape(p: Padder, op: ir.Operation, x: Padded, *sizes: Padded) -> Padded:
    """Axes of size 1 are left out, and the others fall into groups with equally many elements before and after."""
    shape = _target(p, op, sizes)
    groups = list(_groups(p, [size for size in x.shape if size != 1], [size for size in shape if size != 1]))
    lengths = [math.prod(p.bounds(before)) for before, _ in groups]
    if all(map(_keeps_order, groups)) and lengths == [math.prod(p.bounds(after)) for _, after in groups]:
        return Padded(mlir.reshaped(x.value, p.bounds(shape)), shape)
    value = mlir.reshaped(x.value, lengths)
    for axis, (before, after) in enumerate(groups):
        if _keeps_order((before, after)):
            lengths[axis] = math.prod(p.bounds(after))
            value = resized(value, lengths)
        else:
            value = take(value, axis, _sources(p, before, after))
            lengths = value.type.shape
    return Padded(mlir.reshaped(value, p.bounds(shape)), shape)


def _groups(p: Padder, before: list[Size], after: list[Size]) -> Iterator[tuple[list[Size], list[Size]]]:
    """[batch, length, 384] -> [batch * length, 12, 32] has the groups (batch, length) and (384)."""
    while before or after:
        cuts = sorted(itertools.product(range(1, len(before) + 1), range(1, len(after) + 1)), key=sum)
        alike = (cut for cut in cuts if p.assume.look_equal(*map(dims.product, (before[: cut[0]], after[: cut[1]]))))
        taken, given = next(alike, (len(before), len(after)))
        p.assume.common(dims.product(before[:taken]), dims.product(after[:given]))
        yield before[:taken], after[:given]
        before, after = before[taken:], after[given:]


def _keeps_order(group: tuple[list[Size], list[Size]]) -> bool:
    """Whether the true elements come first on both sides, as they do where only the leading axis has padding."""
    return all(dims.is_static(sizes[1:]) for sizes in group)


def _sources(p: Padder, before: Sequence[Size], after: Sequence[Size]) -> ir.Value:
    """For each element of a group after the reshape, where it lies before. Both count the padding."""
    bounds = p.bounds(after)
    flat = source = p.filled(0, bounds)
    for axis, size in enumerate(after):
        flat = stablehlo.add(stablehlo.multiply(flat, p.filled(size, bounds)), iota(bounds, axis))
    stride = 1
    for size in reversed(before):
        divisor = p.filled(dims.maximum(size, 1), bounds)
        source = stablehlo.add(source, stablehlo.multiply(stablehlo.remainder(flat, divisor), p.filled(stride, bounds)))
        flat, stride = stablehlo.divide(flat, divisor), stride * p.assume.bound(size)
    return mlir.reshaped(source, [math.prod(bounds)])
