"""What varies among the arguments of a stage: dynamic axes, the numbers that decide shapes, and caches."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir

from converter.dims import Shape, Size
from converter.runtime import mlir
from converter.runtime.padding.buckets import Axis
from converter.runtime.signature import TensorInfo
from converter.runtime.stages.steps import Stage

_RENAMING = ("stablehlo.dynamic_reshape", "stablehlo.dynamic_broadcast_in_dim")


class Cache(NamedTuple):
    """An operand that is joined with new entries along an axis, and returned."""

    operand: int
    result: int
    axis: int


class Ports:
    def __init__(self, stage: Stage, function: ir.Operation, inputs: Mapping[int, TensorInfo]) -> None:
        """`inputs` are the program's, by their slots."""
        declared = [mlir.declared_shape(argument.type) for argument in mlir.body(function).arguments]
        self._operands, numbers = declared[: len(stage.operands)], declared[len(stage.operands) :]
        self._counts = [math.prod(size or 0 for size in shape) for shape in numbers if None not in shape]
        self.has_dynamic_numbers = len(self._counts) < len(numbers)
        self.caches = _caches(function)
        self.dynamic = [position for position, shape in enumerate(self._operands) if None in shape]
        self._open = [(at, axis) for at in self.dynamic for axis, size in enumerate(declared[at]) if size is None]
        pasts = {(cache.operand, cache.axis) for cache in self.caches}
        self.axes = [
            Axis(None, is_past=True) if (at, axis) in pasts else _axis(inputs.get(stage.operands[at]), at, axis)
            for at, axis in self._open
        ]
        self.axes += map(Axis, range(sum(self._counts)))

    def sizes(self, shapes: Sequence[Sequence[int]], numbers: Sequence[np.ndarray]) -> list[int]:
        """One for each of `axes`."""
        return [shapes[at][axis] for at, axis in self._open] + [int(n) for each in numbers for n in each.flat]

    def with_sizes(self, sizes: Sequence[Size]) -> tuple[list[Shape], list[list[Size]]]:
        """The reverse of `sizes`."""
        each = iter(sizes)
        shapes = [tuple(next(each) if size is None else size for size in shape) for shape in self._operands]
        return shapes, [[next(each) for _ in range(count)] for count in self._counts]


def _axis(info: TensorInfo | None, operand: int, axis: int) -> Axis:
    name = (info and info.dims[axis]) or ""
    # Exporters call such an axis "past_sequence_length + sequence_length" or "total_sequence_length".
    is_total = "+" in name or "total" in name
    # Some name every open axis after its input. The batch and the heads must not get a cache's spare slots.
    pasts = [at for at, each in enumerate(info.dims if info else ()) if at and "past" in (each or "")]
    if pasts == [axis] and not is_total:
        # A cache that the model updates in some other way than by joining.
        return Axis(None, is_past=True)
    return Axis(name or (operand, axis), info.bounds[axis][1] if info else None, is_total=is_total, is_batch=not axis)


def _caches(function: ir.Operation) -> list[Cache]:
    block, found = mlir.body(function), []
    for position, result in enumerate(mlir.terminator(block).operands):
        # Such an op only renames a size, as a rule. Whether it does is seen once the sizes are known.
        while (same := mlir.producer(result, *_RENAMING)) is not None and same.operands[0].type == result.type:
            result = same.operands[0]
        if (join := mlir.producer(result, "stablehlo.concatenate")) is None or len(join.operands) != 2:
            continue
        past: Any = join.operands[0]
        axis = mlir.attribute(join, "dimension").value
        # At least [batch, sequence, width]. Anything less is more likely a list that happens to be extended.
        if isinstance(past.owner, ir.Block) and past.type.rank >= 3 and axis > 0 and past.type.is_dynamic_dim(axis):
            found.append(Cache(ir.BlockArgument(past).arg_number, position, axis))
    return found
