"""Sequences and optionals whose members are known while the graph is built.

The node that makes one stays, with the members in `items` of its output. A node that reads one gives plain tensors
in its place, so that the maker dies unless the container itself is an output of the model.
"""

from collections.abc import Callable, Sequence

from onnx import TensorProto, TypeProto, helper

from converter import dims
from converter.errors import InvalidProgramError
from converter.graph.fills import fill_of
from converter.graph.ir import Node, Value, active_sink, emit
from converter.graph.schemas import onnx_type
from converter.graph.shapes.rules import axis_of

_MOST_UNROLLED_ITERATIONS = 1024
_MOST_PIECES = 16_384

Items = tuple[Value, ...]


def resolve(node: Node) -> list[Value] | None:
    """The results of a node that reads a known container. For a node that makes one, sets `items` and gives None."""
    if maker := _MAKERS.get(node.op_type):
        node.output.items = maker(node)
        node.output.container = node.output.container or _container_type(node)
        return None
    reader = _READERS.get(node.op_type)
    result = reader(node) if reader else None
    return [result] if result else None


def map_items(body: Callable[..., Sequence[Value]], inputs: Sequence[Value]) -> list[Value] | None:
    """ONNX's SequenceMap, or None unless each sequence has known members."""
    if not inputs[0].items or any(value.container and value.items is None for value in inputs):
        return None
    count = len(inputs[0].items)
    if any(value.items is not None and len(value.items) != count for value in inputs):
        raise InvalidProgramError("its sequences differ in length")
    rows = [body(*(value.items[i] if value.items else value for value in inputs)) for i in range(count)]
    return [emit("SequenceConstruct", *column) for column in zip(*rows, strict=True)]


def unroll(
    count: Value | None, condition: Value | None, initial: Sequence[Value], body: Callable[..., Sequence[Value]]
) -> list[Value] | None:
    """The results of a Loop that carries a known sequence, as straight code. None where its course is not known."""
    limit = _MOST_UNROLLED_ITERATIONS + 1 if count is None else count.scalar
    if limit is None or all(value.items is None for value in initial):
        return None
    builder = active_sink.get()
    going, carried, rows = condition or builder.literal(True), list(initial), []
    for iteration in range(limit):
        if going.scalar is None or iteration == _MOST_UNROLLED_ITERATIONS or not builder.budget.may_unroll():
            return None
        if not going.scalar:
            break
        going, *results = body(builder.literal(iteration), going, *carried)
        if len(results) < len(initial):
            return None
        carried = results[: len(initial)]
        rows.append(results[len(initial) :])
    if not rows:
        return None
    return [*carried, *(_stack(column, 0) for column in zip(*rows, strict=True))]


def _stack(items: Sequence[Value], axis: int) -> Value:
    return emit("Concat", *(emit("Unsqueeze", item, [axis]) for item in items), axis=axis)


def _type_of(value: Value) -> TypeProto:
    return value.container or helper.make_tensor_type_proto(0 if value.dtype is None else onnx_type(value.dtype), None)


def _container_type(node: Node) -> TypeProto:
    match node.op_type:
        case "Optional":
            return helper.make_optional_type_proto(_type_of(node.operands[0]) if node.inputs else node.attrs["type"])
        case "SequenceEmpty":
            return helper.make_sequence_type_proto(helper.make_tensor_type_proto(node.attrs.get("dtype", 1), None))
        case "SequenceInsert" | "SequenceErase":
            return _type_of(node.operands[0])
    return helper.make_sequence_type_proto(_type_of(node.operands[0]))


def _position(node: Node, port: int, items: Items, *, inserting: bool = False) -> int | None:
    """Non-negative; the end by default; None where it is known only at run time."""
    given, last = node.input(port), len(items) - (not inserting)
    position = last if given is None else given.scalar
    if position is None:
        return None
    if not -len(items) <= position <= last:
        raise InvalidProgramError(f"position {position} is outside its sequence of {len(items)} tensors")
    return position + len(items) if position < 0 else position


def _inserted(node: Node) -> Items | None:
    items = node.operands[0].items
    if items is None or (at := _position(node, 2, items, inserting=True)) is None:
        return None
    return (*items[:at], node.operands[1], *items[at:])


def _erased(node: Node) -> Items | None:
    items = node.operands[0].items
    if items is None or (at := _position(node, 1, items)) is None:
        return None
    return items[:at] + items[at + 1 :]


def _drops_axis(node: Node) -> bool:
    """ONNX ignores `keepdims` where a split is given. onnxruntime and PyTorch apply it to a scalar 1 too."""
    split = node.input(1)
    return not node.attrs["keepdims"] and (split is None or (split.rank == 0 and split.scalar in (1, None)))


def _split(node: Node) -> Items | None:
    x, split, axis = node.operands[0], node.input(1), node.attrs["axis"]
    sizes = [1] if split is None else split.elements
    if x.shape is None or sizes is None:
        return None
    if split is None or split.rank == 0:
        length, step = x.shape[axis_of(axis, len(x.shape))], sizes[0]
        if not (isinstance(length, int) and isinstance(step, int)):
            return None
        if step < 1:
            raise InvalidProgramError(f"it cannot split into pieces of size {step}")
        if length > step * _MOST_PIECES:
            return None
        sizes = [dims.minimum(step, length - start) for start in range(0, length, step)]
    pieces = active_sink.get().emit("Split", [x, sizes], {"axis": axis}, outputs=len(sizes)) if sizes else []
    if _drops_axis(node):
        return tuple(emit("Squeeze", piece, [axis]) for piece in pieces)
    return tuple(pieces)


