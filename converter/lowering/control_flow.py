"""If, Loop and Scan."""

from collections.abc import Callable, Sequence

import numpy as np
from ml_dtypes import iinfo

from converter import dims, hlir
from converter.dims import Size
from converter.errors import UnsupportedOpError
from converter.graph.ir import REQUIRE, Graph, Node, Value
from converter.hlir import Op
from converter.hlir.control import assert_
from converter.lowering.emitter import Emitter
from converter.lowering.registry import lowers

_MOST_UNROLLED_NODES = 4096


@lowers("If")
def if_(condition: Op, *, then_branch: Graph, else_branch: Graph, emitter: Emitter) -> list[Op]:
    if dims.is_static(known := condition.elements) and known:
        return emitter.inline(then_branch if known[0] else else_branch)
    lowered: list[list[Op]] = []

    def branch(graph: Graph) -> list[Op]:
        lowered.append(emitter.inline(graph))
        _require_same_ranks(lowered[0], lowered[-1], "its branches give {} and {}")
        return lowered[-1]

    return hlir.if_(condition.reshape(()), lambda: branch(then_branch), lambda: branch(else_branch))


@lowers(REQUIRE)
def require(condition: Op, *values: Op, reason: str) -> list[Op]:
    """A static module cannot fail, so it gives NaN in the place of each float and the least of each integer."""
    condition = condition.reshape(())
    if any(op.type.is_dynamic for op in (*hlir.active_builder().main.inputs, *values)):
        assert_(condition, reason)
        return list(values)
    marks = {"float": np.nan, "bool": False}
    return [
        hlir.select(condition, x, marks[kind] if (kind := hlir.kind_of(x.dtype)) in marks else iinfo(x.dtype).min)
        for x in values
    ]


@lowers("Loop")
def loop(
    count: Op | None = None, condition: Op | None = None, *initial: Op, body: Graph, node: Node, emitter: Emitter
) -> list[Op]:
    """As in onnxruntime, the body's condition counts even where the node has none."""
    carried = len(initial)
    going = hlir.constant(True) if condition is None else condition.reshape(())
    starts_true = condition is None or condition.elements == [True]
    is_counted = starts_true and (body.outputs[0] is body.inputs[1] or body.outputs[0].scalar is True)
    varying = _varying_axes(node.inputs[2:], body.inputs[2:], initial)

    def iterate(index: Op, going: Op, *values: Op) -> list[Op]:
        going, *results = emitter.inline(body, [index, going, *values])
        return [going.reshape(()), *results]

    trips = count.elements[0] if is_counted and count is not None and count.elements else None
    changes_shape = varying or any(value.shape is None for value in body.inputs[2:])
    if changes_shape and isinstance(trips, int) and 0 < trips * max(len(body.nodes), 1) <= _MOST_UNROLLED_NODES:
        values, rows = list(initial), []
        for index in range(trips):
            results = iterate(hlir.constant(index), going, *values)[1:]
            values = results[:carried]
            rows.append(results[carried:])
        return [*values, *map(hlir.stack, zip(*rows, strict=True))]

    def step(index: Op, going: Op, *values: Op) -> list[Op]:
        results = iterate(index, going, *values)
        _require_same_ranks(values, results[1:], "a carried value changes from {} to {}")
        return results

    def run_to_the_end() -> list[Op]:
        return hlir.while_(
            lambda index, going, *_: going if count is None else going & (index < count.reshape(())),
            lambda index, *state: [index + 1, *step(index, *state)[: 1 + carried]],
            [hlir.constant(0), going, *initial],
            varying={(index + 2, axis) for index, axis in varying},
        )

    if not (scanned := body.outputs[1 + carried :]):
        return run_to_the_end()[2:]
    # Stacked outputs are allocated before the loop. Where the trip count is unknown, a first run finds it.
    length = hlir.to_size(count, -np.inf) if is_counted and count is not None else hlir.to_size(run_to_the_end()[0])
    return _stacking_loop(
        dims.maximum(length, 0),
        lambda index, *values: step(index, hlir.constant(True), *values)[1:],
        initial,
        scanned,
        emitter,
        varying,
    )


