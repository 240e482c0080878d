"""Differences that running on small float64 tensors would hide, read off the graphs instead."""

from collections import Counter
from collections.abc import Iterator

import ml_dtypes
import numpy as np

from converter.dims import Dim
from converter.fusion.log import RefusedError
from converter.fusion.probe.symbols import SHAPING, calls_in
from converter.graph import Node, Value, is_float
from converter.graph.ir import Graph

_ROUNDINGS = ("Round", "Floor", "Ceil", "QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")
_ACCUMULATIONS = ("ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL2", "Softmax", "LogSoftmax")
_LOOKUPS = ("Slice", "Gather", "GatherElements", "GatherND")
_OPEN_END = 2**31 - 2


def float_types(graph: Graph) -> set[np.dtype]:
    values = [*graph.inputs, *(value for node in _all_nodes(graph) for value in (*node.operands, *node.outputs))]
    return {value.dtype for value in values if value.dtype is not None and is_float(value.dtype)}


def require_same_casts(source: Graph, replacement: Graph) -> None:
    """Neither side may round to a type that the other never does, unless the boundary's own types are no finer."""
    edges = [value for value in (*source.inputs, *source.outputs) if not value.is_constant]
    boundary = {value.dtype for value in edges if value.dtype is not None and is_float(value.dtype)}
    before, after = _losses(source, boundary), _losses(replacement, boundary)
    for loss in before - after:
        raise RefusedError("guard", "a replacement that rounds as the region does", f"{loss} that it lacks")
    for loss in after - before:
        raise RefusedError("guard", "a replacement that rounds as the region does", f"{loss} that the region lacks")
    narrow, wide = _narrowest_sum(replacement), _narrowest_sum(source)
    if narrow is not None and wide is not None and narrow.itemsize < min(4, wide.itemsize):
        raise RefusedError("guard", f"sums in {wide.name}, as in the region", narrow.name)


def require_same_reach(source: Graph, replacement: Graph, shortest: int) -> None:
    """What happens only far along a symbolic dimension does nothing to that of a probe, which may be `shortest`."""
    before, after = (
        {*_far_limits(graph, shortest), *_far_sizes(graph, shortest), *_partly_read_tables(graph)}
        for graph in (source, replacement)
    )
    for limit in sorted(before ^ after):
        raise RefusedError("guard", "the same limits on a dimension of unknown size", f"{limit} on one side only")


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.walk():
        yield from [node] if node.body is None else _all_nodes(node.body)


def _holds(wide: np.dtype, narrow: np.dtype) -> bool:
    outer, inner = ml_dtypes.finfo(wide), ml_dtypes.finfo(narrow)
    return outer.nmant >= inner.nmant and outer.maxexp >= inner.maxexp


def _losses(graph: Graph, boundary: set[np.dtype]) -> Counter[str]:
    losses: Counter[str] = Counter()
    for node in _all_nodes(graph):
        if node.op_type in _ROUNDINGS or (node.op_type in ("Add", "Sub") and any(map(_absorbs, node.operands))):
            losses["a rounding to whole numbers"] += 1
        if node.op_type != "Cast":
            continue
        before, after = node.operands[0].dtype, node.output.dtype
        if before is None or after is None or np.dtype(bool) in (before, after):
            continue
        if not is_float(after):
            losses["a rounding to whole numbers"] += is_float(before)
            if not is_float(before) and after.itemsize < min(4, before.itemsize):
                losses[f"a cast to {after.name}"] = 1
        elif is_float(before) and not _holds(after, before) and not any(_holds(after, edge) for edge in boundary):
            losses[f"a cast to {after.name}"] = 1
    return losses


def _absorbs(addend: Value) -> bool:
    """Adding and subtracting such a number is a way to round, which float64 does not show."""
    number = addend.scalar if is_float(addend.dtype) else None
    return number is not None and 0.25 <= abs(number) * float(ml_dtypes.finfo(addend.dtype).eps) < np.inf


def _narrowest_sum(graph: Graph) -> np.dtype | None:
    types = [node.output.dtype for node in _all_nodes(graph) if node.op_type in _ACCUMULATIONS]
    return min((t for t in types if t is not None and is_float(t)), key=lambda dtype: dtype.itemsize, default=None)


def _far_limits(graph: Graph, shortest: int) -> Iterator[str]:
    for node in _all_nodes(graph):
        if node.op_type not in ("Slice", "Trilu") or len(node.operands) < 2:
            continue
        shape, numbers = node.operands[0].shape or (), [value.elements or [] for value in node.operands[1:3]]
        if node.op_type == "Trilu":
            limits = [(axis, numbers[0][0]) for axis in (-2, -1) if numbers[0]]
        else:
            axes, steps = ((given := node.input(port)) and given.elements for port in (3, 4))
            numbers.append([0 if step == 1 else step for step in steps or ()])
            limits = [pair for side in numbers for pair in zip(axes or range(len(side)), side, strict=False)]
        for axis, limit in limits:
            if shape and isinstance(shape[axis], Dim) and isinstance(limit, int) and shortest <= abs(limit) < _OPEN_END:
                yield f"a {node.op_type} at {limit}"


def _far_sizes(graph: Graph, shortest: int) -> Iterator[str]:
    """Shape arithmetic such as min(length, 512) that enters the computation, unless it is the size of an input."""
    given = {call for value in graph.inputs for size in value.shape or () for call in calls_in(size)}
    read = (value.sizes for node in graph.nodes if node.op_type not in SHAPING for value in node.operands)
    for call in {
        call for sizes in read if sizes is not None for size in sizes.ravel() for call in calls_in(size)
    } - given:
        numbers = (side.terms.get((), 0) if isinstance(side, Dim) else side for side in (call.left, call.right))
        if call.function != "broadcast" and any(shortest <= abs(number) < _OPEN_END for number in numbers):
            yield f"the size {call}"


def _partly_read_tables(graph: Graph) -> Iterator[str]:
    """A probe reads only a corner of a constant that is cut to a symbolic size, or indexed by its inputs."""
    varying = {*graph.inputs}
    for node in graph.nodes:
        fixed = [value not in varying and value.sizes is None for value in node.operands]
        if not all(fixed):
            varying.update(node.outputs)
            if node.op_type in _LOOKUPS and fixed[0]:
                yield f"a {node.op_type} of the constant {node.operands[0].type_text}"
