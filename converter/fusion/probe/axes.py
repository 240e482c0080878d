"""Says which axes of two flattened graphs must keep equal sizes when a probe shrinks them.

In a small block, all of one size do. In a whole layer that would leave nothing to shrink: a rotation fixes the width of
a head, and with it any sequence or model width that happens to be the same number. There the ops tell the axes apart.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from networkx.utils import UnionFind

from converter import dims
from converter.fusion.probe.symbols import BROADCASTING
from converter.graph import Node, Value
from converter.graph.einsum import einsum_labels
from converter.graph.ir import Graph

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
IN_PLACE = ("Slice", "Split", "Concat", "Pad", "Tile", "TopK", "GatherElements", "ScatterElements")
"""Each axis of their results stands where it stood in their operands."""

_PRODUCTS = ("MatMul", "Gemm", "Einsum", "Conv")


class Axis(NamedTuple):
    size: int
    kind: int = 0
    """Tells apart axes of one size."""


class _Place(NamedTuple):
    """An axis of a value, or a part that a reshape cuts out of some."""

    size: dims.Size
    owner: Hashable
    place: int


def is_layer(graphs: Sequence[Graph]) -> bool:
    """Attention has two products, and a gated layer three."""
    return any(sum(node.op_type in _PRODUCTS for node in graph.walk()) > 2 for graph in graphs)


class Axes:
    def __init__(self, graphs: Sequence[Graph]) -> None:
        self.are_apart = is_layer(graphs)
        self._sets: UnionFind[_Place] = UnionFind()
        self._kinds: dict[_Place, int] = {}
        nodes = [node for graph in graphs for node in graph.walk()]
        cuts = [cut for node in nodes if node.op_type in RESHAPES for cut in _cuts(node)]
        if self.are_apart:
            ends = zip(*([*graph.inputs, *graph.outputs] for graph in graphs), strict=True)
            for places in (*(p for values in ends for p in _aligned(values)), *(p for n in nodes for p in _ties(n))):
                self._tie(places)
            self._tie_parts(cuts)
        self.products = {
            (self._axis(whole), tuple(sorted(map(self._axis, parts)))) for whole, parts in cuts if len(parts) > 1
        }
        """Each axis that a reshape splits or makes, with the finest parts that both of its shapes are made of."""

    def of(self, value: Value) -> tuple[Axis, ...]:
        """In a flattened graph, only an axis whose size depends on data is left out."""
        return tuple(self._axis(place) for place in _places(value) if isinstance(place.size, int))

    def at(self, value: Value, *axes: int) -> list[Axis]:
        places = _places(value)
        return [self._axis(places[axis]) for axis in axes if isinstance(places[axis].size, int)]

    def _axis(self, place: _Place) -> Axis:
        assert isinstance(place.size, int)
        return Axis(place.size, self._kinds.setdefault(self._sets[place], len(self._kinds)) if self.are_apart else 0)

    def _tie(self, places: Iterable[_Place]) -> None:
        """Only those of one size: the others broadcast, or the op changes them."""
        first: dict[dims.Size, _Place] = {}
        for place in places:
            self._sets.union(first.setdefault(place.size, place), place)

    def _tie_parts(self, cuts: list[tuple[_Place, list[_Place]]]) -> None:
        """An axis that is split twice in the same way, as into heads on both sides, has the same parts each time."""
        for whole, parts in cuts:
            self._tie([whole, *parts])
        seen: dict[Hashable, list[_Place]] = {}
        for whole, parts in cuts:
            earlier = seen.setdefault((self._sets[whole], *(part.size for part in parts)), parts)
            for pair in zip(earlier, parts, strict=True):
                self._tie(pair)


def is_tangled(node: Node) -> bool:
    """Whether a reshape cuts through its axes, as [6, 4] to [4, 6] does."""
    before, after = _ends(node)
    marks = sorted({*before, *after})
    return marks[0] == 0 or before[-1] != after[-1] or any(b % a for a, b in pairwise(marks))


def _ends(node: Node) -> list[list[int]]:
    shapes = (value.shape or () for value in (node.operands[0], node.output))
    return [[1, *accumulate((size for size in shape if isinstance(size, int)), mul)] for shape in shapes]


def _cuts(node: Node) -> Iterator[tuple[_Place, list[_Place]]]:
    if is_tangled(node):
        return
    marks = sorted({mark for ends in _ends(node) for mark in ends})
    for value, ends in zip((node.operands[0], node.output), _ends(node), strict=True):
        fixed = [place for place in _places(value) if isinstance(place.size, int)]
        for place, (start, end) in zip(fixed, pairwise(ends), strict=True):
            yield place, [_Place(b // a, node, a) for a, b in pairwise(marks) if start <= a and b <= end]


def _places(value: Value) -> list[_Place]:
    return [_Place(size, value, axis) for axis, size in enumerate(value.shape or ())]


def _aligned(values: Iterable[Value]) -> Iterator[list[_Place]]:
    """The axes that meet when these are broadcast."""
    shapes = [_places(value)[::-1] for value in values]
    for axis in range(max(map(len, shapes), default=0)):
        yield [places[axis] for places in shapes if axis < len(places)]


def _ties(node: Node) -> Iterable[Iterable[_Place]]:
    """Groups of axes that the op needs equal. Where nothing more is known of an op, that is all of one size."""
    values = [*node.operands, *node.outputs]
    first, result = _places(values[0]), _places(node.output)
    if all(value.shape is not None for value in values):
        match node.op_type:
            case op_type if op_type in RESHAPES:
                return []
            case "Transpose":
                return zip((first[axis] for axis in node.attrs["perm"]), result, strict=True)
            case "MatMul" | "Gemm" | "Einsum" if min(len(value.known_shape) for value in node.operands[:2]) > 1:
                return _product_ties(node)
            case "Gather":
                axis = node.attrs["axis"] % len(first)
                return zip([*first[:axis], *_places(values[1]), *first[axis + 1 :]], result, strict=True)
            case "GatherND" if _places(values[1])[-1].size == 1 and not node.attrs["batch_dims"]:
                return zip([*_places(values[1])[:-1], *first[1:]], result, strict=True)
            case "Loop":
                body = node.attrs["body"]
                carried = zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], node.outputs, strict=False)
                return [places for each in carried for places in _aligned(filter(None, each))]
            case op_type if op_type in (*BROADCASTING, *IN_PLACE):
                return _aligned(value for value in values if op_type in BROADCASTING or value.rank == len(result))
            case op_type if len(first) == len(result) and (len(values) == 2 or op_type.startswith(("Reduce", "Clip"))):
                return _aligned([values[0], node.output])
    return [[place for value in values for place in _places(value)]]


def _product_ties(node: Node) -> Iterable[list[_Place]]:
    left, right = "ji" if node.attrs.get("transA") else "ij", "kj" if node.attrs.get("transB") else "jk"
    operands = node.operands if node.op_type == "Einsum" else node.operands[:2]
    equation = node.attrs.get("equation", f"...{left},...{right}->...ik")
    labels, result = einsum_labels(equation, [len(value.known_shape) for value in operands])
    labelled: dict[str, list[_Place]] = {}
    for own, value in zip([*labels, result], [*operands, node.output], strict=True):
        for label, place in zip(own, _places(value), strict=True):
            labelled.setdefault(label, []).append(place)
    return [*labelled.values(), *_aligned([*node.operands[len(operands) :], node.output])]
