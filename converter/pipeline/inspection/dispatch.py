"""Tells a source model from what ScopeFuse wrote."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from converter.errors import ScopeFuseError
from converter.export.folder import is_output_folder
from converter.frontend import hub, locate, models_in
from converter.pipeline.conversion import read_samples
from converter.pipeline.inspection.sources import inspect_source
from converter.pipeline.inspection.written import inspect_binary, inspect_folder
from converter.pipeline.settings import Settings
from converter.report.inspection import Inspection
from converter.runtime.storage.binary import is_binary


def inspect(source: str, inputs: Sequence[Path] | None = None, **flags: Any) -> list[Inspection]:
    """One result for each model. `flags` are those of `Settings`."""
    settings = Settings.of(**flags)
    options = replace(settings.import_options(next(iter(read_samples(inputs)), None)), fixed_ranks=True)
    if hub.is_address(source):
        path = hub.fetch(source, with_data=False)
        return [replace(inspect_source(path, replace(options, without_data=True), settings.plugins), path=source)]
    path = Path(source).expanduser()
    if path.name == "model.mlir" or is_output_folder(path) or (path / "model.mlir").is_file():
        return [inspect_folder(path if path.is_dir() else path.parent)]
    if path.is_file() and is_binary(path):
        return [inspect_binary(path)]
    if len(models := models_in(path)) > 1:

        def one_of_several(model: Path) -> Inspection:
            try:
                return inspect_source(model, options, settings.plugins)
            except ScopeFuseError as error:
                return Inspection(str(model), "unreadable", converts=False, problem=str(error))

        return list(map(one_of_several, models.values()))
    if not models and (written := sorted(filter(is_output_folder, path.glob("*/")))):
        return list(map(inspect_folder, written))
    return [inspect_source(locate(source), options, settings.plugins)]
