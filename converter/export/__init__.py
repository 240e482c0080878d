"""Output formats: how a model is written into its folder, and how the check runs it from there."""

from converter.export.format import OutputFormat, Runner, register_format
from converter.export.formats.hlir import HlirFormat
from converter.export.formats.onnx import OnnxFormat

__all__ = ["HlirFormat", "OnnxFormat", "OutputFormat", "Runner", "register_format"]
__members__ = {
    "OutputFormat": "details fixed_ranks lowerings max_error open rtol runs_bfloat16 samples transforms write",
    "Runner": "__init__ description run",
}
