"""Checks an output folder, while it is being written or later."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from converter.accuracy import CheckOptions, CheckResult, Provenance
from converter.accuracy.checking import check
from converter.accuracy.results import PIECES
from converter.errors import InvalidParameterError, InvalidProgramError, StorageError, context
from converter.export.folder import REPORT, read_report, write_report
from converter.frontend import hub, locate
from converter.pipeline.settings import Settings
from converter.pipeline.stages import Prepared, prepare
from converter.pipeline.writing import Writer
from converter.report.document import PAGE
from converter.scope import Plugin, load_passes


def check_prepared(
    prepared: Prepared, folder: Path, options: CheckOptions, writer: Writer, written_by: str | None = None
) -> CheckResult:
    rtol = writer.rtol if options.rtol is None else options.rtol
    options = replace(options, import_options=prepared.import_options, rtol=rtol)
    if writer.max_error:
        # Every block differs from its source on purpose, so only the outputs can be judged.
        options = replace(options, localise="never", max_error=None if options.has_tolerance else writer.max_error)
    provenance = Provenance(prepared.log, writer, prepared.passes.lowerings.keys(), written_by)
    return check(prepared.model, folder, options, provenance)


def check_folder(
    source: str | os.PathLike[str],
    folder: Path,
    options: CheckOptions,
    plugins: Sequence[Plugin] = (),
    *,
    html: bool = False,
    sample_files: Mapping[str, Any] | None = None,
) -> CheckResult:
    """Checks a folder that was written earlier, with the settings that its report records.

    Plugins are code, and a folder may come from anyone, so only those given here are loaded. `sample_files` says where
    the options' `inputs` and `expect` came from, for the command in the HTML report.
    """
    report = read_report(folder)
    try:
        recorded, files, emit = Settings.of(**report["settings"]), set(report["files"]), str(report["emit"])
        examples = {name: tuple(map(int, shape)) for name, shape in report.get("example_shapes", {}).items()}
    except (KeyError, TypeError, AttributeError, ValueError):
        raise InvalidProgramError(f"{folder / REPORT} is damaged. Convert the model again.") from None
    additions = {PIECES, *([PAGE] if html else [])}
    if clash := next((name for name in additions - files if (folder / name).exists()), None):
        raise InvalidParameterError(f"{folder / clash} was not written by ScopeFuse. Move it away first.")

    settings = replace(recorded, plugins=plugins)
    lacks_plugins = bool(recorded.plugins) and not plugins
    if lacks_plugins:
        settings, options = (
            replace(settings, enable=(), disable=(), exclude_scopes=()),
            replace(options, localise="never"),
        )
    if hub.is_address(source) and source == report.get("origin"):
        # The branch may have moved on since.
        source = locate(source, report.get("commit"))
    passes = load_passes(settings.plugins, settings.enable, settings.disable)
    flags = " ".join(f"--plugin {plugin}" for plugin in recorded.plugins)
    with context(f"{folder} was converted with {flags}") if lacks_plugins else nullcontext():
        writer = Writer(emit, passes, settings.options, options.inputs)
    sample = options.inputs[0] if options.inputs else None
    prepared = prepare(source, settings, sample, passes=passes, fixed_ranks=writer.fixed_ranks, example_shapes=examples)
    _require_same_interface(prepared, folder, [*report.get("inputs", ())], [*report.get("outputs", ())])
    writer.recall(prepared.model)
    checked = check_prepared(prepared, folder, options, writer, str(report.get("scopefuse")))
    if lacks_plugins:
        checked.notes.append(f"Only the outputs were compared. To compare scopes, load the same plugins: {flags}")
    if html:
        from converter.pipeline.reporting import Run, write_html

        run = Run(os.fspath(source), str(folder), emit, settings, options, sample_files or {}, only_checks=True)
        write_html(run, prepared, checked, folder)
    if added := {name for name in additions - files if (folder / name).exists()}:
        try:
            write_report(folder, report | {"files": sorted(files | added)})
        except OSError as error:
            raise StorageError(f"cannot write {folder / REPORT}: {error.strerror}") from None
    return checked


def _require_same_interface(prepared: Prepared, folder: Path, inputs: list[str], outputs: list[str]) -> None:
    model = prepared.model
    ours = [value.name for value in model.graph.inputs], list(dict.fromkeys(model.output_names))
    if ours != (inputs, outputs):
        raise InvalidParameterError(
            f"{folder} was converted from another model: it maps {inputs} to {outputs}, not {ours[0]} to {ours[1]}"
        )
