"""The ops that onnxruntime's tools write, and those of ai.onnx.ml, spelled in standard ONNX ops."""

from converter.frontend.onnx.contrib import (  # noqa: F401
    activations,
    attention,
    decoding,
    experts,
    group_query,
    linear,
    ml,
    norms,
    quantized,
    small,
    state_space,
)
from converter.frontend.onnx.contrib.registry import CONTRIB, KEPT_WHOLE, expanded

__all__ = ["CONTRIB", "KEPT_WHOLE", "expanded"]
