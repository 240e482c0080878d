"""The memory of a decoder's caches, which grows in place from token to token.

A caller gets read-only views of the filled slots. New entries go behind them, so no view ever changes, and views that
come back as the next `past` are recognised and need no copy. A decoder has dozens of equal caches, and work that is
done for each would cost as much as a small model does. So they lie in one array, and grow together.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.runtime.padding.buckets import capacity
from converter.runtime.padding.host import ALIGNMENT, blank, corner
from converter.runtime.target import Target

_stores: weakref.WeakValueDictionary[int, Store] = weakref.WeakValueDictionary()
_claiming = threading.Lock()


class Store:
    """Caches of one type and shape. It lives as long as a view of it does."""

    def __init__(self, pasts: Sequence[np.ndarray], bounds: Sequence[int], axis: int) -> None:
        size, dtype = math.prod(bounds), pasts[0].dtype
        rows = blank([len(pasts), size + -size % ALIGNMENT], dtype)
        self._array, self._axis = rows[:, :size].reshape(len(pasts), *bounds), axis
        for own, past in zip(self._array, pasts, strict=True):
            own[corner(past.shape)] = past
        self._filled = pasts[0].shape[axis]
        self._given: list[weakref.ref[np.ndarray]] = []
        self._shared: tuple[Target, int, list[Any]] | None = None
        address = _address(self._array)
        self.__array_interface__ = self._array.__array_interface__ | {"data": (address, True)}
        _stores[address] = self

    @staticmethod
    def holding(pasts: Sequence[np.ndarray], bounds: tuple[int, ...], axis: int) -> Store:
        """The store that `pasts` are the views of, or else a new one."""
        store, wanted = _stores.get(_address(pasts[0])), ((len(pasts), *bounds), pasts[0].dtype, axis)
        if store is not None and (store._array.shape, store._array.dtype, store._axis) == wanted:
            are_given = store._given and all(given() is past for given, past in zip(store._given, pasts, strict=True))
            if are_given or all(map(_is_corner, pasts, store._array)):
                return store
        return Store(pasts, bounds, axis)

    def buffers(self, target: Target, device: int) -> list[Any]:
        if self._shared and self._shared[:2] == (target, device):
            return self._shared[2]
        buffers = [target.upload(own, device) for own in self._array]
        if all(map(target.shares_memory, buffers, self._array)):
            self._shared = target, device, buffers
        return buffers

    def extended(self, pasts: Sequence[np.ndarray], new: np.ndarray) -> list[np.ndarray]:
        """Each of `pasts`, which this holds, and then its own part of `new`."""
        axis, bounds = self._axis, self._array.shape[1:]
        start, stop = pasts[0].shape[axis], pasts[0].shape[axis] + new.shape[1 + axis]
        with _claiming:
            # Otherwise another continuation of the same past has taken the slots.
            if is_free := self._filled == start and stop <= bounds[axis]:
                self._filled = stop
        if not is_free:
            return Store(pasts, (*bounds[:axis], capacity(stop), *bounds[axis + 1 :]), axis).extended(pasts, new)
        before, after = corner(new.shape[: 1 + axis]), corner(new.shape[2 + axis :])
        self._array[*before, start:stop, *after] = new
        views = list(np.asarray(self).view(new.dtype)[*before, :stop, *after])
        self._given = list(map(weakref.ref, views))
        return views


def is_view_of_store(value: Any) -> bool:
    """NumPy makes the base of a view the first array, whose own base is the store."""
    return isinstance(value, np.ndarray) and isinstance(getattr(value.base, "base", None), Store)


def _is_corner(view: np.ndarray, whole: np.ndarray) -> bool:
    # Libraries give an axis of size 1 any stride.
    steps = zip(view.shape, view.strides, whole.strides, strict=True)
    return _address(view) == _address(whole) and all(size < 2 or a == b for size, a, b in steps)


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
