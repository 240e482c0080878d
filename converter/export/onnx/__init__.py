"""Fused ONNX: `standardiser` puts `forms` in place of composites, `writer` writes the files, `session` runs them."""
