"""LiteRT's tensors and ops. A tensor points to what makes it, so a graph is whatever its outputs reach."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
BOOL, INT32, INT64, FLOAT32 = map(np.dtype, (bool, np.int32, np.int64, np.float32))
SMALL_BYTES = 1 << 12

SCOPE: ContextVar[str] = ContextVar("scope", default="")
"""The source's node or scope that new ops come from."""
_serials = count()


@dataclass(eq=False)
class Tensor:
    """An input, a constant, or the result of an op."""

    shape: Shape
    dtype: np.dtype
    op: Op | None = None
    read: Callable[[], np.ndarray] | None = None
    """Gives the elements of a constant. A weight is not read until it is written."""
    stored: np.dtype | None = None
    """For a constant: a narrower type that holds its elements exactly."""
    derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    """What has been made from it, so that nothing is made twice."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def number(self) -> Any:
        """The element of a constant that has one."""
        return self.read().item() if self.read and self.size == 1 else None

    def made_by(self, *codes: str) -> Op | None:
        return self.op if self.op and self.op.code in codes else None


@dataclass(eq=False)
class Op:
    code: str
    """A member of the schema's `BuiltinOperator`."""
    inputs: list[Tensor | None]
    options: dict[str, Any]
    """The fields of its options, as the schema names them. A `Graph` stands for its index."""
    outputs: list[Tensor] = field(default_factory=list)
    scope: str = field(default_factory=SCOPE.get)
    serial: int = field(default_factory=lambda: next(_serials))


class Graph(NamedTuple):
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    def ops(self) -> list[Op]:
        """In an order in which they can run."""
        found: set[Op] = set()
        pending: list[Tensor | None] = [*self.outputs]
        while pending:
            if (tensor := pending.pop()) and tensor.op and tensor.op not in found:
                found.add(tensor.op)
                pending += tensor.op.inputs
        return sorted(found, key=lambda op: op.serial)


def emit_many(code: str, inputs: Sequence[Tensor | None], like: Sequence[Tensor], **options: Any) -> list[Tensor]:
    """`like` has the shape and the type of each result."""
    op = Op(code, [*inputs], options)
    op.outputs = [Tensor(each.shape, each.dtype, op) for each in like]
    return op.outputs


def emit(code: str, inputs: Sequence[Tensor | None], shape: Sequence[int], dtype: Any = None, **options: Any) -> Tensor:
    """The result has the type of the first input, unless `dtype` is given."""
    present = [x for x in inputs if x]
    like = Tensor(tuple(shape), np.dtype(dtype or present[0].dtype))
    if not like.size:
        return constant(np.zeros(like.shape, like.dtype))
    # Small constants outlive a conversion, so they must not hold on to what is made from them.
    holder = next((x for x in present if not x.read), Tensor((), BOOL))
    key = code, *inputs, like.shape, like.dtype, *options.items()
    if key not in holder.derived:
        (holder.derived[key],) = emit_many(code, inputs, [like], **options)
    return holder.derived[key]


def constant(value: Any, dtype: Any = None) -> Tensor:
    array = np.asarray(value, dtype)
    if array.nbytes <= SMALL_BYTES:
        return _shared(array.tobytes(), array.dtype, array.shape)
    return Tensor(array.shape, array.dtype, read=lambda: array)


def integers(values: Any) -> Tensor:
    """Axes and sizes, as ops take them."""
    return constant(values, INT32)


def moved(x: Tensor, shape: Sequence[int], key: Hashable, move: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """A constant with its elements rearranged."""
    read = x.read
    assert read is not None
    if x.size * x.dtype.itemsize <= SMALL_BYTES:
        return constant(move(read()))
    return x.derived.setdefault(key, Tensor(tuple(shape), x.dtype, read=lambda: move(read()), stored=x.stored))


@lru_cache(maxsize=1024)
def _shared(content: bytes, dtype: np.dtype, shape: Shape) -> Tensor:
    return Tensor(shape, dtype, read=lambda: np.frombuffer(content, dtype).reshape(shape))
