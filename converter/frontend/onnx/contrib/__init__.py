"""The ops that onnxruntime's tools write, and those of ai.onnx.ml, spelled in standard ONNX ops."""

from converter.frontend.onnx.contrib import activations, attention, group_query, linear, ml, norms, quantized  # noqa: F401
from converter.frontend.onnx.contrib.registry import CONTRIB, expanded

__all__ = ["CONTRIB", "expanded"]
