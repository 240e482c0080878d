"""Gathers what the HTML report says of a run, beyond the result of its check."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from converter.accuracy import CheckOptions, CheckResult
from converter.export.format import FORMATS, options_of
from converter.fusion import EVERY_PASS, FusionLog
from converter.pipeline.settings import Settings
from converter.pipeline.stages import Prepared, prepare
from converter.report.document import PAGE
from converter.report.html import write_conversion
from converter.report.invocation import Invocation
from converter.report.page import ModelView, Withheld, model_view
from converter.transform.base import TRANSFORMS


@dataclass(frozen=True)
class Run:
    """What the user asked for."""

    source: str
    output: str
    emit: str
    settings: Settings
    options: CheckOptions
    given: Mapping[str, Any]
    """Arguments of `convert` that the settings and options no longer hold as they were typed, such as `inputs`."""
    only_checks: bool = False


def view_of(run: Run, prepared: Prepared, checked: CheckResult) -> ModelView:
    misses = _fused_again(prepared, run.settings, passes=prepared.passes, explain=EVERY_PASS).misses
    withheld = _withheld(prepared, run.settings)
    return model_view(
        prepared.model, replace(prepared.log, misses=misses), checked, _invocation(run, prepared), withheld
    )


def write_html(run: Run, prepared: Prepared, checked: CheckResult, folder: Path) -> None:
    write_conversion(folder / PAGE, view_of(run, prepared, checked))


def _withheld(prepared: Prepared, settings: Settings) -> list[Withheld]:
    passes = prepared.passes
    disabled_as = {
        name: given
        for name, known in passes.known.items()
        for given in settings.disable
        if given in (name, known.instance.family) and known.instance not in passes.passes
    }
    fusions = _fused_again(prepared, replace(settings, disable=())).fusions if disabled_as else []
    return [Withheld(fusion, disabled_as[fusion.pass_name]) for fusion in fusions if fusion.pass_name in disabled_as]


def _fused_again(prepared: Prepared, settings: Settings, **options: Any) -> FusionLog:
    """The conversion itself does not ask why, so that it and its time are the same with and without a report."""
    assert prepared.model.path is not None
    imported = prepared.import_options
    return prepare(prepared.model.path, settings, imported.frozen, **options, **vars(imported)).log


def _invocation(run: Run, prepared: Prepared) -> Invocation:
    options, plugins = run.options, prepared.passes.others
    of_check = {name: getattr(options, name) for name in ("samples", "seed", "atol", "rtol", "kernels")}
    if options.inputs:
        del of_check["samples"]
    arguments = {"emit": run.emit, **run.settings.as_json(), "plugins": run.settings.plugins, **of_check}
    output_format = FORMATS.by_name(plugins)[run.emit].item
    steps = [output_format, *(TRANSFORMS.by_name(plugins)[name].item for name in output_format.transforms)]
    format_options = {name for step in steps for name in options_of(step)}
    return Invocation(
        run.source, run.output, {**arguments, "arch": options.target, **run.given}, run.only_checks, format_options
    )
