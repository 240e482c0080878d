"""`--emit savedmodel`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from converter.export.format import Runner, register_format, requiring_extra
from converter.export.formats.hlir import HlirFormat

if TYPE_CHECKING:
    from converter.graph.ir import Model


@register_format("savedmodel")
class SavedModelFormat(HlirFormat):
    """A TensorFlow SavedModel whose signature `serving_default` calls the module through XLA."""

    def write(self, model: "Model", folder: Path) -> None:
        from converter.export.lowered import lowered

        with requiring_extra("tensorflow"):
            from converter.export.saved_model import write_saved_model
        with lowered(model, self.lowerings) as (module, weights):
            if renamed := write_saved_model(module, weights, folder):
                self.details["renamed inputs"] = renamed

    def open(self, folder: Path, **compile_options: Any) -> Runner:
        with requiring_extra("tensorflow"):
            from converter.export.saved_model import open_saved_model
        return open_saved_model(folder)
