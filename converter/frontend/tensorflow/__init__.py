"""Imports frozen TensorFlow graphs and SavedModels, without TensorFlow."""

from pathlib import Path

from converter.frontend.options import ImportOptions
from converter.frontend.tensorflow.formats import recognises
from converter.graph.ir import Model

__all__ = ["load", "recognises"]


def load(path: Path, options: ImportOptions) -> Model:
    """The part of a GraphDef or SavedModel that the outputs need, in ONNX's vocabulary."""
    # Converting an ONNX model must not pay for TensorFlow's messages.
    from converter.frontend.tensorflow import importer

    return importer.load(path, options)
