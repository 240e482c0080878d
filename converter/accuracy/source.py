"""Cuts parts out of an ONNX file as it was written, so that they owe nothing to the importer."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data

from converter.agreement.inputs import shaken
from converter.export.onnx.session import OnnxSession
from converter.frontend.onnx.loader import read
from converter.frontend.onnx.ordering import reads, subgraphs
from converter.frontend.wire import span_of
from converter.graph.schemas import onnx_type

_LEAST_MAPPED = 1 << 16
"""Shape inference cannot read external data, so what could be a list of sizes is copied."""


class OnnxSource:
    """Weights are never read, only referred to: those inside the file as if they were external data."""

    def __init__(self, path: Path) -> None:
        self._model = read(path)
        self.folder = _locate_tensors(self._model, path)
        for nodes in (self._model.graph.node, *(function.node for function in self._model.functions)):
            _mend(nodes)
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
        # onnxruntime cannot infer the element type of some of its own ops' results.
        declared = {info.name: info.type.tensor_type.elem_type for info in (*graph.value_info, *graph.output)}
        for info in part.graph.output:
            if declared.get(info.name) and not info.type.WhichOneof("value") and self._is_of_contrib_op(info.name):
                info.type.tensor_type.elem_type = declared[info.name]
        return part

    def _is_of_contrib_op(self, name: str) -> bool:
        return name in self._producers and self._producers[name].domain == "com.microsoft"

    def session(self, part: ModelProto) -> OnnxSession:
        return OnnxSession(part.SerializeToString(), self.folder)

    def save(self, part: ModelProto, path: Path) -> None:
        """Writes a part with its weights inside."""
        onnx.load_external_data_for_model(part, str(self.folder))
        path.write_bytes(part.SerializeToString())


def with_shaken_constants(part: ModelProto, random: np.random.Generator) -> ModelProto:
    """A copy with other last bits in the float32 constants that it holds itself, such as the scales of quantisers."""
    copy = ModelProto.FromString(part.SerializeToString())
    for tensor, _ in _tensors(copy):
        if tensor.data_type == TensorProto.FLOAT and not tensor.external_data:
            tensor.CopyFrom(numpy_helper.from_array(shaken(numpy_helper.to_array(tensor), random), tensor.name))
    return copy


def described(name: str, tensor: Any = None, *, with_shape: bool = False) -> ValueInfoProto:
    """Declares a tensor like this one. An output needs no more than its name."""
    if tensor is None:
        return ValueInfoProto(name=name)
    if isinstance(tensor, list):
        return helper.make_tensor_sequence_value_info(name, onnx_type(tensor[0].dtype if tensor else np.float32), None)
    return helper.make_tensor_value_info(name, onnx_type(tensor.dtype), tensor.shape if with_shape else None)


def _locate_tensors(model: ModelProto, path: Path) -> Path:
    """Points large tensors at their real files, and returns the folder that their locations now start from.

    The Hugging Face cache is made of links, which onnxruntime follows only for a model that it reads from a file.
    """
    entries = []
    with path.open("rb") as file:
        for tensor, is_initializer in _tensors(model):
            if (span := span_of(tensor.raw_data)) and is_initializer and span.length >= _LEAST_MAPPED:
                set_external_data(tensor, path.name, *span)
                tensor.ClearField("raw_data")
            elif span:
                file.seek(span.offset)
                tensor.raw_data = file.read(span.length)
            entries += [entry for entry in tensor.external_data if entry.key == "location"]
    real = {location: (path.parent / location).resolve() for location in {entry.value for entry in entries}}
    home = Path(os.path.commonpath([file.parent for file in real.values()] or [path.parent]))
    for entry in entries:
        entry.value = real[entry.value].relative_to(home).as_posix()
    return home


def _tensors(message: Message) -> Iterator[tuple[TensorProto, bool]]:
    """Every tensor in a message, and whether it is an initializer."""
    for field, contents in message.ListFields():
        if field.type == field.TYPE_MESSAGE and field.name != "value_info":
            for item in [contents] if isinstance(contents, Message) else contents:
                yield from [(item, field.name == "initializer")] if isinstance(item, TensorProto) else _tensors(item)


def _mend(nodes: Iterable[NodeProto]) -> None:
    taken = set()
    for index, node in enumerate(nodes):
        # onnxruntime refuses two nodes of one name, though nothing refers to a node by name.
        if node.name and node.name in taken:
            node.name += f"#{index}"
        taken.add(node.name)
        # This attribute lets it round the activations to 8 bits, which is no part of what the model means.
        for attribute in node.attribute if node.op_type in ("MatMulNBits", "QMoE") else ():
            if attribute.name == "accuracy_level":
                attribute.i = 0
        for graph in subgraphs(node):
            _mend(graph.node)
