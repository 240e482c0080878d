"""`--emit onnx`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from converter.errors import InvalidOptionError
from converter.export.format import OutputFormat, Runner, register_format

if TYPE_CHECKING:
    from converter.graph.ir import Model


@register_format("onnx")
class OnnxFormat(OutputFormat):
    """`model.onnx` and its external data."""

    transforms = ("standard_ops",)
    runs_bfloat16 = False

    def write(self, model: "Model", folder: Path) -> None:
        from converter.export.onnx.writer import write_onnx
        from converter.graph.ir import FUSED_DOMAIN

        if foreign := next((n for n in model.graph.walk() if n.is_fused and n.domain != FUSED_DOMAIN), None):
            raise InvalidOptionError(f"fused ONNX cannot hold a back end's {foreign.definition}. Leave out --mapping.")
        write_onnx(model, folder)

    def open(self, folder: Path, **compile_options: Any) -> Runner:
        from converter.export.onnx.session import OnnxSession

        return Runner("model.onnx on onnxruntime", OnnxSession(folder / "model.onnx"))
