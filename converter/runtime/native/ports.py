"""How XLA's buffers look to a kernel, and the transposes that a kernel's strides make needless."""

from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir

from converter.errors import UnsupportedDataTypeError
from converter.kernel.types import BY_DTYPE, MemrefType, memref, packed_strides
from converter.runtime import mlir
from converter.runtime.rewrites.transposes import inverse, transposition


class Port(NamedTuple):
    """An operand or a result: a row-major buffer, transposed by `order`."""

    dtype: np.dtype
    shape: tuple[int, ...]
    order: tuple[int, ...]

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in inverse(self.order))

    @property
    def memref(self) -> MemrefType:
        strides = packed_strides(self.stored_shape)
        return memref(BY_DTYPE[self.dtype], self.shape, [strides[axis] for axis in self.order])

    def array(self, fill: np.ndarray | float) -> np.ndarray:
        view = np.empty(self.stored_shape, self.dtype).transpose(self.order)
        view[...] = fill
        return view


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
