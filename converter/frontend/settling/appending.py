"""Lists that a loop only appends to. They become its stacked outputs, so that every iteration has the same shapes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from converter import dims
from converter.graph import Graph, Node, Value, op
from converter.graph.builder import active_builder
from converter.graph.sequences import repeated_indices


class Stacking(NamedTuple):
    """How to do without one carried list."""

    needs: list[Value]
    """Values of the loop's body."""
    rows: Callable[..., list[Value]]
    """Given those, what each iteration gives to be stacked."""
    stacks: int
    sequence: Callable[..., Value]
    """Given the stacks, the list."""


def stacking_of(loop: Node, port: int) -> Stacking | None:
    """For the carried value of that number, or None if it needs to be carried."""
    body: Graph = loop.attrs["body"]
    start, items = loop.inputs[2 + port], _appended(body, port)
    if start is None or start.items is None or not items:
        return None
    earlier = start.items
    if all(_is_steady(item) and item.shape == items[0].shape for item in (*earlier, *items)):

        def sequence(stack: Value) -> Value:
            rounds, each, *shape = stack.known_shape
            stack = op.Reshape(stack, [rounds * each, *shape], allowzero=1)
            whole = op.Concat(*(op.Unsqueeze(item, [0]) for item in earlier), stack, axis=0)
            return op.SplitToSequence(whole, axis=0, keepdims=0)

        return Stacking(items, lambda *new: [op.Concat(*(op.Unsqueeze(x, [0]) for x in new), axis=0)], 1, sequence)
    return None if earlier or len(items) > 1 else _repetition(items[0])


def _appended(body: Graph, port: int) -> list[Value] | None:
    """What each iteration appends, if it does nothing else with the list."""
    read = [value for node in body.nodes for value in node.operands] + body.outputs
    value = body.outputs[1 + port]
    items: list[Value] = []
    while read.count(value) == 1:
        if value is body.inputs[2 + port]:
            return items[::-1]
        if (node := value.made_by("SequenceInsert")) is None or node.input(2):
            break
        value, item = node.operands
        items.append(item)
    return None


def _is_steady(value: Value) -> bool:
    """Whether its shape is known before the loop starts."""
    return value.shape is not None and all(map(active_builder.get().can_read, value.shape))


def _repetition(item: Value) -> Stacking | None:
    """TorchScript's `repeat_interleave`: the item is a row that is expanded to a count, and perhaps reshaped."""
    reshape = item.made_by("Reshape")
    expand = (reshape.operands[0] if reshape else item).made_by("Expand")
    if expand is None:
        return None
    row, target = expand.operands
    sizes = _known_elements(target)
    if not _is_steady(row) or sizes is None or sizes.count(None) != 1 or len(sizes) != row.rank:
        return None
    axis = repeated = sizes.index(None)
    unit = row.known_shape
    if unit[repeated] != 1 or any(size not in (None, 1, own) for size, own in zip(sizes, unit, strict=True)):
        return None
    if reshape:
        wanted = reshape.operands[1].elements or []
        if -1 not in wanted or 0 in wanted[repeated:] or reshape.attrs["allowzero"]:
            return None
        axis = wanted.index(-1)
        shape = tuple(unit[i] if size == 0 else 1 if size == -1 else size for i, size in enumerate(wanted))
        sides = (shape[:axis], unit[:repeated]), (shape[axis:], unit[repeated:])
        if any(dims.product(new) != dims.product(old) for new, old in sides):
            return None
        unit = shape

    def rows(row: Value, target: Value) -> list[Value]:
        return [op.Reshape(row, [*unit[:axis], *unit[axis + 1 :]], allowzero=1), op.Gather(target, repeated)]

    def sequence(stack: Value, counts: Value) -> Value:
        order = list(range(1, len(unit)))
        stack = op.Transpose(stack, perm=[*order[:axis], 0, *order[axis:]])
        return op.SplitToSequence(op.Gather(stack, repeated_indices(counts), axis=axis), counts, axis=axis)

    return Stacking([row, target], rows, 2, sequence)


def _known_elements(vector: Value) -> Sequence[Any] | None:
    """With None for each that is data. The whole is None where even their number is."""
    if vector.rank != 1 or not isinstance(length := vector.known_shape[0], int):
        return None
    if vector.elements is not None or (node := vector.made_by("Concat", "Equal", "Where")) is None:
        return vector.elements or [None] * length
    parts = [part for part in map(_known_elements, node.operands) if part is not None]
    if node.op_type == "Concat" and len(parts) == len(node.operands):
        return [element for part in parts for element in part]
    if list(map(len, parts)) != [length] * len(node.operands):
        return [None] * length
    if node.op_type == "Equal":
        return [None if None in (a, b) else _are_equal(a, b) for a, b in zip(*parts, strict=True)]
    return [None if chosen is None else a if chosen else b for chosen, a, b in zip(*parts, strict=True)]


def _are_equal(a: dims.Size, b: dims.Size) -> bool | None:
    return a == b or (False if dims.at_most(a + 1, b) or dims.at_most(b + 1, a) else None)
