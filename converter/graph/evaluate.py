"""Runs a small graph on onnxruntime, with optimisation off."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from converter.dims import Dim
from converter.errors import InternalError
from converter.graph import byte_products
from converter.graph.ir import Graph
from converter.graph.to_onnx import Serialiser

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


class EvaluationError(InternalError):
    """onnxruntime cannot run an op of the graph, or rejects it or its inputs."""


def open_session(model: bytes | Path, *, threads: int = 0, data_folder: Path | None = None) -> "InferenceSession":
    """A quiet session without onnxruntime's own fusions or saturating sums, which change the results of some models."""
    data = model if isinstance(model, bytes) else model.read_bytes()
    if byte_products.may_multiply_bytes(data) and _saturates():
        data_folder = data_folder if isinstance(model, bytes) else model.parent
        parsed = onnx.load_model_from_string(data)
        byte_products.make_unsigned(parsed.graph)
        model = parsed.SerializeToString()
    return _plain_session(model, threads, data_folder)


@cache
def _saturates() -> bool:
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        g (uint8[8, 16] a, int8[16, 16] b) => (int32[8, 16] y) { y = MatMulInteger(a, b) }""")
    feeds = {"a": np.full((8, 16), 255, np.uint8), "b": np.full((16, 16), 127, np.int8)}
    return bool(np.any(_plain_session(model.SerializeToString(), 1, None).run(None, feeds)[0] != 16 * 255 * 127))


def _plain_session(model: bytes | Path, threads: int, data_folder: Path | None) -> "InferenceSession":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    # Weights stay mapped from their files, not packed into copies.
    options.add_session_config_entry("session.disable_prepacking", "1")
    # Buffers are reused by the names of dimensions, which exporters often get wrong. The arena never gives back.
    options.enable_mem_reuse = options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    if data_folder is not None:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(data_folder))
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


class _DistinctDimensions(Serialiser):
    """onnxruntime shares memory between tensors whose dimensions have the same names, and fails if they differ."""

    def dimension_name(self, size: Dim) -> str:
        return str(size)


class Evaluator:
    """A graph that is loaded once and run many times. It raises EvaluationError."""

    def __init__(self, graph: Graph) -> None:
        model = _DistinctDimensions().model(graph)
        self._names = [info.name for info in model.graph.input]
        try:
            self._session = open_session(model.SerializeToString(), threads=1)
        except Exception as error:  # onnxruntime's exceptions have no base class of their own
            raise EvaluationError(str(error)) from None

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        try:
            return self._session.run(None, dict(zip(self._names, map(np.asarray, inputs), strict=True)))
        except Exception as error:
            raise EvaluationError(str(error)) from None


def evaluate(graph: Graph, inputs: Sequence[np.ndarray]) -> list[Any]:
    """The outputs of a graph, given one array for each of its inputs."""
    return Evaluator(graph)(inputs)