def _member(node: Node) -> Value | None:
    sequence, position = node.operands
    if (items := sequence.items) is None:
        return _piece(sequence, emit("Reshape", position, []))
    if (at := _position(node, 1, items)) is not None:
        return items[at]
    if not items or items[0].shape is None or any(item.shape != items[0].shape for item in items):
        return None
    return emit("Gather", _stack(items, 0), emit("Reshape", position, []))


def _length(node: Node) -> Value | None:
    items = node.operands[0].items
    return _piece_count(node.operands[0]) if items is None else active_sink.get().literal(len(items))


def _uneven_split(maker: Node) -> Value | None:
    """The length of each piece, unless one number gives them all."""
    split = maker.input(1)
    return None if split is None or split.rank == 0 or fill_of(split) else emit("Cast", split, to=TensorProto.INT64)


def _piece_count(sequence: Value) -> Value | None:
    """The length of a sequence that is a tensor cut into pieces, along an axis of any size."""
    if (maker := sequence.made_by("SplitToSequence")) is None or (maker.input(1) and maker.operands[1].rank is None):
        return None
    if (lengths := _uneven_split(maker)) is not None:
        return emit("Size", lengths)
    step, length = _piece_size(maker), emit("Gather", emit("Shape", maker.operands[0]), maker.attrs["axis"])
    return (length + step - 1) / step


def _piece_size(maker: Node) -> Value:
    split = maker.input(1)
    return emit("Cast", (fill_of(split) or split) if split else 1, to=TensorProto.INT64)


def _piece(sequence: Value, position: Value) -> Value | None:
    if (count := _piece_count(sequence)) is None or (maker := sequence.producer) is None:
        return None
    x, axis = maker.operands[0], maker.attrs["axis"]
    if (lengths := _uneven_split(maker)) is not None:
        end, length = (emit("Gather", v, emit("Reshape", position, [1])) for v in (emit("CumSum", lengths, 0), lengths))
        return emit("Slice", x, end - length, end, [axis])
    if _piece_size(maker).scalar == 1:
        return emit("Gather", x, position if _drops_axis(maker) else emit("Reshape", position, [1]), axis=axis)
    position = emit("Cast", position, to=TensorProto.INT64)
    start = emit("Unsqueeze", emit("Where", position < 0, position + count, position) * _piece_size(maker), [0])
    piece = emit("Slice", x, start, start + _piece_size(maker), [axis])
    return emit("Squeeze", piece, [axis]) if _drops_axis(maker) else piece


def _joined(node: Node) -> Value | None:
    items, axis = node.operands[0].items, node.attrs["axis"]
    if items:
        return _stack(items, axis) if node.attrs["new_axis"] else emit("Concat", *items, axis=axis)
    if (maker := node.operands[0].made_by("SplitToSequence")) is None or not (x := maker.operands[0]).shape:
        return None
    rank, along = len(x.shape), axis_of(maker.attrs["axis"], len(x.shape))
    if not _drops_axis(maker) and not node.attrs["new_axis"] and axis in (along, along - rank):
        return x
    if _uneven_split(maker) is not None or _piece_size(maker).scalar != 1:
        return None
    if not _drops_axis(maker):
        x, rank = emit("Unsqueeze", x, [along + 1]), rank + 1
    # The axis that counts the pieces moves in front of the one that they are joined along.
    others = [other for other in range(rank) if other != along]
    axis = axis_of(axis, len(others) + node.attrs["new_axis"])
    x = emit("Transpose", x, perm=[*others[:axis], along, *others[axis:]])
    shape = x.known_shape
    if node.attrs["new_axis"]:
        return x
    return emit("Reshape", x, [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]], allowzero=1)


def repeated_indices(counts: Value) -> Value:
    """[2, 0, 3] -> [0, 0, 2, 2, 2]"""
    positions = emit("Range", 0, emit("ReduceSum", counts, keepdims=0), 1)
    zeros, ones = emit("Expand", 0, [positions.known_shape[0] + 1]), emit("Expand", 1, emit("Shape", counts))
    endings = emit("ScatterElements", zeros, emit("CumSum", counts, 0), ones, reduction="add")
    return emit("Gather", emit("CumSum", endings, 0), positions)


def _content(value: Value) -> Items | None:
    """A tensor or a sequence counts as an optional that holds it."""
    if value.container is not None and value.container.HasField("optional_type"):
        return value.items
    return None if value.container is None and value.dtype is None else (value,)


def _has_element(node: Node) -> Value | None:
    content = _content(node.operands[0]) if node.inputs else ()
    return None if content is None else active_sink.get().literal(bool(content))


def _element(node: Node) -> Value | None:
    return next(iter(_content(node.operands[0]) or ()), None)


_MAKERS: dict[str, Callable[[Node], Items | None]] = {
    **dict.fromkeys(("SequenceConstruct", "SequenceEmpty", "Optional"), lambda node: tuple(node.operands)),
    "SequenceInsert": _inserted,
    "SequenceErase": _erased,
    "SplitToSequence": _split,
}
_READERS: dict[str, Callable[[Node], Value | None]] = {
    "SequenceAt": _member,
    "SequenceLength": _length,
    "ConcatFromSequence": _joined,
    "OptionalHasElement": _has_element,
    "OptionalGetElement": _element,
}
OPS = frozenset((*_MAKERS, *_READERS))
