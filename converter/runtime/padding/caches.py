"""The memory of a decoder's caches, which grows in place from token to token.

A caller gets a read-only view of the filled slots. New entries go behind them, so no view ever changes, and a view that
comes back as the next `past` is recognised by its address and needs no copy.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.runtime.padding.buckets import capacity
from converter.runtime.padding.host import corner, padded_copy
from converter.runtime.target import Target

_stores: weakref.WeakValueDictionary[int, Store] = weakref.WeakValueDictionary()
_claiming = threading.Lock()


class Store:
    """It lives as long as a view of it does."""

    def __init__(self, past: np.ndarray, bounds: Sequence[int], axis: int) -> None:
        self._array, self._axis = padded_copy(past, bounds), axis
        self._filled = past.shape[axis]
        self._shared: tuple[Target, int, Any] | None = None
        address = _address(self._array)
        self.__array_interface__ = self._array.__array_interface__ | {"data": (address, True)}
        _stores[address] = self

    @staticmethod
    def holding(past: np.ndarray, bounds: tuple[int, ...], axis: int) -> Store:
        """The store that `past` is a view of, or else a new one."""
        store = _stores.get(_address(past))
        if store is not None and (store._array.shape, store._array.dtype, store._axis) == (bounds, past.dtype, axis):
            steps = zip(past.shape, past.strides, store._array.strides, strict=True)
            # Libraries give an axis of size 1 any stride.
            if past.strides == store._array.strides or all(size < 2 or a == b for size, a, b in steps):
                return store
        return Store(past, bounds, axis)

    def buffer(self, target: Target, device: int) -> Any:
        if self._shared and self._shared[:2] == (target, device):
            return self._shared[2]
        buffer = target.upload(self._array, device)
        if target.shares_memory(buffer, self._array):
            self._shared = target, device, buffer
        return buffer

    def extended(self, past: np.ndarray, new: np.ndarray) -> np.ndarray:
        """`past`, which this holds, and then `new`."""
        axis, bounds = self._axis, self._array.shape
        start, stop = past.shape[axis], past.shape[axis] + new.shape[axis]
        with _claiming:
            # Otherwise another continuation of the same past has taken the slots.
            if is_free := self._filled == start and stop <= bounds[axis]:
                self._filled = stop
        if not is_free:
            return Store(past, (*bounds[:axis], capacity(stop), *bounds[axis + 1 :]), axis).extended(past, new)
        before, after = corner(new.shape[:axis]), corner(new.shape[axis + 1 :])
        self._array[*before, start:stop, *after] = new
        return np.asarray(self).view(new.dtype)[*before, :stop, *after]


def is_view_of_store(value: Any) -> bool:
    """NumPy makes the base of a view the first array, whose own base is the store."""
    return isinstance(value, np.ndarray) and isinstance(getattr(value.base, "base", None), Store)


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
