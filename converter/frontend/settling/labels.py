"""A classifier's maps and strings, as tensors whose labels are given beside the model."""

from dataclasses import replace

import numpy as np

from converter.graph import Graph, Model, Value
from converter.graph.builder import GraphBuilder
from converter.graph.ir import ML_DOMAIN
from converter.graph.replay import Replay

_WHERE = "The labels are in report.json."
_MOVING = frozenset(
    "Gather GatherElements Reshape Flatten Squeeze Unsqueeze Transpose Slice Concat Where Expand".split()
)


def without_labels(model: Model) -> Model:
    """A ZipMap at an output gives its tensor. Strings that are only picked from tables become indices."""
    graph, labels, notes = model.graph, dict(model.labels), list(model.notes)
    outputs = list(graph.outputs)
    for port, name in enumerate(model.output_names):
        if (node := outputs[port].producer) and (node.domain, node.op_type) == (ML_DOMAIN, "ZipMap"):
            labels[name] = list(node.attrs.get("classlabels_strings") or node.attrs.get("classlabels_int64s", ()))
            outputs[port] = node.operands[0]
            notes.append(f"output {name!r} is a tensor with a column for each label, not a list of maps. {_WHERE}")
    if outputs == graph.outputs and not any(map(_is_text, outputs)):
        return model
    graph = Graph(graph.inputs, graph.nodes, outputs)
    graph.remove_dead_nodes()
    names = {name: value for name, value in model.source_names.items() if value.container is None}

    readers = (node for node in graph.walk() if any(map(_is_text, (*node.operands, *node.outputs))))
    is_picked = not any(map(_is_text, graph.inputs)) and all(node.op_type in _MOVING for node in readers)
    if is_picked and any(map(_is_text, outputs)):
        numbering = _Numbering()
        with GraphBuilder() as builder:
            graph = builder.finish(numbering.call(graph, list(map(builder.keep, graph.inputs))))
        names = {name: numbering.values.get(value, value) for name, value in names.items() if not _is_text(value)}
        for name in (name for name, value in zip(model.output_names, outputs, strict=True) if _is_text(value)):
            labels[name] = list(numbering.numbers)
            notes.append(f"output {name!r} holds indices of labels, not strings. {_WHERE}")
    return replace(model, graph=graph, labels=labels, notes=notes, source_names=names)


class _Numbering(Replay):
    def __init__(self) -> None:
        super().__init__()
        self.numbers: dict[str, int] = {}

    def value(self, old: Value) -> Value:
        if _is_text(old) and old not in self.values and (texts := old.constant) is not None:
            numbers = [self.numbers.setdefault(text, len(self.numbers)) for text in texts.ravel()]
            self.values[old] = Value.of(np.array(numbers, np.int64).reshape(texts.shape), old.name)
        return super().value(old)


def _is_text(value: Value) -> bool:
    return value.dtype is not None and value.dtype.hasobject
