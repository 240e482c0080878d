"""`--emit iree`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from converter.export.format import Runner, register_format
from converter.export.formats.hlir import HlirFormat

if TYPE_CHECKING:
    from converter.graph.ir import Model


@register_format("iree")
class IreeFormat(HlirFormat):
    """`model.vmfb` and `weights.irpa`, for IREE's runtime."""

    arch: Annotated[str, "With --emit iree: the target, such as iree-aarch64:cortex-a76. Default: this processor."] = (
        "iree-cpu"
    )

    def write(self, model: "Model", folder: Path) -> None:
        from converter.export.iree.writer import iree_target, write_iree
        from converter.export.lowered import lowered

        target = iree_target(self.arch)
        with lowered(model, self.lowerings) as (module, weights):
            conditions = write_iree(module, weights, target, folder, self.samples)
        self.details["compiled for"] = f"{target.name}:{target.processor}"
        if conditions:
            self.details["sizes that it takes"] = conditions

    def open(self, folder: Path, **compile_options: Any) -> Runner:
        from converter.export.iree.writer import open_iree

        return open_iree(folder)
