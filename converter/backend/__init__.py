"""ScopeFuse as an `onnx.backend`: each model is converted, written, read back and compiled on XLA."""

from converter.backend.adapter import Backend

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]
__members__ = {"Backend": "prepare run_node supports_device"}
