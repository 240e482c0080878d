"""Tensors on the host or on a device."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.dlpack
import numpy as np
from numpy.typing import DTypeLike

from converter.errors import InvalidParameterError, OutOfMemoryError
from converter.runtime import foreign
from converter.runtime.targets import xla

_HOST = "host"
_DLPACK_CPU = 1


class Tensor:
    """Shares the memory of a NumPy array or of anything with `__dlpack__`, such as a PyTorch tensor.

    On the host a tensor may be strided. On a device (`cpu:0`, `cuda:0`) it is dense, and `copy_from` gives it new
    memory, which views exported earlier do not follow. One of PyTorch or CuPy is written in place.
    """

    def __init__(self, data: Any) -> None:
        self._memory: Any = _share(data)
        self._borrowed = not isinstance(self._memory, np.ndarray)
        self._is_shared = self._borrowed
        """Whether another tensor or library may hold the same array on a device."""
        self._owner = data if self._borrowed and foreign.is_writable(data) else None
        """The other library's tensor, through which borrowed memory is written."""

    @classmethod
    def allocate(cls, shape: Sequence[int], dtype: DTypeLike, device: str = _HOST) -> Tensor:
        """A tensor of zeros."""
        try:
            zeros = cls(np.zeros(shape, dtype))
        except MemoryError as error:
            raise OutOfMemoryError(str(error)) from None
        except (TypeError, ValueError) as error:
            raise InvalidParameterError(
                f"Cannot allocate a tensor of shape {shape!r} and {dtype!r}: {error}."
            ) from None
        return zeros if device == _HOST else zeros.to(device)

    @classmethod
    def _holding(cls, array: Any) -> Tensor:
        tensor = cls(array)
        tensor._borrowed = tensor._is_shared = False
        return tensor

    @property
    def _array(self) -> Any:
        if not isinstance(self._memory, np.ndarray) and self._memory.is_deleted():
            raise InvalidParameterError("This tensor was donated to a run. Use the output that took its place.")
        return self._memory

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._array.dtype

    @property
    def device(self) -> str:
        """`host`, or the name of a device."""
        return _HOST if isinstance(self._array, np.ndarray) else xla.device_name(self._array.device)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        if isinstance(self._array, np.ndarray):
            return tuple(stride // self.dtype.itemsize for stride in self._array.strides)
        return tuple(int(np.prod(self.shape[axis + 1 :])) for axis in range(len(self.shape)))

    def to(self, device: str) -> Tensor:
        """A dense copy on the host or on a device."""
        copy = np.array(self.numpy(), order="C")
        return Tensor._holding(copy if device == _HOST else xla.upload(copy, xla.find_device(device)))

    def copy_from(self, source: Any) -> None:
        """Overwrites the elements with those of a tensor of the same shape and type, wherever it lives."""
        source = as_tensor(source)
        self._require_writable_like(source)
        if isinstance(self._array, np.ndarray):
            np.copyto(self._array, source.numpy())
        elif self._owner is not None:
            foreign.overwrite(self._owner, source if source.device == self.device else source.to(self.device))
        elif source.device == self.device and not source._borrowed:
            # Nothing writes to memory that XLA owns, unless it is donated.
            self._memory, self._is_shared, source._is_shared = source._array, True, True
        else:
            self._memory = source.to(self.device)._array

    def numpy(self) -> np.ndarray:
        """The array itself on the host; read-only if it comes from a device."""
        return self._array if isinstance(self._array, np.ndarray) else xla.download(self._array)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **how: Any) -> Any:
        # NumPy does not export bfloat16 and the other small types.
        exporter = self if self.dtype.isbuiltin == 1 or self.device != _HOST else self.to("cpu")
        return exporter._array.__dlpack__(**how)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)} on {self.device})"

    def _overwritable(self, *, given_up: bool) -> Tensor:
        """One whose memory XLA may take. XLA itself spares what is on the host, or seen by NumPy or through DLPack."""
        if given_up and not self._is_shared:
            return self
        with jax.enable_x64(True):
            return Tensor._holding(jax.device_put(self._array, self._array.device, may_alias=False))

    def _require_writable_like(self, source: Tensor) -> None:
        if (self.shape, self.dtype) != (source.shape, source.dtype):
            raise InvalidParameterError(f"Cannot copy {source} into {self}: shape and type must be the same.")
        if self._borrowed and self._owner is None:
            raise InvalidParameterError(
                f"{self} belongs to another library and cannot be written. Use Tensor.allocate, and export that."
            )
        if isinstance(self._array, np.ndarray) and not self._array.flags.writeable:
            raise InvalidParameterError(f"{self} is read-only.")


def as_tensor(data: Any) -> Tensor:
    return data if isinstance(data, Tensor) else Tensor(data)


def _share(data: Any) -> Any:
    if isinstance(data, Tensor):
        data._is_shared = True
        return data._array
    if isinstance(data, np.ndarray | np.generic):
        return np.asarray(data)
    if isinstance(data, jax.Array):
        return data
    if not hasattr(data, "__dlpack__"):
        raise InvalidParameterError(f"Expected a NumPy array or an object with __dlpack__, not {type(data).__name__}.")
    try:
        # NumPy takes strided memory, and writes to it; JAX takes devices and the small types.
        if data.__dlpack_device__()[0] == _DLPACK_CPU:
            with suppress(BufferError, RuntimeError):
                return np.from_dlpack(data)
        with jax.enable_x64(True):
            return jax.dlpack.from_dlpack(data)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidParameterError(f"Cannot share this {type(data).__name__} by DLPack: {error}") from None
