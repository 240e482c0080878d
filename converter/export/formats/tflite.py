"""`--emit tflite`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from converter.export.format import OutputFormat, Runner, register_format, requiring_extra

if TYPE_CHECKING:
    from converter.graph.ir import Model


@register_format("tflite")
class TfliteFormat(OutputFormat):
    """`model.tflite`, for LiteRT."""

    transforms = ("litert_composites", "expand_functions")
    fixed_ranks = True
    runs_bfloat16 = False

    def write(self, model: "Model", folder: Path) -> None:
        from converter.export.lowered import lowered

        with requiring_extra("tflite"):
            from converter.export.tflite.writer import write_tflite
        with lowered(model, self.lowerings) as (module, weights):
            write_tflite(module, weights, folder / "model.tflite")

    def open(self, folder: Path, **compile_options: Any) -> Runner:
        with requiring_extra("tflite"):
            from converter.export.tflite.writer import open_tflite
        return open_tflite(folder / "model.tflite")
