"""Removes the transposes between the layers of a channels-last network.

Each convolution and pool is imported between two transposes. This pass moves the second one down through the ops that
do not care for the order of axes, until it meets the first of the next layer and the two cancel.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from converter import dims
from converter.dims import Shape
from converter.frontend.tensorflow.moves import reshape, unsqueeze
from converter.frontend.tensorflow.operands import entries, vector
from converter.graph import Node, Value, op
from converter.graph.builder import GraphBuilder, active_builder
from converter.graph.ir import Graph, Model
from converter.graph.replay import Replay

Order: TypeAlias = Sequence[int]
"""A permutation: the tensor that the source has is `Transpose(stored, order)`."""


_LAYERS = set("Conv ConvTranspose MaxPool AveragePool BatchNormalization LRN Resize DepthToSpace SpaceToDepth".split())
_ELEMENTWISE = set(
    """Abs Add And Cast Ceil Clip Cos Div Elu Equal Erf Exp Floor Greater GreaterOrEqual IsInf IsNaN LeakyRelu Less
    LessOrEqual Log Max Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt
    Sub Tanh Where Xor""".split()
)
_REDUCTIONS = set("ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd".split())
_ALONG_AN_AXIS = set("Concat Split Softmax LogSoftmax Gather".split())
_MOVABLE = _ELEMENTWISE | _REDUCTIONS | _ALONG_AN_AXIS | {"Pad", "Slice", "Tile", "Squeeze", "Unsqueeze", "Reshape"}


def keep_channels_first(model: Model) -> None:
    old = model.graph
    if not any(node.op_type in _LAYERS for node in old.walk()):
        return
    sinker = _Sinker(old)
    with GraphBuilder() as builder:
        inputs = [builder.input(value.name, value.dtype, value.shape) for value in old.inputs]
        model.graph = builder.finish(sinker.call(old, inputs))
    kept = ((name, value) for name, value in model.source_names.items() if value.is_constant or value in sinker.values)
    model.source_names = {name: sinker.values.get(value, value) for name, value in kept}


class _Sinker(Replay):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        layers = (node for node in graph.walk() if node.op_type in _LAYERS)
        self._entrances = {n for layer in layers if (n := layer.operands[0].producer) and n.op_type == "Transpose"}
        self._worth_moving = _worth_moving(graph, self._entrances)
        self._from_layers: set[Value] = set()

    def copy(self, node: Node, inputs: list[Value | None]) -> Sequence[Value]:
        if node.op_type == "MatMul" and (product := self._dense_after_flatten(*filter(None, inputs))):
            return [product]
        if (
            node in self._entrances
            and (x := inputs[0])
            and _stored(x) is x
            and _only_moves_units(x, node.attrs["perm"])
        ):
            return [reshape(x, [x.known_shape[axis] for axis in node.attrs["perm"]])]
        held = next((found for x in _data_inputs(node, inputs) if (found := self._held(x))), None)
        if held and node in self._worth_moving and (moved := _moved(node, inputs, held)):
            self._from_layers.update(map(_stored, moved))
            return moved
        results = super().copy(node, inputs)
        self._from_layers.update(results if node.op_type in _LAYERS else ())
        return results

    def _dense_after_flatten(self, x: Value, weights: Value) -> Value | None:
        """Reorders the rows of the weights in place of the image, where that can be done as they are written."""
        if x.rank != 2 or weights.rank != 2 or not x.producer or x.producer.op_type != "Reshape":
            return None
        image = x.producer.operands[0]
        order = self._held(image)
        if not order or order[0] != 0 or not weights.is_constant:
            return None
        sizes, (rows, columns) = image.known_shape[1:], weights.known_shape
        if dims.product(sizes) != rows:
            return None
        inverse = [*np.argsort(order[1:]).tolist(), len(sizes)]
        reordered = reshape(op.Transpose(reshape(weights, [*sizes, columns]), perm=inverse), [rows, columns])
        return reshape(_stored(image), [image.known_shape[0], rows]) @ reordered if reordered.is_constant else None

    def _held(self, x: Value) -> Order | None:
        """The pending transpose of a layer's result. The transposes of attention are none of this pass's business."""
        return (
            x.producer.attrs["perm"] if x.producer and _stored(x) is not x and _stored(x) in self._from_layers else None
        )


def _stored(x: Value) -> Value:
    return x.producer.operands[0] if x.producer and x.producer.op_type == "Transpose" else x


def _only_moves_units(x: Value, order: Order) -> bool:
    others = [axis for axis in order if x.shape is None or x.shape[axis] != 1]
    return others == sorted(others)


def _data_inputs(node: Node, inputs: Sequence[Value | None]) -> list[Value]:
    is_variadic = node.op_type in _ELEMENTWISE or node.op_type == "Concat"
    return [x for x in (inputs if is_variadic else inputs[:1]) if x is not None]


def _worth_moving(graph: Graph, entrances: set[Node]) -> set[Node]:
    """The nodes on a way to the next layer or to a global pool, and a bias or activation that is a layer's only reader.

    Moving a transpose through anything else would gain nothing, and would put a layer norm on the wrong axis.
    """
    nodes = [node for node in graph.walk() if not node.is_sizes]
    readers = Counter(value for node in nodes for value in set(node.operands))
    wanted: set[Value] = set()
    worth = set()
    for node in reversed(nodes):
        data = _data_inputs(node, node.inputs)
        if node in entrances:
            wanted.update(data)
        elif node.op_type in _MOVABLE and (_is_global_pool(node) or not wanted.isdisjoint(node.outputs)):
            wanted.update(data)
            worth.add(node)
        elif node.op_type in _ELEMENTWISE:
            computed = [x for x in data if not x.is_constant]
            worth.update([node] if len(computed) == 1 and readers[computed[0]] == 1 else ())
    return worth


def _is_global_pool(node: Node) -> bool:
    axes = node.input(1) if node.op_type in _REDUCTIONS else None
    return axes is not None and axes.elements == list(range(1, (node.operands[0].rank or 0) - 1))


def _moved(node: Node, inputs: list[Value | None], order: Order) -> list[Value] | None:
    """The node's results, computed in the stored order and transposed back. None where that cannot be done."""
    rank, attrs, op_type = len(order), dict(node.attrs), node.op_type
    data = _data_inputs(node, inputs)
    if any(x.rank is None or x.rank > rank for x in data) or any(x.rank is None for x in node.outputs):
        return None
    first, rest = _restored(data[0], order), inputs[1:]
    operands: list[Any] = [first, *rest]
    if op_type in _ELEMENTWISE or op_type == "Concat":
        operands = [x and _restored(x, order) for x in inputs]
    if op_type in _ALONG_AN_AXIS:
        attrs["axis"] = order[attrs["axis"]]
    if op_type in ("Squeeze", "Unsqueeze", "Reshape"):
        return _regrouped(first, order, active_builder.get().emit(op_type, inputs, attrs)[0].known_shape)
    if op_type in _REDUCTIONS or op_type == "Slice":
        port = 3 if op_type == "Slice" else 1
        if len(inputs) <= port or (axes := operands[port].elements) is None:
            return None
        operands[port] = [order[axis] for axis in axes]
        if not attrs.get("keepdims", 1):
            order = _without(order, axes)
    elif op_type in ("Pad", "Tile"):
        if len(inputs) > 3:
            return None
        amounts = entries(operands[1])
        operands[1] = vector(
            [amounts[start + axis] for start in range(0, len(amounts), rank) for axis in np.argsort(order)]
        )
    elif op_type == "Gather" and operands[1].rank != 1:
        return None
    results = active_builder.get().emit(op_type, operands, attrs, outputs=len(node.outputs))
    return [_transposed(result, order) for result in results]


