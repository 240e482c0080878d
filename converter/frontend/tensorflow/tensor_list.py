"""TensorArray and TensorList, as they are known while a graph is traced."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from converter import dims
from converter.dims import Shape
from converter.errors import UnsupportedOpError
from converter.frontend.tensorflow.moves import full, pad, unsqueeze
from converter.frontend.tensorflow.operands import Entry, entries, scalar
from converter.graph import Value, constant, op

_MOST_GAPS = 64


@dataclass(frozen=True, eq=False)
class TensorList:
    """A list of tensors, of which those never written are zeros.

    While every index is a constant it only remembers its `items`, which may differ in shape. From the first computed
    index, or on entering a loop or branch, it is one `stacked` tensor.
    """

    dtype: np.dtype
    length: Entry
    item_shape: Shape | None = None
    items: Mapping[int, Value] = field(default_factory=dict)
    stacked: Value | None = None
    grows: bool = False

    @property
    def is_shapeless(self) -> bool:
        """Whether nothing has shown yet what shape its items have."""
        return self.item_shape is None and self.stacked is None and not self.items

    def holding(self, stacked: Value) -> "TensorList":
        shape = stacked.known_shape
        return replace(self, length=shape[0], item_shape=shape[1:], items={}, stacked=stacked)

    def stack(self) -> Value:
        if self.stacked is not None:
            return self.stacked
        if len({item.shape for item in self.items.values() if dims.is_static(item.shape)}) > 1:
            raise UnsupportedOpError("a list whose items differ in shape needs constant indices, outside any loop")
        # A long list with few items is written into zeros, or each gap would cost a node.
        if self.items and isinstance(self.length, int) and self.length <= 2 * len(self.items) + _MOST_GAPS:
            return op.Concat(*(unsqueeze(self.read(index), 0) for index in range(self.length)), axis=0)
        result = self.holding(self._zeros(self.length))
        for index, item in self.items.items():
            result = result.write(index, item)
        return result.stack()

    def read(self, index: Entry) -> Value:
        if self.stacked is None and isinstance(index, int):
            return self.items[index] if index in self.items else self._zeros()
        return op.Gather(self.stack(), scalar(index))

    def write(self, index: Entry, item: Value) -> "TensorList":
        length = self.length
        if self.grows:
            length = entries(op.Max(scalar(length), scalar(index + 1)))[0]
        if self.stacked is None and isinstance(index, int):
            return replace(self, length=length, items={**self.items, index: item})
        stacked = self.informed(item.known_shape).resized(length).stack()
        return self.holding(op.ScatterND(stacked, unsqueeze(scalar(index), 0, 1), unsqueeze(item, 0)))

    def informed(self, item_shape: Shape | None) -> "TensorList":
        """With this shape for its items, if nothing has shown theirs yet."""
        return replace(self, item_shape=item_shape) if self.is_shapeless else self

    def resized(self, length: Entry) -> "TensorList":
        if self.stacked is None and isinstance(length, int):
            return replace(self, length=length, items={i: item for i, item in self.items.items() if i < length})
        if length == self.length:
            return self
        stacked = self.stack()
        others = [0] * (len(stacked.known_shape) - 1)
        return self.holding(pad(stacked, [0, *others], [length - self.length, *others]))

    def _zeros(self, *leading: Entry) -> Value:
        shape = next((item.shape for item in self.items.values()), self.item_shape)
        if shape is None:
            raise UnsupportedOpError("it reads a list that was never written, and whose items have no known shape")
        return full([*leading, *shape], constant(0, self.dtype))
