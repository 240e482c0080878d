"""Decides which constants become arguments of `main`, and under which keys."""

import numpy as np

from converter import hlir
from converter.graph.data import Data, FileData
from converter.hlir import Op, Type

_MOST_INLINE_ELEMENTS = 16


def is_weight(data: Data) -> bool:
    # safetensors has no type for the widest complex numbers.
    return data.size > _MOST_INLINE_ELEMENTS and data.dtype != np.complex128


class Weights:
    def __init__(self) -> None:
        self.data: dict[str, Data] = {}
        self._arguments: dict[object, Op] = {}

    def argument(self, name: str, data: Data) -> Op:
        """One argument serves all constants that have the same elements in memory or in a file."""
        identity = (data.path, data.offset, data.dtype, data.size) if isinstance(data, FileData) else data
        if identity not in self._arguments:
            key = name.encode(errors="replace").decode()
            while key in self.data or key in ("", "__metadata__"):
                key = f"{key or 'constant'}#{len(self.data)}"
            self.data[key] = data
            self._arguments[identity] = hlir.active_builder().weight(
                key, Type.tensor(data.shape, data.dtype), data.array
            )
        return hlir.reshape(self._arguments[identity], data.shape)
