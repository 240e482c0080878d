"""`--emit stablehlo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from converter.export.format import Runner, register_format
from converter.export.formats.hlir import HlirFormat

if TYPE_CHECKING:
    from converter.graph.ir import Model


@register_format("stablehlo")
class StableHloFormat(HlirFormat):
    """HLIR as the portable artifact `model.mlirbc`, and `weights.safetensors`."""

    stablehlo_version: Annotated[str, "With --emit stablehlo: the oldest StableHLO that must read it."] = "1.0.0"

    def write(self, model: "Model", folder: Path) -> None:
        from converter.export import portable
        from converter.export.lowered import lowered
        from converter.export.weights import write_weights

        portable.require_known(self.stablehlo_version)
        with lowered(model, self.lowerings) as (module, weights):
            (folder / "model.mlirbc").write_bytes(portable.serialised(module, self.stablehlo_version))
        write_weights(weights, folder / "weights.safetensors")
        self.details["StableHLO version"] = self.stablehlo_version

    def open(self, folder: Path, **compile_options: Any) -> Runner:
        from converter.export import portable
        from converter.runtime import Executor, Program
        from converter.runtime.storage.files import reading
        from converter.runtime.storage.tensors import StoredTensors, verify_checksum

        with reading(path := folder / "model.mlirbc"):
            text = portable.deserialised(path.read_bytes())
        verify_checksum(weights := folder / "weights.safetensors")
        # Another compiler has none of our kernels, so the decompositions are what must be right.
        compile_options["kernels"] = False
        program = Program(text, StoredTensors(weights, "a weights file")).compile(**compile_options)
        executor = Executor(program)
        return Runner(f"model.mlirbc on {program.options.arch}", lambda feeds: executor.run(dict(feeds)))
