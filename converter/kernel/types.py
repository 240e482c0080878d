"""The types of the kernel language. A size or stride of None is dynamic. Strides count elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import ml_dtypes
import numpy as np

from converter.errors import InvalidParameterError

Extents: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True, repr=False)
class ScalarType:
    name: str
    dtype: np.dtype

    def __repr__(self) -> str:
        return self.name

    @property
    def kind(self) -> str:
        """`b` for booleans, `i` for integers, `f` for floats, `h` for the 16-bit floats, which are only stored."""
        return "h" if self.name in ("f16", "bf16") else self.dtype.kind.replace("u", "i")

    @property
    def signed(self) -> bool:
        return self.dtype.kind == "i"


boolean = ScalarType("bool", np.dtype(np.bool_))
u8 = ScalarType("u8", np.dtype(np.uint8))
i8, i16, i32, i64 = (ScalarType(f"i{bits}", np.dtype(f"int{bits}")) for bits in (8, 16, 32, 64))
f16, f32, f64 = (ScalarType(f"f{bits}", np.dtype(f"float{bits}")) for bits in (16, 32, 64))
bf16 = ScalarType("bf16", np.dtype(ml_dtypes.bfloat16))
index = i64

BY_DTYPE = {each.dtype: each for each in (boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64)}


@dataclass(frozen=True, repr=False)
class MemrefType:
    element: ScalarType
    shape: Extents
    strides: Extents

    def __repr__(self) -> str:
        sizes = "".join(f"{_extent(size)}x" for size in self.shape)
        layout = "" if self.strides == packed_strides(self.shape) else f", [{', '.join(map(_extent, self.strides))}]"
        return f"memref<{sizes}{self.element}{layout}>"


@dataclass(frozen=True, repr=False)
class GroupType:
    member: MemrefType
    size: int | None

    def __repr__(self) -> str:
        return f"group<{_extent(self.size)}x{self.member}>"


@dataclass(frozen=True, repr=False)
class TileType:
    element: ScalarType
    shape: tuple[int, int]

    def __repr__(self) -> str:
        return f"tile<{self.shape[0]}x{self.shape[1]}x{self.element}>"


Type: TypeAlias = ScalarType | MemrefType | GroupType | TileType


def memref(element: ScalarType, shape: Sequence[int | None], strides: Sequence[int | None] | None = None) -> MemrefType:
    """The type of a view of memory. By default it is in row-major order, as a NumPy array is."""
    if not isinstance(element, ScalarType):
        raise InvalidParameterError(f"the element of a memref is a scalar type such as f32, not {element!r}")
    if not isinstance(shape, Sequence) or not all(map(_is_size, shape)):
        raise InvalidParameterError(f"a shape is a list of sizes, each at least 0 or None, not {shape!r}")
    strides = packed_strides(shape) if strides is None else tuple(strides)
    if len(strides) != len(shape) or not all(each is None or isinstance(each, int) for each in strides):
        raise InvalidParameterError(f"the shape {list(shape)} takes {len(shape)} strides, not {list(strides)}")
    return MemrefType(element, tuple(shape), strides)


def group(member: MemrefType, size: int | None = None) -> GroupType:
    """The type of a list of memrefs that may lie anywhere in memory."""
    if not isinstance(member, MemrefType) or not _is_size(size):
        raise InvalidParameterError(f"a group takes a memref type and a size, not {member!r} and {size!r}")
    return GroupType(member, size)


def packed_strides(shape: Sequence[int | None]) -> Extents:
    strides: list[int | None] = []
    stride: int | None = 1
    for size in reversed(shape):
        strides.insert(0, stride)
        stride = None if stride is None or size is None else stride * size
    return tuple(strides)


def _is_size(size: object) -> bool:
    return size is None or (isinstance(size, int) and 0 <= size < 2**63)


def _extent(extent: int | None) -> str:
    return "?" if extent is None else str(extent)
