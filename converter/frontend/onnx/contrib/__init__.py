"""The ops that onnxruntime's optimisers and quantisers write into models, spelled in standard ONNX ops."""

from converter.frontend.onnx.contrib import activations, attention, group_query, linear, norms, quantized  # noqa: F401
from converter.frontend.onnx.contrib.registry import CONTRIB, expanded

__all__ = ["CONTRIB", "expanded"]
