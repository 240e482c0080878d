"""Loads ONNX files."""

from converter.frontend.onnx.functions import expand_functions
from converter.frontend.onnx.loader import external_files, load, read

__all__ = ["expand_functions", "external_files", "load", "read"]
