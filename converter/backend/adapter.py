"""The interface of `onnx.backend.base`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.backend import base

from converter import pipeline
from converter.backend.deciding import deciding_inputs
from converter.errors import (
    InvalidParameterError,
    UnsupportedDataTypeError,
    UnsupportedDeviceError,
    UnsupportedOpError,
)
from converter.graph.schemas import NEWEST_OPSET
from converter.runtime import Executor, Program


def compile_model(model: ModelProto, **options: Any) -> Executor:
    """Saves the model, converts it with these options of `converter.convert`, and compiles the output folder."""
    with TemporaryDirectory() as scratch:
        source, folder = Path(scratch, "model.onnx"), Path(scratch, "out")
        onnx.save(model, source)
        pipeline.convert(source, folder, check=False, **options)
        stored = Program.from_folder(folder)
        # The weights would otherwise be read at the first run, when the folder is gone.
        return Executor(Program(stored.text, {key: np.array(x) for key, x in stored.weights.items()}).compile())


class PreparedModel(base.BackendRep):
    """Converted as it is declared, if that can be done. Else each run pins the shapes and freezes axes and sizes."""

    def __init__(self, model: ModelProto) -> None:
        self._model = model
        initialised = {tensor.name for tensor in model.graph.initializer}
        self._inputs = {value.name: value for value in model.graph.input if value.name not in initialised}
        self._deciding = deciding_inputs(model) & self._inputs.keys()
        self._specialised: tuple[object, Executor] | None = None
        try:
            self._general: Executor | None = compile_model(model)
        except (UnsupportedOpError, InvalidParameterError):
            if not self._deciding and all(map(_is_pinned, self._inputs.values())):
                raise
            self._general = None

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes an array, a list of them, or a dict by name. The outputs can be indexed by position or by name."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(listed) != len(self._inputs):
                raise InvalidParameterError(f"the model takes the inputs {list(self._inputs)}, but got {len(listed)}")
            inputs = dict(zip(self._inputs, listed, strict=True))
        feeds = {name: numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for name, x in inputs.items()}
        executor = self._general or self._specialise(feeds)
        results = executor.run({name: x for name, x in feeds.items() if self._general or name not in self._deciding})
        names = [value.name for value in self._model.graph.output]
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))

    def _specialise(self, feeds: Mapping[str, Any]) -> Executor:
        if missing := sorted(self._inputs.keys() - feeds.keys()):
            raise InvalidParameterError(f"the inputs {missing} are missing")
        frozen = {name: np.asarray(feeds[name]) for name in self._deciding}
        shapes = {name: np.shape(x) for name, x in feeds.items() if name not in frozen}
        key = shapes, {name: (x.shape, x.tobytes()) for name, x in frozen.items()}
        if self._specialised is None or self._specialised[0] != key:
            self._specialised = key, compile_model(self._model, input_shapes=shapes, freeze=list(frozen), inputs=frozen)
        return self._specialised[1]


def _is_pinned(value: onnx.ValueInfoProto) -> bool:
    tensor = value.type.tensor_type
    return tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in ("CPU", "CPU:0")

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise UnsupportedDeviceError(f"converter.backend runs on 'CPU', not on {device!r}")
        for value in model.graph.input:
            if (kind := value.type.WhichOneof("value")) not in ("tensor_type", None):
                raise UnsupportedDataTypeError(f"HLIR cannot hold the input {value.name!r}, which is of {kind}")
        return PreparedModel(model)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`inputs` has one array for each input that the node names. `opset_version` defaults to the newest."""
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opsets = {node.domain: 1, "": kwargs.get("opset_version", NEWEST_OPSET)}
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()])
        return cls.prepare(model, device).run(feeds)
