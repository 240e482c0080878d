"""How XLA's buffers look to a kernel: without their padding, and without the transposes that strides make needless."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir

from converter import kernel as k
from converter.errors import UnsupportedDataTypeError
from converter.kernel.types import BY_DTYPE, MemrefType, memref, packed_strides
from converter.runtime import mlir
from converter.runtime.rewrites.transposes import inverse, transposition


class Port(NamedTuple):
    """An operand or a result: a row-major buffer, transposed by `order`."""

    dtype: np.dtype
    shape: tuple[int, ...]
    """On an axis with padding, the true size of a probe."""
    order: tuple[int, ...]
    padded: tuple[int | None, ...] = ()
    """If it has padding: for each axis, which of the kernel's true sizes it has, or None."""

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self._as_stored(self.shape)

    @property
    def memref(self) -> MemrefType:
        """With padding, it is the buffer as it lies, of which the kernel gets a `view`."""
        if self.padded:
            sizes = [size if which is None else None for size, which in zip(self.shape, self.padded, strict=True)]
            return memref(BY_DTYPE[self.dtype], self._as_stored(sizes))
        strides = packed_strides(self.stored_shape)
        return memref(BY_DTYPE[self.dtype], self.shape, [strides[axis] for axis in self.order])

    def view(self, buffer: k.Memref, true_sizes: Sequence[k.Number]) -> k.Memref:
        if not self.padded:
            return buffer
        sizes = (
            size if which is None else true_sizes[which] for size, which in zip(self.shape, self.padded, strict=True)
        )
        return k.subview(k.permute(buffer, self.order), [0] * len(self.shape), list(sizes))

    def array(self, fill: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """What a kernel is called with, and the true elements in that. Padding is NaN, or else 1."""
        bounds = np.add(self.shape, [3 * (which is not None) for which in self.padded] or 0).astype(int)
        buffer = np.full(self._as_stored(bounds), np.nan if "float" in self.dtype.name else 1, self.dtype)
        corner: Any = *map(slice, self.shape), ...
        elements = buffer.transpose(self.order)[corner]
        elements[...] = fill
        return buffer if self.padded else elements, elements

    def _as_stored(self, sizes: Any) -> tuple[Any, ...]:
        return tuple(sizes[axis] for axis in inverse(self.order))


def is_supported(value: ir.Value) -> bool:
    try:
        return mlir.dtype_of(value.type) in BY_DTYPE
    except UnsupportedDataTypeError:
        return False


def operand_port(value: Any, strided: bool) -> tuple[Port, ir.Value]:
    """The port, and the value to pass for it."""
    port = _plain(value)
    while strided and (order := transposition(value)) is not None:
        port, value = port._replace(order=tuple(order[axis] for axis in port.order)), value.owner.operands[0]
    return port, value


def result_port(value: ir.Value, strided: bool) -> Port:
    """If a transpose is the only reader, the kernel writes what that would."""
    readers = [use.owner.operation for use in value.uses]
    is_transposed = [reader.name for reader in readers] == ["stablehlo.transpose"]
    order = transposition(readers[0].result) if strided and is_transposed else None
    return _plain(value) if order is None else _plain(value)._replace(order=inverse(order))


def _plain(value: ir.Value) -> Port:
    shape = tuple(value.type.shape)
    return Port(mlir.dtype_of(value.type), shape, tuple(range(len(shape))))
