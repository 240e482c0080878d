"""ScopeFuse: converts ONNX and TensorFlow models to HLIR, with their blocks fused and their numbers checked."""

from typing import TYPE_CHECKING, Any

from converter.version import __version__

if TYPE_CHECKING:
    from converter.pipeline import Conversion, convert

__all__ = ["Conversion", "__version__", "convert"]


def __getattr__(name: str) -> Any:
    # On first use, so that `convert-model --help` and the runtime do not pay for the converter's imports.
    if name in ("Conversion", "convert"):
        from converter import pipeline

        return getattr(pipeline, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
