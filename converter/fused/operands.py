"""What the definitions share: the type that they compute in, and the checks of their arguments."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from converter.dims import Size
from converter.errors import InvalidParameterError
from converter.graph import Value, is_float, op


def widened(x: Value) -> Value:
    """`x` in the type that fused ops compute in: its own, but no narrower than float32."""
    if x.dtype is None or not is_float(x.dtype):
        raise InvalidParameterError(f"expected a floating-point tensor, found {x.type_text}")
    return op.Cast(x, to=np.float32) if x.dtype.itemsize < 4 else x


def in_float32(function: Callable[..., Any], *operands: Value | None, **attrs: Any) -> Any:
    """Calls a function of Values with float32 in place of float16, and narrows its float32 results again."""
    if not any(x and x.dtype == np.float16 for x in operands):
        return function(*operands, **attrs)

    def recast(values: Sequence[Value | None], old: type, new: type) -> list[Value | None]:
        return [op.Cast(x, to=new) if x and x.dtype == old else x for x in values]

    results = function(*recast(operands, np.float16, np.float32), **attrs)
    return recast([results] if isinstance(results, Value) else results, np.float32, np.float16)


def cast_like(x: Value, like: Value) -> Value:
    return x if x.dtype == like.dtype else op.Cast(x, to=like.dtype)


def reshaped(x: Value, shape: Sequence[Size]) -> Value:
    return op.Reshape(x, list(shape), allowzero=1)


def checked_axes(x: Value, axes: Sequence[int]) -> list[int]:
    if not axes or not all(0 <= axis < len(x.known_shape) for axis in axes):
        raise InvalidParameterError(f"axes must be non-negative axes of {x.type_text}, not {axes}")
    return list(axes)


def require_choice(name: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        raise InvalidParameterError(f"{name} must be one of {', '.join(map(repr, choices))}, not {given!r}")


def plus(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias
