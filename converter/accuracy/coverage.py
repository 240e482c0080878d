"""What the samples leave untested: branches that none takes, and outputs that none moves."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from converter.accuracy.options import Tensors
from converter.accuracy.rounding import MOVING_OPS
from converter.graph.evaluate import EvaluationError, evaluate
from converter.graph.ir import Graph, Model, Node, Value

_MOST_ROUNDS = 32


def branches(graph: Graph) -> dict[Graph, str]:
    """Each branch and loop body that computes something, at any depth, with its name."""
    return {
        inner: f"the {key} of {node.name!r}"
        for node in graph.walk()
        for key, inner in node.attrs.items()
        if isinstance(inner, Graph)
        and any(not each.is_sizes and each.op_type not in MOVING_OPS for each in inner.nodes)
    }


def taken_branches(graph: Graph, inputs: Tensors) -> frozenset[Graph]:
    """Those that are seen to run on these inputs. A loop is followed for its first rounds."""
    taken: set[Graph] = set()
    with suppress(EvaluationError):
        taken.update(_taken(graph, {value: inputs[value.name] for value in graph.inputs}))
    return frozenset(taken)


def constant_outputs(model: Model, samples: Sequence[tuple[Tensors, Tensors]]) -> set[str]:
    """The outputs that are computed from the inputs' elements, yet show no trace of them in these samples."""
    sources: dict[Value, set[str]] = {value: {value.name} for value in model.graph.inputs}
    for node in model.graph.nodes:
        if not node.is_sizes and node.op_type not in ("Shape", "Size"):
            read = {name for value in node.operands for name in sources.get(value, ())}
            sources.update((value, read) for value in node.outputs)
    # Only samples of the same shapes can give the same result.
    alike = defaultdict(list)
    for inputs, outputs in samples:
        shapes = tuple(getattr(inputs[value.name], "shape", None) for value in model.graph.inputs)
        alike[shapes].append((inputs, outputs))
    found = set()
    for name, value in zip(model.output_names, model.graph.outputs, strict=True):
        results: list[Any] = [outputs.get(name) for _, outputs in samples]
        if not sources.get(value) or not all(isinstance(result, np.ndarray) for result in results):
            continue
        elements = np.concatenate(list(map(np.ravel, results)))
        is_flat = elements.size != 1 and bool(np.all(elements == elements[:1]))
        moved = [
            [outputs[name] for _, outputs in group]
            for group in alike.values()
            if not all(_are_equal([inputs[source] for inputs, _ in group]) for source in sources[value])
        ]
        if is_flat or (moved and all(map(_are_equal, moved))):
            found.add(name)
    return found


def _are_equal(tensors: Sequence[Any]) -> bool:
    return all(
        isinstance(each, np.ndarray) and np.array_equal(each, tensors[0], equal_nan=each.dtype.kind == "f")
        for each in tensors
    )


def _taken(graph: Graph, given: Mapping[Value, Any]) -> Iterator[Graph]:
    if not (controls := [node for node in graph.nodes if node.subgraphs]):
        return
    values = _computed(graph, given, [value for node in controls for value in _deciding(node)])
    for node in controls:
        for inner, arguments in _rounds(node, values):
            yield inner
            if not any(each.subgraphs for each in inner.nodes):
                break
            yield from _taken(inner, arguments)


def _deciding(node: Node) -> list[Value]:
    if node.op_type == "Scan" or any(each.subgraphs for inner in node.subgraphs for each in inner.nodes):
        return node.operands
    return list(filter(None, node.inputs[:2]))


def _rounds(node: Node, values: Mapping[Value, Any]) -> Iterator[tuple[Graph, dict[Value, Any]]]:
    """Each subgraph that the node runs, with the values that it runs on."""
    given: list[Any] = [value and values.get(value) for value in node.inputs]
    captured = {value: values[value] for value in node.captures if value in values}
    if node.op_type == "If":
        yield node.attrs["then_branch" if given[0] else "else_branch"], captured
        return
    body = node.attrs["body"]
    if node.op_type == "Loop":
        count, go_on, *state = [*given, None, None][: max(2, len(given))]
        go_on, scanned = np.array(True) if go_on is None else go_on, []
        count = _MOST_ROUNDS if count is None else count.item()
    else:
        split = len(given) - node.attrs["num_scan_inputs"]
        axes, backwards = (node.attrs.get(f"scan_input_{key}") or [0] * len(given) for key in ("axes", "directions"))
        settings = zip(given[split:], axes, backwards, strict=False)
        scanned = [np.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in settings]
        count, go_on, state = len(scanned[0]), True, given[:split]
    for index in range(min(count, _MOST_ROUNDS) if go_on else 0):
        first = [] if scanned else [np.array(index, np.int64), go_on]
        arguments = captured | dict(zip(body.inputs, [*first, *state, *(x[index] for x in scanned)], strict=True))
        yield body, arguments
        results = list(map(_computed(body, arguments, body.outputs).__getitem__, body.outputs))
        go_on, *state = [True, *results][bool(first) :][: 1 + len(state)]
        if not go_on:
            return


def _computed(graph: Graph, given: Mapping[Value, Any], wanted: Sequence[Value]) -> dict[Value, Any]:
    values = {value: value.constant for value in wanted if value.is_constant} | dict(given)
    part = Graph(list(given), list(graph.nodes), [value for value in dict.fromkeys(wanted) if value not in values])
    part.remove_dead_nodes()
    return values | dict(zip(part.outputs, evaluate(part, list(given.values())) if part.outputs else (), strict=True))
