"""Tensors that hold one number throughout."""

from typing import Any

import numpy as np

from converter.graph.data import ArrayData
from converter.graph.ir import Value


def fill_of(value: Value) -> Any:
    """That number, or None if the tensor is not known to be such. No weight is read from its file."""
    if value.scalar is not None:
        return value.scalar
    if isinstance(value.data, ArrayData):
        array = value.data.array()
        is_even = array.size and array.item(0) == array.item(-1) and np.all(array == array.item(0))
        return array.item(0) if is_even else None
    node = value.producer
    if node is None or node.domain:
        return None
    if node.op_type == "ConstantOfShape":
        return np.ravel(node.attrs.get("value", 0)).item(0)
    if node.op_type == "Expand":
        return node.operands[0].scalar
    # These two are the same in every type.
    is_cast = node.op_type == "Cast" and (maker := node.operands[0].producer) and maker.op_type != "Cast"
    return number if is_cast and (number := fill_of(node.operands[0])) in (0, 1) else None
