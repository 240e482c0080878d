"""Checks the arguments of a call, and lays them out as the generated code reads them.

They are a row of 64-bit words. A scalar is one word. A memref is its address, then its dynamic sizes, then its dynamic
strides. A group is the address of such words for each member in turn, then the number of members.
"""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.errors import InvalidParameterError, context
from converter.kernel.arithmetic import holds
from converter.kernel.types import GroupType, MemrefType, ScalarType, Type

_MOST_THREADS = 1024


class Arguments:
    """It keeps alive all that `words` points to."""

    def __init__(self) -> None:
        self.words: list[int] = []
        self._kept: list[np.ndarray] = []

    def add(self, value: Any, type_: Type, written: bool) -> None:
        if isinstance(type_, MemrefType):
            self.words += self._memref(value, type_, written)
        elif isinstance(type_, GroupType):
            self.words += self._group(value, type_, written)
        elif isinstance(type_, ScalarType) and holds(type_, value):
            word = np.zeros(1, np.int64)
            word.view(type_.dtype)[0] = value
            self.words.append(int(word[0]))
        else:
            raise InvalidParameterError(f"expected a number of the type {type_}, found {_described(value)}")

    def _memref(self, array: Any, type_: MemrefType, written: bool) -> list[int]:
        if not (
            isinstance(array, np.ndarray)
            and (array.dtype, array.ndim) == (type_.element.dtype, len(type_.shape))
            and all(wanted in (None, found) for wanted, found in zip(type_.shape, array.shape, strict=True))
        ):
            raise InvalidParameterError(f"expected a NumPy array that fits {type_}, found {_described(array)}")
        if not array.flags.aligned:
            raise InvalidParameterError("the array's elements are not aligned: pass a copy")
        if written and not array.flags.writeable:
            raise InvalidParameterError("the kernel writes to this array, but it is read-only")
        strides = [stride // array.itemsize for stride in array.strides]
        # NumPy's strides are arbitrary where they are never used.
        for wanted, found, extent in zip(type_.strides, strides, array.shape, strict=True):
            if wanted not in (None, found) and extent > 1 and array.size:
                raise InvalidParameterError(
                    f"{type_} does not have the array's strides, {strides}: pass a contiguous array, "
                    "or declare the strides as None"
                )
        self._kept.append(array)
        extents = zip((*type_.shape, *type_.strides), (*array.shape, *strides), strict=True)
        return [array.ctypes.data, *(found for static, found in extents if static is None)]

    def _group(self, arrays: Any, type_: GroupType, written: bool) -> list[int]:
        if not isinstance(arrays, Sequence) or type_.size not in (None, len(arrays)):
            raise InvalidParameterError(f"expected a list of arrays that fits {type_}, found {_described(arrays)}")
        rows = []
        for position, array in enumerate(arrays):
            with context(f"member {position}"):
                rows.append(self._memref(array, type_.member, written))
        self._kept.append(table := np.array(rows, np.int64))
        return [table.ctypes.data, len(rows)]


def thread_count(threads: int | None) -> int:
    if threads is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not isinstance(threads, int) or not 1 <= threads <= _MOST_THREADS:
        raise InvalidParameterError(f"threads is a number from 1 to {_MOST_THREADS}, not {threads!r}")
    return threads


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return f"a {type(value).__name__} of {len(value)}" if isinstance(value, Sequence) else repr(value)[:80]
