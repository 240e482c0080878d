"""Runs any part of a model on both sides: cut from the source, and converted the way the output folder was."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypeAlias

from onnx import ModelProto

from converter.accuracy.localisation.blocks import ComparedBlock, cuts
from converter.accuracy.options import CheckOptions, Provenance, Tensors
from converter.accuracy.references import imported_again
from converter.accuracy.source import OnnxSource, described
from converter.export import OnnxFormat
from converter.graph.ir import Graph, Model, Value

Values: TypeAlias = Mapping[Value, Any]
"""What the reference has for values of the finished graph."""


class Bench:
    """A TensorFlow model's source is taken to be its unfused import, which can be cut like any ONNX file."""

    def __init__(self, model: Model, options: CheckOptions, provenance: Provenance, scratch: Path) -> None:
        self.model, self.options, self.provenance, self._scratch = model, options, provenance, scratch
        self.emit = provenance.writer.emit
        if model.framework == "onnx":
            assert model.path is not None
            self.source, self._known = OnnxSource(model.path), model.source_names
            self.cuts = cuts(model.graph, self._known)
        else:
            self._import_as_source()

    def write(self, model: Model) -> Path:
        folder = Path(mkdtemp(dir=self._scratch))
        self.provenance.writer.write(model, folder)
        return folder

    def converted(self, graph: Graph) -> Callable[[Tensors], list[Any]]:
        """Writes and compiles a graph. The result takes its inputs by name and gives its outputs in order."""
        model = _with_graph(self.model, graph, [f"result.{index}" for index in range(len(graph.outputs))])
        parts = replace(self.provenance, writer=self.provenance.writer.for_parts())
        parts.writer.write(model, folder := Path(mkdtemp(dir=self._scratch)))
        runner = parts.open(folder, self.options)
        return lambda feeds: list(map(runner.run(feeds).__getitem__, model.output_names))

    def source_reads(self, wanted: Sequence[Value], known: Collection[Value]) -> set[Value]:
        """Those of the `known` values that the source computes the `wanted` ones from."""
        names = {name: value for name, value in self._known.items() if value in known}
        part = self.source.part({name: described(name) for name in names}, (described(self.cuts[v]) for v in wanted))
        return {names[info.name] for info in part.graph.input}

    def reference(self, wanted: Sequence[Value], samples: Sequence[Values]) -> Iterator[Values]:
        """For each sample, what the source computes for the `wanted` values from those that are known."""
        session = None
        for values in samples:
            feeds = self._at_hand(values)
            declared = {name: described(name, tensor) for name, tensor in feeds.items()}
            session = session or self.source.session(
                self.source.part(declared, (described(self.cuts[value]) for value in wanted))
            )
            results = session(feeds)
            yield {value: results[self.cuts[value]] for value in wanted}

    def piece(self, block: ComparedBlock, values: Values) -> tuple[ModelProto, dict[str, Any]]:
        """The source's nodes for a block, and their inputs."""
        at_hand = self._at_hand({value: tensor for value, tensor in values.items() if value not in block.outputs})
        inputs = {name: described(name, tensor, with_shape=True) for name, tensor in at_hand.items()}
        outputs = [described(self.cuts[value], values[value], with_shape=True) for value in block.outputs]
        part = self.source.part(inputs, outputs)
        return part, {info.name: at_hand[info.name] for info in part.graph.input}

    def _at_hand(self, values: Values) -> dict[str, Any]:
        """By the source's names."""
        named = self._known | {value.name: value for value in self.model.graph.inputs}
        frozen = self.model.frozen if self.model.framework == "onnx" else {}
        return {name: values[value] for name, value in named.items() if value in values} | dict(frozen)

    def _import_as_source(self) -> None:
        unfused = imported_again(self.model, self.options)
        theirs = {name: value for value, name in cuts(unfused.graph, _landmarks(unfused)).items()}
        ours = {name: value for name, value in _landmarks(self.model).items() if name in theirs}
        self.cuts = cuts(self.model.graph, ours)
        self._known = {name: value for value, name in self.cuts.items()}
        graph = Graph(unfused.graph.inputs, unfused.graph.nodes, [theirs[name] for name in self._known])
        OnnxFormat().write(_with_graph(unfused, graph, list(self._known)), self._scratch)
        self.source = OnnxSource(self._scratch / "model.onnx")


def _landmarks(model: Model) -> dict[str, Value]:
    """An NHWC tensor that the import keeps channels first is named by a transpose that nothing reads any more."""
    live = set(model.graph.nodes)
    stored = {
        f"{name} (channels first)": node.operands[0]
        for name, value in model.source_names.items()
        if (node := value.producer) is not None and node.op_type == "Transpose" and node not in live
    }
    return model.source_names | stored


def _with_graph(model: Model, graph: Graph, output_names: list[str]) -> Model:
    return replace(model, graph=graph, output_names=output_names, header=None)
