"""The types of HLIR values. Element types are NumPy dtypes, those of ml-dtypes included."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from converter import dims
from converter.dims import Dim, Shape, Size
from converter.errors import InvalidParameterError, UnsupportedDataTypeError

STRING = np.dtype(object)

SPELLINGS: dict[np.dtype, str] = {
    np.dtype(bool): "i1",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"ui{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{np.dtype(f"float{bits}"): f"f{bits}" for bits in (16, 32, 64)},
    **{np.dtype(f"float8_{f}"): f"f8{f.upper()}" for f in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
    np.dtype(ml_dtypes.bfloat16): "bf16",
    np.dtype(ml_dtypes.float4_e2m1fn): "f4E2M1FN",
    np.dtype(np.complex64): "complex<f32>",
    np.dtype(np.complex128): "complex<f64>",
    STRING: "!hlir.string",
}
_KINDS = {
    dtype: next((kind for kind in ("bool", "uint", "int", "float", "complex") if kind in dtype.name), "string")
    for dtype in SPELLINGS
}


def element_type(given: Any) -> np.dtype:
    """The dtype for a name or a type. "string" and `str` name strings."""
    try:
        dtype = STRING if isinstance(given, str) and given == "string" else np.dtype(given)
    except TypeError:
        raise InvalidParameterError(f"{given!r} is no element type; use a NumPy name such as 'float32'") from None
    if dtype.kind in "SU":
        return STRING
    if dtype not in SPELLINGS:
        raise UnsupportedDataTypeError(f"HLIR has no element type {dtype}")
    return dtype


def kind_of(dtype: Any) -> str:
    """One of "bool", "int", "uint", "float", "complex" and "string"."""
    return _KINDS.get(dtype) or _KINDS[element_type(dtype)]


def bit_width(dtype: np.dtype) -> int:
    """The bits of one element in a module, which for the narrowest types is less than NumPy stores."""
    match kind_of(dtype):
        case "bool":
            return 1
        case "int" | "uint":
            return ml_dtypes.iinfo(dtype).bits
        case "float":
            return ml_dtypes.finfo(dtype).bits
    return dtype.itemsize * 8


@dataclass(frozen=True)
class Quantization:
    """A stored integer `q` stands for `(q - zero_point) * scale`."""

    scale: float
    zero_point: int = 0


@dataclass(frozen=True)
class Type:
    """A tensor (a scalar has rank 0) or a tuple. Make one with `scalar`, `tensor`, `quantized` or `tuple_of`."""

    shape: Shape
    dtype: np.dtype
    quantization: Quantization | None = None
    members: tuple[Type, ...] | None = None

    @classmethod
    def scalar(cls, dtype: Any) -> Type:
        return cls((), element_type(dtype))

    @classmethod
    def tensor(cls, shape: Iterable[Size | str], dtype: Any) -> Type:
        """A string in the shape names a dynamic dimension."""
        return cls(as_shape(dims.symbol(s) if isinstance(s, str) else s for s in shape), element_type(dtype))

    @classmethod
    def quantized(cls, shape: Iterable[Size | str], storage: Any, scale: float, zero_point: int = 0) -> Type:
        stored = cls.tensor(shape, storage)
        if kind_of(stored.dtype) not in ("int", "uint") or not 0 < scale < math.inf:
            raise InvalidParameterError(f"a quantised type needs integers and a positive scale, not {storage}, {scale}")
        limits = ml_dtypes.iinfo(stored.dtype)
        if not limits.min <= zero_point <= limits.max:
            raise InvalidParameterError(f"the zero point {zero_point} is outside the range of {stored.dtype}")
        return cls(stored.shape, stored.dtype, Quantization(float(scale), zero_point))

    @classmethod
    def tuple_of(cls, *members: Type) -> Type:
        return cls((), STRING, members=members)

    @property
    def is_tuple(self) -> bool:
        return self.members is not None

    @property
    def is_scalar(self) -> bool:
        return not self.shape and not self.is_tuple

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Size:
        """The number of elements."""
        return dims.product(self.shape)

    @property
    def dynamic_dimensions(self) -> tuple[int, ...]:
        """The axes whose size is known only at run time."""
        return tuple(axis for axis, size in enumerate(self.shape) if isinstance(size, Dim))

    @property
    def is_dynamic(self) -> bool:
        return "?" in self.text

    @cached_property
    def text(self) -> str:
        """As MLIR spells it. A quantised type is spelled as its storage."""
        if self.members is not None:
            return f"tuple<{', '.join(member.text for member in self.members)}>"
        sizes = "".join(["?x" if isinstance(size, Dim) else f"{size}x" for size in self.shape])
        return f"tensor<{sizes}{SPELLINGS[self.dtype]}>"

    def __repr__(self) -> str:
        if self.members is not None:
            return f"tuple{list(self.members)}"
        name = "string" if self.dtype == STRING else self.dtype.name
        return f"{'quantised ' if self.quantization else ''}{name}[{', '.join(map(str, self.shape))}]"


def as_shape(sizes: Iterable[Size]) -> Shape:
    try:
        shape = tuple([size if isinstance(size, Dim) else operator.index(size) for size in sizes])
    except TypeError:
        raise InvalidParameterError("a shape is a sequence of integers and dimensions, such as (1, 3)") from None
    if any(not isinstance(size, Dim) and size < 0 for size in shape):
        raise InvalidParameterError(f"the shape {list(shape)} has a negative size")
    return shape


def merge_shapes(first: Shape, second: Shape) -> Shape | None:
    """What is known of two shapes that must be equal at run time; None if they never can be."""
    if first == second:
        return first
    if len(first) != len(second):
        return None
    pairs = list(zip(first, second, strict=True))
    if any(a != b and dims.is_static((a, b)) for a, b in pairs):
        return None
    return tuple(a if isinstance(b, Dim) else b for a, b in pairs)
