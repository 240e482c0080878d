"""Slices, joins, transposes and packs the weights of a layer while they are written, whatever their size.

Left as nodes, these moves would stand between a back end and the weights, and folded they would fill the memory.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from converter import fused
from converter.graph import Node, Value, is_float
from converter.graph.data import Data, LazyData
from converter.graph.ir import Graph
from converter.graph.shapes.movement import slice_range

_RESHAPES = ("Reshape", "Unsqueeze")
_MOVES = (*_RESHAPES, "Concat", "Gather", "Slice", "Transpose")
_PACKING = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Cast": None}
"""On integers, these only put levels into their bits."""


def moves_to_products(graph: Graph) -> set[Node]:
    """The nodes that only move the elements of what becomes an operand of a layer or of a MatMul."""
    wanted: set[Value] = set()
    moves = set()
    for node in reversed(graph.nodes):
        is_packing = node.op_type in _PACKING and not any(is_float(x.dtype) for x in (*node.operands, node.output))
        if (node.op_type in _MOVES or is_packing) and not node.domain and node.output in wanted:
            moves.add(node)
        if (
            node in moves
            or node.definition in (*fused.LAYERS, fused.block_quantized_matmul)
            or node.op_type == "MatMul"
        ):
            wanted.update(node.operands)
    return moves


class MovedWeights:
    """Layers that share a weight also share what is made of it."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Value] = {}

    def moved(self, node: Node, inputs: Sequence[Value | None]) -> Value | None:
        """What one of the moves gives for these inputs, if they are constants."""
        given = [value for value in inputs if value is not None]
        parts = [value.data for value in (given if node.op_type in ("Concat", *_PACKING) else given[:1]) if value.data]
        if not all(value.is_constant for value in given) or len(given) < len(inputs):
            return None
        settings = [tuple(value.elements or ()) for value in given[len(parts) :]]
        key = node.op_type, repr(node.attrs), node.output.shape, *parts, *settings
        if key not in self._made:
            self._made[key] = Value.of(_moved(node, parts, settings), given[0].name)
        return self._made[key]


@dataclass(eq=False)
class _Stack(Data):
    """Parts one after the other. All experts together may not fit in memory, so they are written one at a time."""

    parts: Sequence[Data]

    def array(self) -> np.ndarray:
        return np.concatenate([part.array() for part in self.parts])

    def chunks(self) -> Iterator[bytes | memoryview]:
        return (chunk for part in self.parts for chunk in part.chunks())


def _moved(node: Node, parts: list[Data], settings: list[tuple[int, ...]]) -> Data:
    first, shape = parts[0], tuple(size for size in node.output.known_shape if isinstance(size, int))
    if node.op_type in _RESHAPES:
        return first.reshaped(shape)
    if node.op_type == "Concat" and node.attrs["axis"] == 0:
        return _Stack(first.dtype, shape, parts)

    def compute() -> np.ndarray:
        if node.op_type == "Concat":
            return np.concatenate([part.array() for part in parts], node.attrs["axis"])
        array = first.array()
        if node.op_type in _PACKING:
            combine = _PACKING[node.op_type]
            return combine(array, parts[1].array()) if combine else array.astype(node.output.dtype)
        if node.op_type == "Transpose":
            return array.transpose(node.attrs["perm"])
        if node.op_type == "Gather":
            return array.take(np.array(settings[0], np.intp), node.attrs["axis"]).reshape(shape)
        defaults = [range(len(settings[0])), [1] * len(settings[0])]
        for start, end, axis, step in zip(*settings, *defaults[len(settings) - 2 :], strict=True):
            array = array.take(np.array(slice_range(array.shape[axis], start, end, step), np.intp), axis)
        return array

    return LazyData(np.dtype(node.output.dtype), shape, compute, 1 + max(part.steps for part in parts))
