"""The elements of a constant, which stay in their file until something needs them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from converter.errors import InvalidProgramError

CHUNK_BYTES = 1 << 20


@dataclass(eq=False)
class Data(ABC):
    """A tensor of known type and shape. Types narrower than a byte take one byte per element, as in ml-dtypes."""

    dtype: np.dtype
    shape: tuple[int, ...]
    steps = 0
    """How many deferred operations each reading performs."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @abstractmethod
    def array(self) -> np.ndarray:
        """All elements. The caller must not write to them."""

    def chunks(self) -> Iterator[bytes | memoryview]:
        """The bytes of `array()` in row-major order, in little memory where the source allows."""
        yield np.ascontiguousarray(self.array()).reshape(-1).view(np.uint8).data

    def reshaped(self, shape: tuple[int, ...]) -> "Data":
        return LazyData(self.dtype, shape, lambda: self.array().reshape(shape), self.steps + 1)


class ArrayData(Data):
    def __init__(self, array: np.ndarray) -> None:
        super().__init__(array.dtype, array.shape)
        self._array = array

    def array(self) -> np.ndarray:
        return self._array

    def reshaped(self, shape: tuple[int, ...]) -> Data:
        return ArrayData(self._array.reshape(shape))


@dataclass(eq=False)
class LazyData(Data):
    """Computed each time it is needed, and never kept."""

    compute: Callable[[], np.ndarray]
    steps: int = 1

    def array(self) -> np.ndarray:
        return self.compute()


@dataclass(eq=False)
class FileData(Data):
    """Little-endian elements at an offset in a file."""

    path: Path
    offset: int

    def array(self) -> np.ndarray:
        return np.frombuffer(b"".join(self._read(self.nbytes)), self.dtype).reshape(self.shape)

    def chunks(self) -> Iterator[bytes | memoryview]:
        return self._read(CHUNK_BYTES)

    def reshaped(self, shape: tuple[int, ...]) -> Data:
        return FileData(self.dtype, shape, self.path, self.offset)

    def _read(self, step: int) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            left = self.nbytes
            while left:
                chunk = file.read(min(step, left))
                if not chunk:
                    raise InvalidProgramError(f"{self.path} became shorter while it was being converted")
                left -= len(chunk)
                yield chunk
