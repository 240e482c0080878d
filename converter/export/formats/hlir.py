"""`--emit hlir`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from converter.export.format import OutputFormat, Runner, register_format

if TYPE_CHECKING:
    from converter.graph.ir import Model


@register_format("hlir")
class HlirFormat(OutputFormat):
    """`model.mlir` and `weights.safetensors`."""

    transforms = ("expand_functions",)
    fixed_ranks = True

    def write(self, model: "Model", folder: Path) -> None:
        from converter.export.weights import write_weights
        from converter.lowering import lower

        builder, weights = lower(model, self.lowerings)
        (folder / "model.mlir").write_text(builder.text, encoding="ascii")
        write_weights(weights, folder / "weights.safetensors")

    def open(self, folder: Path, **compile_options: Any) -> Runner:
        from converter.runtime import Executor, Program
        from converter.runtime.storage.tensors import verify_checksum

        program = Program.from_folder(folder).compile(**compile_options)
        verify_checksum(folder / "weights.safetensors")
        executor = Executor(program)
        return Runner(f"model.mlir on {program.options.arch}", lambda feeds: executor.run(dict(feeds)))
