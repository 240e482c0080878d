"""Cuts parts out of an ONNX file as it was written, so that they owe nothing to the importer."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from converter.export.onnx.session import OnnxSession
from converter.frontend.onnx.ordering import reads, subgraphs
from converter.graph.schemas import onnx_type


class OnnxSource:
    """External data is never read, only referred to."""

    def __init__(self, path: Path) -> None:
        self._model = onnx.load_model(path, format="protobuf", load_external_data=False)
        self.folder = _follow_links(self._model.graph, path.parent)
        for nodes in (self._model.graph.node, *(function.node for function in self._model.functions)):
            _rename_twins(nodes)
        self._producers = {name: node for node in self._model.graph.node for name in node.output if name}

    def part(self, inputs: Mapping[str, ValueInfoProto], outputs: Iterable[ValueInfoProto]) -> ModelProto:
        """The nodes that compute `outputs`. The walk back ends at `inputs`, of which only those reached are kept."""
        graph, outputs = self._model.graph, list({info.name: info for info in outputs}.values())
        needed: set[str] = set()
        pending = [info.name for info in outputs]
        while pending:
            if (name := pending.pop()) not in needed:
                needed.add(name)
                if name not in inputs and name in self._producers:
                    pending.extend(filter(None, reads(self._producers[name])))
        made = needed - inputs.keys()

        part = ModelProto(ir_version=max(self._model.ir_version, 4), opset_import=self._model.opset_import)
        part.functions.extend(self._model.functions)
        part.graph.name = graph.name or "part"
        part.graph.node.extend(node for node in graph.node if not made.isdisjoint(node.output))
        for node in part.graph.node:
            # A node that is kept for one of its outputs must not define another that is now an input.
            node.output[:] = [f"{name} (unused)" if name in inputs else name for name in node.output]
        part.graph.initializer.extend(tensor for tensor in graph.initializer if tensor.name in made)
        part.graph.sparse_initializer.extend(each for each in graph.sparse_initializer if each.values.name in made)
        part.graph.input.extend(info for name, info in inputs.items() if name in needed)
        part.graph.output.extend(outputs)
        return part

    def session(self, part: ModelProto) -> OnnxSession:
        return OnnxSession(part.SerializeToString(), self.folder)

    def save(self, part: ModelProto, path: Path) -> None:
        """Writes a part with its weights inside."""
        onnx.load_external_data_for_model(part, str(self.folder))
        path.write_bytes(part.SerializeToString())


def described(name: str, tensor: Any = None, *, with_shape: bool = False) -> ValueInfoProto:
    """Declares a tensor like this one. An output needs no more than its name."""
    if tensor is None:
        return ValueInfoProto(name=name)
    if isinstance(tensor, list):
        return helper.make_tensor_sequence_value_info(name, onnx_type(tensor[0].dtype if tensor else np.float32), None)
    return helper.make_tensor_value_info(name, onnx_type(tensor.dtype), tensor.shape if with_shape else None)


def _follow_links(graph: GraphProto, folder: Path) -> Path:
    """Points external tensors at their real files, and returns the folder that their locations now start from.

    The Hugging Face cache is made of links, which onnxruntime follows only for a model that it reads from a file.
    """
    entries = [entry for tensor in _tensors(graph) for entry in tensor.external_data if entry.key == "location"]
    real = {location: (folder / location).resolve() for location in {entry.value for entry in entries}}
    home = Path(os.path.commonpath([path.parent for path in real.values()] or [folder]))
    for entry in entries:
        entry.value = real[entry.value].relative_to(home).as_posix()
    return home


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for inner in subgraphs(node):
            yield from _tensors(inner)


def _rename_twins(nodes: Iterable[NodeProto]) -> None:
    """onnxruntime refuses two nodes of one name, though nothing refers to a node by name."""
    taken = set()
    for index, node in enumerate(nodes):
        if node.name and node.name in taken:
            node.name += f"#{index}"
        taken.add(node.name)
        for graph in subgraphs(node):
            _rename_twins(graph.node)
