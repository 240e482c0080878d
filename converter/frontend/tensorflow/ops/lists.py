"""TensorList ops, and the older TensorArray ops. An array's contents travel with its flow, not with its handle."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from converter.dims import Shape, bounds
from converter.errors import UnsupportedOpError
from converter.frontend.tensorflow.moves import full, reshape, unsqueeze
from converter.frontend.tensorflow.operands import cast, entries, scalar, static, vector
from converter.frontend.tensorflow.ops.shapes import split_into
from converter.frontend.tensorflow.registry import imports
from converter.frontend.tensorflow.tensor_list import TensorList
from converter.graph import Value, constant, op

Declared = Sequence[int | None] | None


def _known(shape: Sequence[Any] | None) -> Shape | None:
    """A declared shape, unless it has a gap."""
    if shape is None or any(size is None or isinstance(size, Value) or bounds(size)[0] < 0 for size in shape):
        return None
    return tuple(shape)


def _given(shape: Value) -> Shape | None:
    return _known(entries(shape)) if shape.rank == 1 else None


def _counts_up(indices: Value) -> bool:
    if indices.is_constant:
        return indices.elements == list(range(len(indices.elements or ())))
    node = indices.producer
    return node is not None and node.op_type == "Range" and [node.operands[i].scalar for i in (0, 2)] == [0, 1]


@imports("TensorListReserve")
def reserve(item_shape: Value, length: Value, *, element_dtype: np.dtype) -> TensorList:
    return TensorList(element_dtype, entries(length)[0], _given(item_shape))


@imports("EmptyTensorList")
def empty_list(item_shape: Value, most: Value, *, element_dtype: np.dtype) -> TensorList:
    return TensorList(element_dtype, 0, _given(item_shape))


@imports("TensorListFromTensor")
def from_tensor(x: Value, item_shape: Value, *, element_dtype: np.dtype) -> TensorList:
    return TensorList(element_dtype, 0).holding(x)


@imports("TensorListStack")
def stack(items: TensorList, item_shape: Value, *, num_elements: int = -1) -> Value:
    return items.informed(_given(item_shape)).stack()


@imports("TensorListLength")
def length_of(items: TensorList) -> Value:
    return cast(scalar(items.length), np.int32)


@imports("TensorListElementShape")
def item_shape_of(items: TensorList, *, shape_type: np.dtype) -> Value:
    return constant(-1, shape_type) if items.is_shapeless else cast(vector(items.stack().known_shape[1:]), shape_type)


@imports("TensorListGetItem")
def get_item(items: TensorList, index: Value, item_shape: Value) -> Value:
    return items.informed(_given(item_shape)).read(entries(index)[0])


@imports("TensorListSetItem")
def set_item(
    items: TensorList, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    return replace(items, grows=resize_if_index_out_of_bounds).write(entries(index)[0], item)


@imports("TensorListPushBack")
def push_back(items: TensorList, item: Value) -> TensorList:
    if items.stacked is None and isinstance(items.length, int):
        return replace(items, grows=True).write(items.length, item)
    return items.holding(op.Concat(items.informed(item.known_shape).stack(), unsqueeze(item, 0), axis=0))


@imports("TensorListPopBack", outputs="output_handle tensor")
def pop_back(items: TensorList, item_shape: Value) -> list[Any]:
    return [items.resized(items.length - 1), items.informed(_given(item_shape)).read(items.length - 1)]


@imports("TensorListResize")
def resize(items: TensorList, length: Value) -> TensorList:
    return items.resized(entries(length)[0])


@imports("TensorListGather")
def gather(items: TensorList, indices: Value, item_shape: Value | None = None) -> Value:
    items = items.informed(_given(item_shape) if item_shape else None)
    if _counts_up(indices) and indices.known_shape[0] == items.length:
        return items.stack()
    if items.stacked is None and indices.is_constant and indices.elements:
        return op.Concat(*(unsqueeze(items.read(index), 0) for index in indices.elements), axis=0)
    return op.Gather(items.stack(), indices)


@imports("TensorListScatterIntoExistingList")
def scatter_into(items: TensorList, x: Value, indices: Value) -> TensorList:
    return _scatter(replace(items, grows=True), x, indices)


def _scatter(items: TensorList, x: Value, indices: Value) -> TensorList:
    count, *item_shape = x.known_shape
    if _counts_up(indices) and (count == items.length or (items.grows and items.length == 0)):
        return items.holding(x)
    if items.stacked is None and indices.is_constant:
        for row, index in enumerate(indices.elements or ()):
            items = items.write(index, op.Gather(x, row))
        return items
    items, indices = items.informed(tuple(item_shape)), cast(indices, np.int64)
    if items.grows:
        items = items.resized(entries(op.Max(op.ReduceMax(indices, keepdims=0) + 1, scalar(items.length)))[0])
    return items.holding(op.ScatterND(items.stack(), unsqueeze(indices, 1), x))


@imports("TensorListScatter", "TensorListScatterV2")
def scatter(
    x: Value, indices: Value, item_shape: Value, length: Value | None = None, *, element_dtype: np.dtype
) -> TensorList:
    least = entries(op.Max(length, 0))[0] if length else 0
    return scatter_into(TensorList(element_dtype, least), x, indices)


@imports("TensorListConcat", "TensorListConcatV2", outputs="tensor lengths")
def concatenate(
    items: TensorList, item_shape: Value | None = None, lengths: Value | None = None, *, element_shape: Declared = None
) -> list[Value]:
    if items.items and isinstance(items.length, int) and len(items.items) == items.length:
        parts = [items.read(index) for index in range(items.length)]
        return [op.Concat(*parts, axis=0), vector([part.known_shape[0] for part in parts])]
    if items.stacked is None and lengths is not None and lengths.shape != (0,):
        raise UnsupportedOpError("leading_dims for items that were never written are not supported")
    count, rows, *rest = (stacked := items.stack()).known_shape
    return [reshape(stacked, [count * rows, *rest]), full([count], scalar(rows))]


@imports("TensorListSplit")
def split(x: Value, item_shape: Value | None, lengths: Value, *, element_dtype: np.dtype) -> TensorList:
    (count,) = static(lengths.shape, "number of parts")
    return TensorList(element_dtype, count, items=dict(enumerate(split_into(x, 0, entries(lengths)))))


@imports("TensorArrayV3", outputs="handle flow")
def array(length: Value, *, dtype: np.dtype, element_shape: Declared = None, dynamic_size: bool = False) -> list[Any]:
    return [constant(0), TensorList(dtype, entries(length)[0], _known(element_shape), grows=dynamic_size)]


@imports("TensorArrayReadV3")
def array_read(handle: Value, index: Value, flow: TensorList) -> Value:
    return flow.read(entries(index)[0])


@imports("TensorArrayWriteV3")
def array_write(handle: Value, index: Value, item: Value, flow: TensorList) -> TensorList:
    return flow.write(entries(index)[0], item)


@imports("TensorArraySizeV3")
def array_size(handle: Value, flow: TensorList) -> Value:
    return length_of(flow)


@imports("TensorArrayGatherV3")
def array_gather(handle: Value, indices: Value, flow: TensorList, *, element_shape: Declared = None) -> Value:
    return gather(flow.informed(_known(element_shape)), indices)


@imports("TensorArrayScatterV3")
def array_scatter(handle: Value, indices: Value, x: Value, flow: TensorList) -> TensorList:
    return _scatter(flow, x, indices)


@imports("TensorArrayConcatV3", outputs="value lengths")
def array_concatenate(handle: Value, flow: TensorList, *, element_shape_except0: Declared = None) -> list[Value]:
    return concatenate(flow)


@imports("TensorArraySplitV3")
def array_split(handle: Value, x: Value, lengths: Value, flow: TensorList) -> TensorList:
    return replace(split(x, None, lengths, element_dtype=flow.dtype), grows=flow.grows)
