"""Fills an input with seeded elements that the model can take, judged by what reads the input and by its name."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

import ml_dtypes
import numpy as np

from converter import dims
from converter.accuracy.randomness import noise_scales
from converter.accuracy.rounding import MOVING_OPS
from converter.accuracy.sizes import is_past
from converter.dims import Size
from converter.graph.ir import Graph, Node, Value
from converter.graph.schemas import is_float

_KEEPS_INDICES = MOVING_OPS | {"Cast", "CastLike", "Abs"}
_AXIS_OF_INDICES = {"Gather", "GatherElements", "ScatterElements"}
_SAMPLE_RATE = 16000
_MOST_SETTINGS = 4


class Filler:
    """For one sample: the `shapes` of all its inputs, and the `sizes` of their symbols."""

    def __init__(self, graph: Graph, shapes: Mapping[str, tuple[int, ...]], sizes: Mapping[str, int]) -> None:
        self._graph, self._shapes, self._sizes = graph, shapes, sizes

    def fill(self, value: Value, random: np.random.Generator, *, timid: bool) -> np.ndarray:
        """`timid` elements stay where nearly every op is defined: floats within (0, 1), and unexplained integers 1."""
        assert value.dtype is not None
        shape, words = self._shapes[value.name], _words(value.name)
        if value.dtype.kind in "OSU":
            return random.choice(["alpha", "beta", "gamma"], shape).astype(object)
        if "mask" in words and shape:
            elements = _padding_mask(shape, random, inverted=bool({"padding", "pad"} & words))
        elif value.dtype == bool:
            has_past = any(
                is_past(name) and 0 not in other for name, other in self._shapes.items() if name != value.name
            )
            elements = np.full(shape, has_past) if is_past(value.name) else random.random(shape) < 0.5
        elif is_float(value.dtype) or value.dtype.kind == "c":
            elements = self._floats(value, shape, random, timid)
        else:
            elements = self._integers(value, shape, random, timid)
        return np.asarray(elements).astype(value.dtype, order="C")

    def _floats(self, value: Value, shape: tuple[int, ...], random: np.random.Generator, timid: bool) -> np.ndarray:
        is_setting = len(shape) <= 1 and sum(shape) <= _MOST_SETTINGS and len(self._graph.inputs) > 1
        if timid or is_setting:
            elements = np.asarray(random.uniform(0.1 if timid else 0.6, 0.95, shape))
        else:
            elements = np.asarray(random.standard_normal(shape, np.float32))
        for positions in (positions for name, positions in noise_scales(self._graph) if name == value.name):
            elements.put(positions, 0)
        return elements

    def _integers(self, value: Value, shape: tuple[int, ...], random: np.random.Generator, timid: bool) -> np.ndarray:
        words, table = _words(value.name), self._table_size(value)
        if {"position", "positions", "pos"} & words and shape:
            pasts = [other[-2] for name, other in self._shapes.items() if is_past(name) and len(other) >= 3]
            positions = np.arange(shape[-1]) + (pasts[0] if pasts else 0)
            return np.broadcast_to(positions % (table or positions.max(initial=0) + 1), shape)
        if table is not None:
            return random.integers(0, min(table, ml_dtypes.iinfo(value.dtype).max + 1), shape)
        if {"length", "lengths", "len", "lens", "seqlens"} & words and len(shape) <= 2 and not timid:
            lengths = np.full(shape, self._sequence_length(value))
            lengths.flat[1:] -= random.integers(0, lengths.max(initial=0) // 2 + 1, max(lengths.size - 1, 0))
            return lengths
        if {"sr", "rate"} & words:
            return np.full(shape, _SAMPLE_RATE)
        if timid:
            return np.ones(shape)
        limits = ml_dtypes.iinfo(value.dtype)
        if limits.bits <= 8:
            return random.integers(limits.min, limits.max + 1, shape)
        return random.integers(0, 2, shape) if {"ids", "id"} & words else random.integers(1, 5, shape)

    def _sequence_length(self, value: Value) -> int:
        """The length of the input that `value` most likely gives the lengths of."""
        for node in self._readers[value]:
            if node.op_type in ("LSTM", "GRU", "RNN") and (shape := node.operands[0].shape):
                return self._concrete(shape[node.attrs.get("layout", 0)]) or 1
        others = [other for other in self._graph.inputs if other is not value and (other.rank or 0) > 1]
        others.sort(key=lambda other: not _words(other.name) & _words(value.name))
        for other in others:
            open_axes = [axis for axis, size in enumerate(other.shape or ()) if axis and not isinstance(size, int)]
            return self._shapes[other.name][open_axes[0] if open_axes else 1]
        return 1

    def _table_size(self, start: Value) -> int | None:
        """The number of rows of the smallest table that these integers pick from, if they pick from any."""
        limits, pending, seen = [], [(start, 0)], {start}
        while pending:
            value, offset = pending.pop()
            for node in self._readers[value]:
                if (rows := self._rows(node, value)) is not None:
                    limits.append(rows - offset)
                    continue
                addends = [other.constant for other in node.operands if other.is_constant and node.op_type == "Add"]
                shift = max((int(addend.max(initial=0)) for addend in addends if addend is not None), default=0)
                if node.op_type in _KEEPS_INDICES or addends:
                    pending.extend((output, offset + shift) for output in node.outputs if output not in seen)
                    seen.update(node.outputs)
        return max(1, min(limits)) if limits else None

    def _rows(self, node: Node, indices: Value) -> int | None:
        if node.op_type == "OneHot" and node.inputs[0] is indices:
            return int(node.operands[1].scalar or 1)
        if node.input(1) is not indices or not (table := node.operands[0].shape):
            return None
        if node.op_type in _AXIS_OF_INDICES:
            axes = [table[node.attrs["axis"]]]
        elif node.op_type in ("GatherND", "ScatterND"):
            depth = self._concrete((indices.shape or (1,))[-1])
            axes = list(table[node.attrs.get("batch_dims", 0) :][:depth])
        elif node.op_type in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
            axes = [table[1]]
        else:
            return None
        return min((self._concrete(size) or 1 for size in axes), default=1)

    def _concrete(self, size: Size) -> int | None:
        known = dims.substitute(size, self._sizes)
        return known if isinstance(known, int) else None

    @cached_property
    def _readers(self) -> defaultdict[Value, list[Node]]:
        readers = defaultdict(list)
        for node in self._graph.walk():
            for value in () if node.is_sizes else filter(None, node.inputs):
                readers[value].append(node)
        return readers


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}


def _padding_mask(shape: tuple[int, ...], random: np.random.Generator, *, inverted: bool) -> np.ndarray:
    """The first row is full. The others end in padding, which never takes more than half of them."""
    kept = random.integers((shape[-1] + 1) // 2, max(shape[-1], (shape[-1] + 1) // 2 + 1), (*shape[:-1], 1))
    kept.flat[:1] = shape[-1]
    return (np.arange(shape[-1]) < kept) != inverted
