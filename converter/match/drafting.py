"""Short ways to draft a tensor. Each returns its argument where there is nothing to do."""

from collections.abc import Sequence
from typing import Any

from converter.dims import Size
from converter.graph import Value, op


def item_size(value: Value) -> int:
    return 0 if value.dtype is None else value.dtype.itemsize


def cast(x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else op.Cast(x, to=dtype)


def reshaped(x: Value, shape: Sequence[Size]) -> Value:
    return x if x.shape == tuple(shape) else op.Reshape(x, list(shape), allowzero=1)


def expanded(x: Value, shape: Sequence[Size]) -> Value:
    return x if x.shape == tuple(shape) else op.Expand(x, list(shape))


def transposed(x: Value, perm: Sequence[int]) -> Value:
    return x if list(perm) == sorted(perm) else op.Transpose(x, perm=list(perm))


def times(left: Value, right: Value | float) -> Value:
    """Tensors of two types are multiplied in the wider one."""
    if isinstance(right, Value):
        return op.Mul(*_in_one_type(left, right))
    return left if right == 1 else left * right


def plus(left: Value, right: Value) -> Value:
    return op.Add(*_in_one_type(left, right))


def _in_one_type(left: Value, right: Value) -> tuple[Value, Value]:
    dtype = max(left, right, key=item_size).dtype
    return cast(left, dtype), cast(right, dtype)
