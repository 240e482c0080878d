"""Builds ops on tensors whose sizes are formulas, partly in MLIR's and IREE's own dialects."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter import dims
from converter.dims import Call, Dim, Shape, Size
from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.unpadded.sizes import Sizes

_DYNAMIC = -(2**63)
_ARITHMETIC = {"floordiv": "arith.floordivsi", "min": "arith.minsi", "max": "arith.maxsi"}


class Shaped(NamedTuple):
    value: Any
    shape: Shape


class Writer:
    """New ops go to the current insertion point."""

    def __init__(self, sizes: Sizes, arguments: Sequence[Shaped]) -> None:
        self.sizes = sizes
        self._carriers = {size: (x.value, axis) for x in arguments for axis, size in enumerate(x.shape)}
        self._indices: dict[Size, ir.Value] = {}
        self._sources: dict[ir.Value, Shaped] = {}

    def index(self, size: Size) -> ir.Value:
        if size not in self._indices:
            self._indices[size] = self._computed(size)
        return self._indices[size]

    def _computed(self, size: Size) -> ir.Value:
        index = ir.IndexType.get()
        if not isinstance(size, Dim):
            return new_op("arith.constant", [], index, value=ir.IntegerAttr.get(index, size))
        if size in self._carriers:
            value, axis = self._carriers[size]
            return new_op("tensor.dim", [value, self.index(axis)], index)
        if isinstance(call := size.atom, Call):
            return new_op(_ARITHMETIC[call.function], [self.index(call.left), self.index(call.right)], index)

        def folded(name: str, values: Iterable[ir.Value]) -> ir.Value:
            return reduce(lambda a, b: new_op(name, [a, b], index), values)

        terms: Iterable[list[Size]] = ([n, *map(dims.from_atom, atoms)] for atoms, n in size.terms.items())
        return folded("arith.addi", (folded("arith.muli", map(self.index, factors)) for factors in terms))

    def scalar(self, size: Size, element: Any = None) -> Shaped:
        element = element or ir.IntegerType.get_signless(64)
        number = new_op("arith.index_cast", [self.index(size)], element)
        return Shaped(new_op("tensor.from_elements", [number], tensor_type((), element)), ())

    def vector(self, shape: Shape) -> ir.Value:
        return new_op(
            "tensor.from_elements", list(map(self.index, shape)), tensor_type([len(shape)], ir.IndexType.get())
        )

    def reshaped(self, x: Shaped, shape: Sequence[Size]) -> Shaped:
        """IREE fuses nothing across a dynamic reshape, so two that undo each other are left out."""
        source, shape = self._sources.get(x.value, x), tuple(shape)
        if unchanged := next((each for each in (x, source) if each.shape == shape), None):
            return unchanged
        kind = tensor_type(shape, x.value.type.element_type)
        if dims.is_static((*source.shape, *shape)):
            return Shaped(stablehlo.reshape(kind, source.value), shape)
        before, after = ([self.index(size) for size in each if isinstance(size, Dim)] for each in (source.shape, shape))
        counts = ir.DenseI32ArrayAttr.get([1, len(before), len(after)])
        value = new_op("flow.tensor.reshape", [source.value, *before, *after], kind, operandSegmentSizes=counts)
        self._sources[value] = source
        return Shaped(value, shape)

    def spread(self, x: Shaped, shape: Shape, axes: Sequence[int] = ()) -> Shaped:
        """Each axis of `x` has the size that it is given, or else size 1."""
        kept = [(size, axis) for size, axis in zip(x.shape, axes, strict=True) if self._is_kept(size, shape[axis])]
        x, axes = self.reshaped(x, [size for size, _ in kept]), [axis for _, axis in kept]
        kind = tensor_type(shape, x.value.type.element_type)
        if axes == list(range(len(shape))):
            return self.reshaped(x, shape)
        if kind.has_static_shape and x.value.type.has_static_shape:
            return Shaped(stablehlo.broadcast_in_dim(kind, x.value, axes), shape)
        fixed = list(range(len(axes)))
        op = stablehlo.DynamicBroadcastInDimOp(
            kind, x.value, self.vector(shape), axes, known_nonexpanding_dimensions=fixed
        )
        return Shaped(op.result, shape)

    def _is_kept(self, size: Size, wanted: Size) -> bool:
        return size != 1 and self.sizes.assume.are_equal(size, wanted)

    def iota(self, shape: Shape, axis: int, element: Any) -> Shaped:
        line, kind = shape[axis : axis + 1], tensor_type(shape[axis : axis + 1], element)
        value = stablehlo.iota(kind, 0) if kind.has_static_shape else stablehlo.dynamic_iota(kind, self.vector(line), 0)
        return self.spread(Shaped(value, line), shape, [axis])

    def part(self, x: Shaped, starts: Sequence[Size], shape: Shape, steps: Sequence[Size]) -> Shaped:
        return self.window("tensor.extract_slice", [x.value], shape, starts, shape, steps)

    def window(self, name: str, tensors: Sequence[Any], result: Shape, *lists: Sequence[Size | ir.Value]) -> Shaped:
        """An op that takes offsets, sizes and strides."""
        indices = [
            [self.index(n) if isinstance(n, Dim) else n for n in each if not isinstance(n, int)] for each in lists
        ]
        keys = ("static_offsets", "static_sizes", "static_strides")
        attributes = {key: ir.DenseI64ArrayAttr.get(_static(each)) for key, each in zip(keys, lists, strict=True)}
        counts = ir.DenseI32ArrayAttr.get([1] * len(tensors) + list(map(len, indices)))
        operands, kind = [*tensors, *chain(*indices)], tensor_type(result, tensors[0].type.element_type)
        return Shaped(new_op(name, operands, kind, operandSegmentSizes=counts, **attributes), result)

    def clamped(self, start: Shaped, most: Size) -> Size | ir.Value:
        """A scalar tensor as an index from 0 to `most`."""
        if most == 0:
            return 0
        if mlir.dtype_of(start.value.type).kind != "i":
            raise UnsupportedOpError("it has no dynamic form of a start without a sign")
        index = ir.IndexType.get()
        given = new_op(
            "arith.index_cast", [new_op("tensor.extract", [start.value], start.value.type.element_type)], index
        )
        return new_op("arith.maxsi", [new_op("arith.minsi", [given, self.index(most)], index), self.index(0)], index)

    def joined(self, parts: Sequence[Shaped], axis: int) -> Shaped:
        first, *others = parts = [x for x in parts if x.shape[axis] != 0]
        shape = (*first.shape[:axis], sum(x.shape[axis] for x in parts), *first.shape[axis + 1 :])
        return Shaped(stablehlo.concatenate([x.value for x in parts], axis), shape) if others else first


def _static(sizes: Sequence[Size | ir.Value]) -> list[int]:
    return [size if isinstance(size, int) else _DYNAMIC for size in sizes]


def tensor_type(shape: Sequence[Size], element: Any) -> ir.RankedTensorType:
    return ir.RankedTensorType.get(_static(shape), element)


def new_op(name: str, operands: Sequence[ir.Value], result: ir.Type, **attributes: ir.Attribute) -> ir.Value:
    return ir.Operation.create(name, [result], list(operands), attributes).result