def _transposed(x: Value, order: Order) -> Value:
    return op.Transpose(x, perm=list(order)) if len(order) > 1 else x


def _restored(x: Value, order: Order) -> Value:
    """An operand in the stored order. One that broadcasts first gets the full rank."""
    shape = x.known_shape
    if not shape:
        return x
    inverse = np.argsort(order).tolist()
    shape = (1,) * (len(order) - len(shape)) + shape
    is_held = x.producer is not None and x.producer.op_type == "Transpose" and x.producer.attrs["perm"] == tuple(order)
    if not is_held and sum(size != 1 for size in shape) <= 1:
        return reshape(x, [shape[axis] for axis in inverse])
    return op.Transpose(unsqueeze(x, *range(len(order) - len(x.known_shape))), perm=inverse)


def _without(order: Order, axes: Sequence[int]) -> Order:
    gone = {order[axis] for axis in axes}
    return np.argsort(np.argsort([axis for axis in order if axis not in gone])).tolist()


def _regrouped(stored: Value, order: Order, new: Shape) -> list[Value] | None:
    """A reshape that regroups the pixels among themselves and the channels among themselves.

    Such are the ones around a 1-D convolution, in a group norm, and in upsampling by repetition.
    """
    batch, *rest = stored.known_shape
    channel_axes = len(order) - list(order).index(1) if len(order) > 1 else 0
    if not new or new[0] != batch or list(order) != _channels_last(len(order), channel_axes):
        return None
    channels = dims.product(rest[:channel_axes])
    count = next((count for count in range(1, len(new)) if dims.product(new[-count:]) == channels), None)
    if count is None:
        return None
    return [_transposed(reshape(stored, [batch, *new[-count:], *new[1:-count]]), _channels_last(len(new), count))]


def _channels_last(rank: int, channel_axes: int) -> list[int]:
    return [0, *range(1 + channel_axes, rank), *range(1, 1 + channel_axes)]
