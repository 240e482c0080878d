"""What the op families ask of their operands: types, constants, and vectors of sizes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from converter import dims
from converter.dims import Size
from converter.errors import UnsupportedOpError
from converter.graph import Value, constant, op
from converter.graph.shapes.rules import axis_of

_MOST_COMPUTED_SIZES = 4096

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)

Entry: TypeAlias = Size | Value
"""An integer: static, symbolic, or else an int64 scalar that is computed at run time."""


def rank_of(x: Value) -> int:
    return len(x.known_shape)


def dtype_of(x: Value) -> np.dtype:
    assert x.dtype is not None, "every TensorFlow tensor has a type"
    return x.dtype


def static(sizes: Sequence[Any] | None, what: str) -> list[Any]:
    """The numbers of a shape, or of `Value.elements`, which must not depend on any input."""
    if sizes is None or not dims.is_static(sizes):
        raise UnsupportedOpError(f"its {what} must be known at conversion; try --input-shape or --freeze")
    return list(sizes)


def static_axes(axes: Value, rank: int) -> list[int]:
    return [axis_of(axis, rank) for axis in static(axes.elements, "axis")]


def cast(x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else op.Cast(x, to=dtype)


def like(x: Value, number: Any) -> Value:
    """A number or size as a tensor of the type of `x`."""
    return constant(number, x.dtype)


def choose(condition: Value, if_true: Value, if_false: Value) -> Value:
    """Where, which onnxruntime lacks for booleans."""
    if if_true.dtype == bool:
        return (condition & if_true) | (~condition & if_false)
    return op.Where(condition, if_true, if_false)


def scalar(entry: Entry) -> Value:
    return entry if isinstance(entry, Value) else constant(entry, np.int64)


def vector(items: Sequence[Entry]) -> Value:
    if not any(isinstance(item, Value) for item in items):
        return constant(list(items), np.int64)
    return op.Concat(*(op.Unsqueeze(scalar(item), [0]) for item in items), axis=0)


def entries(integers: Value) -> list[Entry]:
    """The flat elements of a small integer tensor. Those that were packed beside computed ones stay known."""
    if (known := integers.elements) is not None:
        return known
    if integers.rank == 0:
        return [cast(integers, np.int64)]
    if node := integers.producer:
        if node.op_type == "Concat" and node.attrs["axis"] == 0:
            return [entry for part in node.operands for entry in entries(part)]
        if node.op_type in ("Unsqueeze", "Reshape"):
            return entries(node.operands[0])
    count = dims.product(static(integers.shape, "number of sizes"))
    if isinstance(count, int) and count > _MOST_COMPUTED_SIZES:
        raise UnsupportedOpError(f"it takes {count:,} computed sizes, past the limit of {_MOST_COMPUTED_SIZES:,}")
    flat = op.Reshape(cast(integers, np.int64), [count], allowzero=1)
    return [op.Gather(flat, index) for index in range(count)]  # type: ignore[arg-type]
