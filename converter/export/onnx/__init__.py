"""Fused ONNX: `standardiser` puts `forms` in place of composites, `writer` writes the files, `session` runs them."""

from converter.export.onnx.writer import write_onnx as write_onnx
