"""Builds If, Loop and Scan from Python functions, which are traced with typed arguments."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import helper

from converter import dims
from converter.dims import Shape, Size
from converter.errors import InvalidProgramError
from converter.graph import sequences
from converter.graph.builder import GraphBuilder, active_builder
from converter.graph.inference import ShapeError, declare, fresh_size, type_proto
from converter.graph.ir import Graph, Node, Value
from converter.graph.requirements import require
from converter.graph.shapes.rules import same_size

Body: TypeAlias = Callable[..., Sequence[Value]]
"""Takes the subgraph's inputs and returns its outputs. It may read outer values, and may be called more than once."""


def if_(condition: Value, then_branch: Body, else_branch: Body) -> list[Value]:
    """ONNX's If. Only one branch is left if the condition is constant, or if the other cannot run on these shapes."""
    if condition.scalar is not None:
        return list((then_branch if condition.scalar else else_branch)())
    try:
        first = trace(then_branch, [])
    except ShapeError as error:
        return _only(else_branch, ~condition, "then", error)
    try:
        second = trace(else_branch, [])
    except ShapeError as error:
        return _only(then_branch, condition, "else", error)
    if len(first.outputs) != len(second.outputs):
        raise InvalidProgramError(f"its branches give {len(first.outputs)} and {len(second.outputs)} results")
    results = [_like(a, _common(a.shape, b.shape)) for a, b in zip(first.outputs, second.outputs, strict=True)]
    return _append("If", [condition], results, then_branch=first, else_branch=second)


def _only(branch: Body, condition: Value, other: str, error: ShapeError) -> list[Value]:
    builder = active_builder.get()
    builder.budget.retrace()
    scope, source = builder.scope, builder.source
    with builder.at(scope, source):
        results = branch()
    if any(value.container for value in results):
        raise error
    name = repr(source.name) if source and source.name else "an If"
    return require(condition, results, f"the {other}_branch of {name} cannot run on these shapes: {error}.")


def loop(count: Value | None, condition: Value | None, initial: Sequence[Value], body: Body) -> list[Value]:
    """ONNX's Loop: `body(iteration, condition, *carried)` returns `[condition, *carried, *scanned]`."""
    if (unrolled := sequences.unroll(count, condition, initial, body)) is not None:
        return unrolled
    counters = [Value("iteration", np.dtype(np.int64), ()), Value("condition", np.dtype(bool), ())]
    graph, carried = _trace_to_fixed_point(body, counters, initial, [], first_carried_output=1)
    keeps_going = graph.outputs[0] is graph.inputs[1] or graph.outputs[0].scalar is True
    known = count.elements if count and (condition is None or (condition.scalar is True and keeps_going)) else None
    # Without a condition input, runtimes differ on whether the body's condition counts.
    length = dims.maximum(known[0], 0) if known and keeps_going else fresh_size()
    scanned = [_stacked(value, length, 0) for value in graph.outputs[1 + len(initial) :]]
    return _append("Loop", [count, condition, *initial], [*carried, *scanned], body=graph)


def scan(initial: Sequence[Value], scanned_inputs: Sequence[Value], body: Body, **attrs: Any) -> list[Value]:
    """ONNX's Scan: `body(*carried, *slices)` returns `[*carried, *scanned]`."""
    length: Size = fresh_size()
    slices = []
    for value, axis in zip(scanned_inputs, _one_each(attrs, "input", len(scanned_inputs)), strict=True):
        shape = None if value.shape is None else list(value.shape)
        if shape is not None and not -len(shape) <= axis < len(shape):
            raise InvalidProgramError(f"it cannot scan axis {axis} of {value.type_text}")
        length = length if shape is None else same_size(shape.pop(axis), length)
        slices.append(_like(value, None if shape is None else tuple(shape)))
    graph, carried = _trace_to_fixed_point(body, [], initial, slices, first_carried_output=0)
    rest = graph.outputs[len(initial) :]
    axes = _one_each(attrs, "output", len(rest))
    scanned = [_stacked(value, length, axis) for value, axis in zip(rest, axes, strict=True)]
    attrs = {name: given for name, given in attrs.items() if given} | {"body": graph, "num_scan_inputs": len(slices)}
    return _append("Scan", [*initial, *scanned_inputs], [*carried, *scanned], **attrs)


