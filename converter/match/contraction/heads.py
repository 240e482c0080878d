"""Brings the operands of two products in a row into the shape [batch, heads, rows, columns].

An axis is followed as a list of factors: axes of some earlier tensor, or repetitions. That sees through any chain of
transposes and reshapes, and finds key and value heads that were repeated for a group of query heads.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from converter import dims
from converter.dims import Shape, Size
from converter.graph import Node, Value
from converter.match.axes import alike, padded, running_products
from converter.match.casts import is_float_cast
from converter.match.drafting import expanded, item_size, reshaped, transposed
from converter.match.numbers import number_factor
from converter.match.walks import RESHAPES, made_by
from converter.scope import ScopeGraph

_MOVES = RESHAPES | {"Transpose", "Expand", "Tile"}
_LONGEST_CHAIN = 10


class Factor(NamedTuple):
    size: Size
    axis: int | None
    """The axis of the source, or None for a repetition. Axes of size 1 are no factors."""


Axes = list[list[Factor]]


class Role(NamedTuple):
    """Which axes of a tensor (None: it has none) are the leading ones, then its rows and its columns."""

    axes: Sequence[int | None]
    lead: Shape
    """The full sizes of the leading axes, to which the tensor broadcasts."""


class Operand(NamedTuple):
    """A tensor in four dimensions that, times `scale`, is what a product reads."""

    tensor: Value
    scale: float
    cost: tuple[object, ...]


def beside_scores(role: Role, frame: Shape, x: Value) -> Value:
    """A bias or a mask in four dimensions. It broadcasts against scores that have this role, and may lack axes."""
    missing = len(role.axes) - len(x.known_shape)
    axes = [None if axis is None or axis < missing else axis - missing for axis in role.axes]
    found = _arrange(x, _own_axes(x.known_shape), role._replace(axes=axes), frame, grouped=False)
    assert found is not None
    return found[0]


def operands(value: Value, role: Role, frame: Shape, like: Value, graph: ScopeGraph, *, grouped: bool) -> list[Operand]:
    """The ways to get a query, key or value from the tensors that it was made of. The first is the tensor itself."""
    found = []
    for distance, (source, moves, scale, numbers) in enumerate(_earlier(value, like, graph)):
        axes: Axes | None = _own_axes(source.known_shape)
        for move in moves:
            axes = None if axes is None else _moved(axes, move)
        if axes is not None and (result := _arrange(source, axes, role, frame, grouped=grouped)):
            tensor, steps, repeats = result
            heads = dims.bounds(tensor.known_shape[1])[1]
            # The least memory first, then the most scalings and casts taken in, then the fewest moves left over.
            cost = repeats, heads, -numbers, tensor.dtype != like.dtype, steps, -distance
            found.append(Operand(tensor, scale, cost))
    return found


def _earlier(value: Value, like: Value, graph: ScopeGraph) -> Iterator[tuple[Value, list[Node], float, int]]:
    """Each earlier tensor, with the moves and the scale that lead from it to `value`, and the count of scalings."""
    moves: list[Node] = []
    scale, numbers = 1.0, 0
    for _ in range(_LONGEST_CHAIN):
        yield value, moves, scale, numbers
        if (node := made_by(value, _MOVES | {"Mul", "Div", "Neg", "Sub", "Cast"}, graph)) is None:
            return
        source = node.operands[0]
        if node.op_type in _MOVES:
            before = made_by(source, ("Mul", "Div"), graph) if node.op_type == "Reshape" else None
            if scaled := before and number_factor(before):
                # The projection is scaled before it is split into heads.
                yield reshaped(scaled[0], value.known_shape), moves, scale * scaled[1], numbers + 1
            value, moves = source, [node, *moves]
        elif scaled := number_factor(node):
            value, scale, numbers = scaled[0], scale * scaled[1], numbers + 1
        elif is_float_cast(node) and source.dtype == like.dtype and item_size(value) <= 4:
            value = source
        else:
            return


def _own_axes(shape: Shape) -> Axes:
    return [[] if size == 1 else [Factor(size, axis)] for axis, size in enumerate(shape)]


def _moved(axes: Axes, node: Node) -> Axes | None:
    """The factors of each axis after a move. None if a reshape cuts through one, as [6, 4] to [2, 12] does."""
    shape = node.output.known_shape
    if node.op_type == "Transpose":
        return [axes[axis] for axis in node.attrs["perm"]]
    if node.op_type in ("Expand", "Tile"):
        before, axes = padded(node.operands[0].known_shape, len(shape)), [[]] * (len(shape) - len(axes)) + axes
        if 0 in before or any(new // old * old != new for old, new in zip(before, shape, strict=True)):
            return None
        return [
            a if new == old else [Factor(new // old, None), *a] for a, old, new in zip(axes, before, shape, strict=True)
        ]
    pending, regrouped = [factor for axis in axes for factor in axis], []
    for size in shape:
        products = running_products(factor.size for factor in pending)
        if size not in products:
            return None
        regrouped.append(pending[: products.index(size)])
        pending = pending[products.index(size) :]
    return None if pending else regrouped


def _arrange(source: Value, axes: Axes, role: Role, frame: Shape, *, grouped: bool) -> tuple[Value, int, bool] | None:
    """The tensor in four dimensions, the number of moves that takes, and whether it has to repeat elements.

    A key [2, 3, 7, 8] whose 3 heads were each repeated 4 times has the leading factors 2, 3 and a repetition of 4. If
    it may be `grouped`, it stays as it is. Otherwise it goes through [2, 3, 4, 7, 8] to [2, 12, 7, 8].
    """
    *leading, rows, columns = ([] if axis is None else axes[axis] for axis in role.axes)
    if any(factor.axis is None for factor in (*rows, *columns)):
        return None
    lead: list[Factor] = []
    for factors, size in zip(leading, role.lead, strict=True):
        lead += factors or ([] if size == 1 else [Factor(size, None)])
    moved = iter(factor.axis or 0 for factor in (*lead, *rows, *columns) if factor.axis is not None)
    turned = transposed(source, [axis if size == 1 else next(moved) for axis, size in enumerate(source.known_shape)])
    matrix = [dims.product(factor.size for factor in axis) for axis in (rows, columns)]

    own = [1 if factor.axis is None else factor.size for factor in lead]
    full = [factor.size for factor in lead]
    products = running_products(full)
    batch = frame[0]
    if alike(role.lead, frame) or batch in products:
        # The factors before the cut make the batch, and the others the heads.
        cut = max(len(leading[0]), role.lead[0] != 1) if alike(role.lead, frame) else products.index(batch)
        heads = _kept(own[cut:], full[cut:], grouped and dims.is_static(full[cut:]))
        needed = [*_kept(own[:cut], full[:cut], False), *heads]
        target = [dims.product(needed[:cut]), dims.product(heads)]
    else:
        needed = _kept(own, full, False)
        target = [1, 1] if dims.product(needed) == 1 else [batch, dims.product(needed) // batch]
    repeated = turned if needed == own else expanded(reshaped(turned, [*own, *matrix]), [*needed, *matrix])
    result = reshaped(repeated, [*target, *matrix])
    return result, (turned is not source) + (result is not repeated), needed != own


def _kept(own: list[Size], full: list[Size], grouped: bool) -> list[Size]:
    """The sizes that some factors must have to become one axis. Repetitions at the end are what a group shares."""
    last = max((index + 1 for index, size in enumerate(own) if size != 1), default=0)
    return [*full[:last], *own[last:]] if grouped or not last else full
