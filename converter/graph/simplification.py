"""Rules that replace a node, as it is added, by something that gives the very same numbers."""

from collections.abc import Callable
from typing import TypeAlias

from converter import dims
from converter.graph import sequences
from converter.graph.fills import fill_of
from converter.graph.ir import Node, Value, active_sink, emit
from converter.graph.schemas import is_float, onnx_type

Rule: TypeAlias = Callable[[Node], Value | list[Value] | None]

_rules: dict[str, Rule] = {}


def simplifies(op_types: str) -> Callable[[Rule], Rule]:
    """A rule gets a typed node that is not in the graph yet. It returns what stands for its outputs, or None."""

    def register(rule: Rule) -> Rule:
        _rules.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def simplify(node: Node) -> list[Value] | None:
    found = _rules[node.op_type](node) if node.op_type in _rules else None
    return [found] if isinstance(found, Value) else found


def _keeps_shape(node: Node, x: Value) -> bool:
    return x.shape is not None and x.shape == node.output.shape


simplifies(" ".join(sequences.OPS))(sequences.resolve)


@simplifies("Identity")
def identity(node: Node) -> Value:
    return node.operands[0]


@simplifies("Dropout")
def dropout(node: Node) -> list[Value] | None:
    x, ratio, training = node.operands[0], node.input(1), node.input(2)
    if training is not None and training.scalar is not False and not (ratio and ratio.scalar == 0):
        return None
    return [x, *(emit("Expand", True, emit("Shape", x)) for _ in node.outputs[1:])]


@simplifies("Cast")
def cast(node: Node) -> Value | None:
    x = node.operands[0]
    return x if x.dtype is not None and x.dtype == node.output.dtype else None


@simplifies("CastLike")
def cast_like(node: Node) -> Value | None:
    x, like = node.operands
    return None if like.dtype is None else emit("Cast", x, to=onnx_type(like.dtype), **node.attrs)


@simplifies("Shape")
def shape(node: Node) -> Value | None:
    known = node.operands[0].shape
    return None if known is None else active_sink.get().sizes(known[node.attrs["start"] : node.attrs.get("end")])


@simplifies("Size")
def size(node: Node) -> Value | None:
    known = node.operands[0].shape
    return None if known is None else active_sink.get().sizes(dims.product(known))


@simplifies("Expand Tile Flatten Squeeze")
def same_shape(node: Node) -> Value | None:
    return node.operands[0] if _keeps_shape(node, node.operands[0]) else None


@simplifies("Reshape")
def reshape(node: Node) -> Value | None:
    x, target = node.operands
    if _keeps_shape(node, x):
        return x
    earlier = x.made_by("Reshape")
    if earlier and target.is_constant and 0 not in (target.elements or ()):
        return emit("Reshape", earlier.inputs[0], target, **node.attrs)
    # A Squeeze without axes may leave the rank open, and a target that copies no size does not care.
    if x.shape is None and (earlier := x.made_by("Squeeze")) and 0 not in (target.elements or [0]):
        return emit("Reshape", earlier.inputs[0], target, **node.attrs)
    return None


@simplifies("Transpose")
def transpose(node: Node) -> Value | None:
    x = node.operands[0]
    if x.rank is None:
        return None
    perm = node.attrs.setdefault("perm", tuple(reversed(range(x.rank))))
    if perm == tuple(range(x.rank)):
        return x
    if (earlier := x.made_by("Transpose")) and "perm" in earlier.attrs:
        return emit("Transpose", earlier.inputs[0], perm=[earlier.attrs["perm"][axis] for axis in perm])
    return None


@simplifies("Slice")
def slice_(node: Node) -> Value | None:
    x, steps = node.operands[0], node.input(4)
    forward = steps is None or (steps.is_constant and all(step > 0 for step in steps.elements or ()))
    return x if forward and _keeps_shape(node, x) else None


@simplifies("Pad")
def pad(node: Node) -> Value | None:
    x, pads = node.operands[:2]
    return x if pads.is_constant and not any(pads.elements or ()) else None


@simplifies("Concat")
def concat(node: Node) -> Value | None:
    if not node.output.shape or any(part.rank != node.output.rank for part in node.operands):
        return None
    parts = [part for part in node.operands if not part.shape or part.shape[node.attrs["axis"]] != 0] or node.operands
    if len(parts) == 1:
        return parts[0]
    return emit("Concat", *parts, **node.attrs) if len(parts) < len(node.inputs) else None


@simplifies("Split")
def split(node: Node) -> Value | None:
    return node.operands[0] if len(node.outputs) == 1 else None


@simplifies("Sum Mean Max Min")
def variadic(node: Node) -> Value | None:
    if node.op_type == "Sum" and len(node.inputs) == 2:
        return emit("Add", *node.inputs)
    return node.operands[0] if len(node.inputs) == 1 else None


@simplifies("Add Sub Mul Div Pow")
def neutral_operand(node: Node) -> Value | None:
    left, right = node.operands
    neutral = 0 if node.op_type in ("Add", "Sub") else 1
    if neutral == 0 and is_float(left.dtype):
        # Adding zero changes the sign of a negative zero.
        return None
    for x, other in [(left, right), (right, left)][: 2 if node.op_type in ("Add", "Mul") else 1]:
        if fill_of(other) == neutral and _keeps_shape(node, x):
            return x
    return None


@simplifies("Where")
def where(node: Node) -> Value | None:
    condition, if_true, if_false = node.operands
    chosen = None if (taken := fill_of(condition)) is None else if_true if taken else if_false
    return chosen if chosen and _keeps_shape(node, chosen) else None
