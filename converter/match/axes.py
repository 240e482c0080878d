"""What shapes and nodes say about axes."""

from collections.abc import Iterable
from itertools import accumulate
from operator import mul

from converter.dims import Shape, Size, is_static
from converter.graph import Node
from converter.graph.einsum import einsum_labels


def alike(left: Shape | None, right: Shape | None) -> bool:
    """Whether two shapes may be one. A symbolic size gets a new name whenever it is broadcast against another."""
    if left is None or right is None or len(left) != len(right):
        return False
    return all(a == b or not (1 in (a, b) or is_static((a, b))) for a, b in zip(left, right, strict=True))


def fixed_sizes(shape: Shape) -> tuple[int, ...]:
    """The sizes that are not symbolic."""
    return tuple(size for size in shape if isinstance(size, int))


def running_products(sizes: Iterable[Size]) -> list[Size]:
    """1, then the product of the first size, of the first two, and so on."""
    return list(accumulate([1, *sizes], mul))


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + tuple(shape)


def varying_axes(shape: Shape, rank: int) -> set[int]:
    """The axes along which a tensor is not constant when it is broadcast to this rank."""
    return {axis for axis, size in enumerate(shape, rank - len(shape)) if size != 1}


def reduced_axes(node: Node) -> tuple[int, ...] | None:
    """The axes of a reduction, sorted and non-negative. None if they are not known."""
    rank, given = len(node.operands[0].known_shape), node.input(1)
    if node.op_type in ("Softmax", "LogSoftmax"):
        return (node.attrs["axis"] % rank,)
    if node.op_type == "GlobalAveragePool":
        return tuple(range(2, rank))
    if node.op_type == "Einsum":
        # It counts as a reduction if it moves no axis and its operands have the same labels: "bsh,bsh->bs".
        (first, *others), kept = einsum_labels(node.attrs["equation"], [len(v.known_shape) for v in node.operands])
        is_in_place = set(others) <= {first} and [label for label in first if label in kept] == list(kept)
        return tuple(axis for axis, label in enumerate(first) if is_in_place and label not in kept) or None
    if not rank or (given is not None and not given.is_constant):
        return None
    axes = (given and given.elements) or ([] if node.attrs.get("noop_with_empty_axes") else range(rank))
    return tuple(sorted({axis % rank for axis in axes})) or None
