"""Padding and trimming of NumPy arrays."""

import math
from collections.abc import Sequence

import numpy as np

# XLA reads memory of the host in place only if it is aligned so.
ALIGNMENT = 64


def corner(shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


def blank(bounds: Sequence[int], dtype: np.dtype) -> np.ndarray:
    size = math.prod(bounds) * dtype.itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(bounds)


def padded_copy(array: np.ndarray, bounds: Sequence[int]) -> np.ndarray:
    padded = blank(bounds, array.dtype)
    padded[corner(array.shape)] = array
    return padded
