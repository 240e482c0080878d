"""Runs an ONNX file on onnxruntime."""

import ctypes
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from converter.graph.evaluate import EvaluationError, open_session
from converter.graph.schemas import onnx_type

_NUMPY_TYPES = "bool string float double float16 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()


class OnnxSession:
    """An ONNX model with graph optimisation off, whose weights stay mapped from their files. Raises EvaluationError."""

    def __init__(self, model: Path | bytes, data_folder: Path | None = None) -> None:
        try:
            # Each thread sums its own share of the trees, so their number would decide ties between classes.
            votes = b"TreeEnsembleClassifier" in (model if isinstance(model, bytes) else model.read_bytes())
            self._session = open_session(model, threads=int(votes), data_folder=data_folder)
        except Exception as error:  # onnxruntime's exceptions have no base class of their own
            raise EvaluationError(first_line(error)) from None

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        taken = {info.name: feeds[info.name] for info in inputs if info.name in feeds}
        types = [info.type[len("tensor(") : -1] for info in (*inputs, *outputs) if info.type.startswith("tensor(")]
        try:
            if all(name in _NUMPY_TYPES for name in types):
                results = self._session.run(None, taken)
            else:
                wrapped = {name: _to_ort(array) for name, array in taken.items()}
                results = [_from_ort(result) for result in self._session.run_with_ort_values(None, wrapped)]
        except Exception as error:
            raise EvaluationError(first_line(error)) from None
        return {info.name: result for info, result in zip(outputs, results, strict=True)}


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:600]


def _to_ort(array: np.ndarray) -> Any:
    from onnxruntime import OrtValue

    if array.dtype.name in ("float32", "float64", *_NUMPY_TYPES):
        return OrtValue.ortvalue_from_numpy(array)
    bits = np.array(array, order="C").view(f"u{array.itemsize}")
    return OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx_type(array.dtype))


def _from_ort(value: Any) -> np.ndarray:
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=raw))