@lowers("Scan")
def scan(
    *operands: Op,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    emitter: Emitter,
) -> list[Op]:
    carried = len(operands) - num_scan_inputs

    def setting(given: Sequence[int], index: int) -> int:
        return given[index] if given else 0

    def directed(x: Op, backwards: int) -> Op:
        return hlir.reverse(x, 0) if backwards else x

    sequences = [
        directed(hlir.move_axis(x, setting(scan_input_axes, index), 0), setting(scan_input_directions, index))
        for index, x in enumerate(operands[carried:])
    ]

    def step(index: Op, *values: Op) -> list[Op]:
        rows = [hlir.dynamic_slice(x, [index, *[0] * (x.rank - 1)], (1, *x.shape[1:])) for x in sequences]
        return emitter.inline(body, [*values, *(hlir.squeeze(row, 0) for row in rows)])

    if (length := sequences[0].shape[0]) == 0:
        # No row is ever read, but the body must still be traced on one.
        sequences = [hlir.full((1, *x.shape[1:]), 0, x.dtype) for x in sequences]
    results = _stacking_loop(length, step, operands[:carried], body.outputs[carried:], emitter, set())
    return results[:carried] + [
        hlir.move_axis(directed(x, setting(scan_output_directions, index)), 0, setting(scan_output_axes, index))
        for index, x in enumerate(results[carried:])
    ]


def _stacking_loop(
    length: Size,
    step: Callable[..., list[Op]],
    initial: Sequence[Op],
    scanned: Sequence[Value],
    emitter: Emitter,
    varying: set[tuple[int, int]],
) -> list[Op]:
    """Runs `step(index, *carried) -> [*carried, *rows]`, and returns the carried values and the stacked rows."""
    carried = len(initial)
    rows = [(emitter.shape(value), value.dtype) for value in scanned]
    if any(shape is None or dtype is None for shape, dtype in rows):
        # A copy of the first iteration tells the shapes. What of it they do not depend on is never printed.
        rows = [(row.shape, row.dtype) for row in step(hlir.constant(0), *initial)[carried:]]
    # One row more than needed, where there may be none: even a loop that never runs must have room for its write.
    room = dims.maximum(length, 1)
    stacks = [hlir.full((room, *(shape or ())), 0, dtype) for shape, dtype in rows]

    def advance(index: Op, *state: Op) -> list[Op]:
        results = step(index, *state[:carried])
        written = [
            hlir.dynamic_update_slice(stack, row.reshape((1, *stack.shape[1:])), [index, *[0] * row.rank])
            for stack, row in zip(state[carried:], results[carried:], strict=True)
        ]
        return [index + 1, *results[:carried], *written]

    state = [hlir.constant(0), *initial, *stacks]
    shifted = {(index + 1, axis) for index, axis in varying}
    results = hlir.while_(lambda index, *_: index < length, advance, state, varying=shifted)[1:]
    return results[:carried] + [hlir.slice_axis(stack, 0, 0, length) for stack in results[carried:]]


def _varying_axes(outer: Sequence[Value | None], inner: Sequence[Value], ops: Sequence[Op]) -> set[tuple[int, int]]:
    """The (carried value, axis) pairs whose size the graph could not show to stay the same."""
    return {
        (index, axis)
        for index, (before, within, op) in enumerate(zip(outer, inner, ops, strict=True))
        for axis in range(op.rank)
        if not (before and before.shape and within.shape and before.shape[axis] == within.shape[axis])
    }


def _require_same_ranks(firsts: Sequence[Op], seconds: Sequence[Op], complaint: str) -> None:
    for first, second in zip(firsts, seconds, strict=False):
        if first.rank != second.rank:
            raise UnsupportedOpError(
                f"{complaint.format(first.type, second.type)}, and HLIR needs one rank. "
                "Decide its course with --input-shape or --freeze, or use --emit onnx."
            )
