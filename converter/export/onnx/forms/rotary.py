"""Rotary embedding as ONNX's RotaryEmbedding."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from converter.dims import broadcast_shapes
from converter.export.onnx.forms.form import Attributes, Form, Operands, Setting, require
from converter.export.onnx.forms.heads import merges_freely, split_like
from converter.frontend.onnx.contrib.attention import merge_heads
from converter.graph import Value, op

_SAME_FOR_EACH_ELEMENT = ("Cos", "Sin", "Cast", "Neg", "Mul", "Div")
_LARGEST_COMPARED_TABLE = 32 << 20


def rotary_forms(operands: Operands, attrs: Attributes, setting: Setting) -> Iterator[Form]:
    """RotaryEmbedding has one entry for each pair, so a wider table must be shown to repeat its first half."""
    width = attrs["width"]
    wide = [name for name in ("cos", "sin") if operands[name].known_shape[-1] == width and not attrs["interleaved"]]
    is_of_heads = operands["x"].rank == 4 == max(len(each.known_shape) for each in operands.values())
    if is_of_heads and all(_has_equal_halves(setting.origins[name]) for name in wide):
        narrowed = operands | {name: op.Slice(operands[name], [0], [width // 2], [-1]) for name in wide}
        yield Form("RotaryEmbedding", partial(_rotary_embedding, merged=merges_freely(operands["x"])), narrowed)


def _rotary_embedding(x: Value, cos: Value, sin: Value, *, interleaved: bool, width: int, merged: bool) -> Value:
    _, heads, _, full = x.known_shape
    batch, _, length = broadcast_shapes(*(each.known_shape[:-1] for each in (x, cos, sin)))

    def cache(table: Value) -> Value:
        shape = (1,) * (4 - len(table.known_shape)) + table.known_shape
        require(shape[1] == 1 and shape[3] == width // 2)
        made = table.made_by("Unsqueeze")
        if table.rank == 4:
            table = made.operands[0] if made and made.operands[1].elements == [1] else op.Squeeze(table, [1])
        return op.Expand(table, [batch, length, width // 2])

    tables = cache(cos), cache(sin)
    attrs = {"interleaved": int(interleaved), "rotary_embedding_dim": 0 if width == full else width}
    if not merged:
        return op.RotaryEmbedding(op.Expand(x, [batch, 1, length, 1]), *tables, **attrs)
    rows = op.Expand(merge_heads(x), [batch, length, 1])
    return split_like(op.RotaryEmbedding(rows, *tables, num_heads=heads, **attrs), x)


def _has_equal_halves(table: Value) -> bool:
    """Whether the two halves of the last axis are equal for every input of the model."""
    while (node := table.producer) and not node.domain and node.op_type != "Concat":
        tensors = [value for value in node.operands if value.scalar is None]
        last = len(node.operands[0].known_shape) - 1 if node.operands[0].shape else -1
        if node.op_type in _SAME_FOR_EACH_ELEMENT and len(tensors) == 1:
            table = tensors[0]
            continue
        match node.op_type:
            case "Unsqueeze" | "Squeeze" | "Reshape" | "Expand":
                spared = True
            case "Gather":
                spared = node.attrs["axis"] not in (last, -1)
            case "Slice":
                spared = (axes := node.input(3)) is not None and {last, -1}.isdisjoint(axes.elements or [-1])
            case _:
                spared = False
        if not spared or last < 0 or node.operands[0].known_shape[-1:] != table.known_shape[-1:]:
            return False
        table = node.operands[0]
    if table.data is not None and table.data.nbytes <= _LARGEST_COMPARED_TABLE:
        first, second = np.split(table.data.array(), 2, axis=-1)
        return np.array_equal(first, second)
    is_joined = node is not None and not node.domain and node.attrs["axis"] in (-1, len(table.known_shape) - 1)
    return bool(node and is_joined and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1])
