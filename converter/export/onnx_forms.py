"""Each composite as the standard ONNX op that resembles it. These are claims, which the exporter probes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from converter import dims, fused
from converter.dims import Shape
from converter.fused.operands import shape_of
from converter.graph import FusedOp, Value, op

_SAME_FOR_EACH_ELEMENT = ("Cos", "Sin", "Cast", "Neg", "Mul", "Div")
_LARGEST_COMPARED_TABLE = 32 << 20


class NoFormError(Exception):
    """The standard op cannot express these operands or attributes."""


def _require(condition: object) -> None:
    if not condition:
        raise NoFormError


def _layer_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, *, axes: tuple[int, ...], epsilon: float
) -> Value:
    scale = scale or _filled(1, _trailing(x, axes), x)
    return op.LayerNormalization(x, scale, bias, axis=-len(_trailing(x, axes)), epsilon=epsilon)


def _rms_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, *, axes: tuple[int, ...], epsilon: float
) -> Value:
    _require(bias is None)
    scale = scale or _filled(1, _trailing(x, axes), x)
    return op.RMSNormalization(x, scale, axis=-len(_trailing(x, axes)), epsilon=epsilon)


def _group_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, *, groups: int, channel_axis: int, epsilon: float
) -> Value:
    _require(channel_axis == 1 and len(shape_of(x)) > 2)
    channels = shape_of(x)[1:2]
    operands = x, scale or _filled(1, channels, x), bias or _filled(0, channels, x)
    if channels == (groups,):
        return op.InstanceNormalization(*operands, epsilon=epsilon)
    return op.GroupNormalization(*operands, num_groups=groups, epsilon=epsilon)


def _l2_norm(x: Value, *, axes: tuple[int, ...], epsilon: float, guard: str) -> Value:
    _require(len(axes) == 1 and guard == "zero" and not epsilon)
    return op.LpNormalization(x, axis=axes[0])


def _softmax(standard: Callable[..., Value], x: Value, *, axes: tuple[int, ...]) -> Value:
    _require(len(axes) == 1)
    return standard(x, axis=axes[0])


def _gelu(x: Value, *, approximate: str) -> Value:
    _require(approximate != "sigmoid")
    return op.Gelu(x, approximate=approximate)


def _attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    scale: float,
    causal: bool,
    softcap: float,
    mask_value: float,
    **_: bool,
) -> Value:
    (batch, heads, queries, _width), (_batch, _heads, keys, _width) = shape_of(query), shape_of(key)
    _require(not (bias and mask) and scale > 0 and (mask_value == -math.inf or not (mask or causal)))
    _require(shape_of(key)[:3] == shape_of(value)[:3] and shape_of(key)[0] == batch)
    if given := bias or mask:
        full = (batch, heads, queries, keys)
        _require(all(size in (1, own) for size, own in zip(shape_of(given)[::-1], full[::-1], strict=False)))
        # Attention would pad the keys of a mask, not broadcast them, and onnxruntime wants a row for each query.
        given = op.Expand(given, [queries, keys])
    return op.Attention(query, key, value, given, scale=scale, is_causal=int(causal), softcap=softcap)


def _rotary_embedding(x: Value, cos: Value, sin: Value, *, interleaved: bool, width: int) -> Value:
    _require(x.rank == 4)
    batch, _, length, full = shape_of(x)

    def cache(table: Value) -> Value:
        shape = (1,) * (4 - len(shape_of(table))) + shape_of(table)
        _require(shape[0] in (1, batch) and shape[1] == 1 and shape[2] in (1, length) and shape[3] == width // 2)
        made = table.producer
        if table.rank == 4:
            is_widened = made and made.op_type == "Unsqueeze" and made.operands[1].elements == [1]
            table = made.operands[0] if made and is_widened else op.Squeeze(table, [1])
        return op.Expand(table, [batch, length, width // 2])

    rotated = 0 if width == full else width
    return op.RotaryEmbedding(x, cache(cos), cache(sin), interleaved=int(interleaved), rotary_embedding_dim=rotated)


FORMS: dict[FusedOp, Callable[..., Value]] = {
    fused.layer_norm: _layer_norm,
    fused.rms_norm: _rms_norm,
    fused.group_norm: _group_norm,
    fused.l2_norm: _l2_norm,
    fused.softmax: partial(_softmax, op.Softmax),
    fused.log_softmax: partial(_softmax, op.LogSoftmax),
    fused.gelu: _gelu,
    fused.mish: lambda x: op.Mish(x),
    fused.hard_swish: lambda x: op.HardSwish(x),
    fused.attention: _attention,
    fused.rotary_embedding: _rotary_embedding,
}


def narrowed_operands(composite: FusedOp, operands: dict[str, Value], attrs: dict[str, Any]) -> dict[str, Value]:
    """RotaryEmbedding has one entry for each pair, so a wider table must be shown to repeat its first half."""
    if composite is not fused.rotary_embedding or attrs["interleaved"]:
        return operands
    width = attrs["width"]
    wide = [name for name in ("cos", "sin") if shape_of(operands[name])[-1] == width]
    _require(all(_has_equal_halves(operands[name]) for name in wide))
    return operands | {name: op.Slice(operands[name], [0], [width // 2], [-1]) for name in wide}


def _has_equal_halves(table: Value) -> bool:
    """Whether the two halves of the last axis are equal for every input of the model."""
    while (node := table.producer) and not node.domain and node.op_type != "Concat":
        tensors = [value for value in node.operands if value.scalar is None]
        last = len(shape_of(node.operands[0])) - 1 if node.operands[0].shape else -1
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
        if not spared or last < 0 or shape_of(node.operands[0])[-1:] != shape_of(table)[-1:]:
            return False
        table = node.operands[0]
    if table.data is not None and table.data.nbytes <= _LARGEST_COMPARED_TABLE:
        first, second = np.split(table.data.array(), 2, axis=-1)
        return np.array_equal(first, second)
    is_joined = node is not None and not node.domain and node.attrs["axis"] in (-1, len(shape_of(table)) - 1)
    return bool(node and is_joined and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1])


def _trailing(x: Value, axes: tuple[int, ...]) -> Shape:
    _require(axes == tuple(range(axes[0], len(shape_of(x)))))
    return shape_of(x)[axes[0] :]


def _filled(number: float, shape: Shape, like: Value) -> Value:
    _require(dims.is_static(shape))
    return Value.of(np.full([size for size in shape if isinstance(size, int)], number, like.dtype))
