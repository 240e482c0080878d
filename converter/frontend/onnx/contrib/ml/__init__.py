"""The ops of `ai.onnx.ml`, with onnxruntime's reading where ONNX leaves them open."""

from converter.frontend.onnx.contrib.ml import features, linear, support_vectors, trees  # noqa: F401