def sequence_map(inputs: Sequence[Value], body: Body) -> list[Value]:
    """ONNX's SequenceMap. Over sequences of unknown length it stays a node, which only the ONNX output can hold."""
    if results := sequences.map_items(body, inputs):
        return results
    members = [Value() if value.container else value for value in inputs]
    for member, value in zip(members, inputs, strict=True):
        if value.container:
            declare(member, value.container.sequence_type.elem_type, {})
    graph = trace(body, members)
    results = [Value(container=helper.make_sequence_type_proto(type_proto(value, {}))) for value in graph.outputs]
    return _append("SequenceMap", [*inputs], results, body=graph)


def _one_each(attrs: dict[str, Any], side: str, count: int) -> Sequence[int]:
    """The axes of a Scan's inputs or outputs."""
    for name in (f"scan_{side}_axes", f"scan_{side}_directions"):
        if len(attrs.get(name) or ()) not in (0, count):
            raise InvalidProgramError(f"attribute {name!r} must have {count} items")
    return attrs.get(f"scan_{side}_axes") or [0] * count


def _append(op_type: str, inputs: list[Value | None], results: list[Value], **attrs: Any) -> list[Value]:
    return active_builder.get().append(Node(op_type, inputs, results, attrs)).outputs


def _like(value: Value, shape: Shape | None) -> Value:
    return Value(dtype=value.dtype, shape=shape, container=value.container)


def trace(body: Body, arguments: Sequence[Value]) -> Graph:
    with GraphBuilder(active_builder.get()) as builder:
        for argument in arguments:
            builder.input(argument.name, argument.dtype, argument.shape).container = argument.container
        return builder.finish(body(*builder.inputs))


def _trace_to_fixed_point(
    body: Body, before: list[Value], initial: Sequence[Value], after: list[Value], first_carried_output: int
) -> tuple[Graph, list[Value]]:
    """Widens the carried shapes until an iteration keeps them. Returns the body and the final carried values."""
    shapes = [value.shape for value in initial]
    widened: set[Size] = set()
    while True:
        graph = trace(body, [*before, *map(_like, initial, shapes), *after])
        results = graph.outputs[first_carried_output:][: len(initial)]
        if len(results) < len(initial) or len(graph.outputs) < first_carried_output:
            raise InvalidProgramError(f"its body returns too few values for {len(initial)} carried ones")
        for a, b in zip(initial, results, strict=True):
            if a.dtype is not None and b.dtype is not None and a.dtype != b.dtype:
                raise InvalidProgramError(f"a value that it carries is both {a.type_text} and {b.type_text}")
        wider = [_widen(shape, result.shape, widened) for shape, result in zip(shapes, results, strict=True)]
        if wider == shapes:
            final = [shape and tuple(fresh_size() if s in widened else s for s in shape) for shape in shapes]
            return graph, list(map(_like, initial, final))
        shapes = wider
        active_builder.get().budget.retrace()


def _widen(shape: Shape | None, result: Shape | None, widened: set[Size]) -> Shape | None:
    if shape is None or result is None or len(shape) != len(result):
        return None
    wider = tuple(a if a == b or a in widened else fresh_size() for a, b in zip(shape, result, strict=True))
    widened.update(set(wider) - set(shape))
    return wider


def _visible(size: Size) -> Size:
    """A size that was born inside a subgraph means nothing outside it."""
    return size if active_builder.get().can_read(size) else fresh_size()


def _common(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(_visible(a) if a == b else fresh_size() for a, b in zip(first, second, strict=True))


def _stacked(value: Value, length: Size, axis: int) -> Value:
    if value.shape is None:
        return _like(value, None)
    shape = list(map(_visible, value.shape))
    if not -len(shape) - 1 <= axis <= len(shape):
        raise InvalidProgramError(f"it cannot stack {value.type_text} along axis {axis}")
    shape.insert(axis % (len(shape) + 1), length)
    return _like(value, tuple(shape))
