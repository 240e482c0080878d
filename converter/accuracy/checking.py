"""The check: the written files against the source model, on the same inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from converter.accuracy.cases import Case, NoReferenceError, is_telling, make_cases, untaken_branches, untested_outputs
from converter.accuracy.comparison import Limits, compare, is_within_noise, limits_for, shake, type_text, worst
from converter.accuracy.error_maps import error_map
from converter.accuracy.options import PROGRESS, CheckOptions, Provenance, Tensors
from converter.accuracy.phases import PHASE_IS_NOISE, after_phases
from converter.accuracy.randomness import random_values
from converter.accuracy.references import IMPORTER_UNCHECKED, lacks_tensorflow, open_reference
from converter.accuracy.results import CheckResult, Localisation, OutputResult, Verdict
from converter.accuracy.rounding import roundings
from converter.errors import (
    InvalidOptionError,
    LibraryLoadError,
    MissingFileError,
    ScopeFuseError,
    UnsupportedDeviceError,
)
from converter.export.format import NotRunnableHereError
from converter.export.onnx.session import first_line
from converter.graph.ir import Model

_NOT_ASKED = "--expect does not hold it"
_RANDOM = "it depends on a random op, and each runtime draws its own numbers"


def check(model: Model, folder: Path, options: CheckOptions, provenance: Provenance) -> CheckResult:
    """Runs the files in `folder`, which were written from `model`, and compares their outputs with the source's.

    A wrong or unrunnable result is a verdict. Only options and inputs that cannot be used raise an error.
    Localisation saves failing pieces in `folder`.
    """
    result, cases = _compare_outputs(model, folder, options, provenance)
    failed = result.verdict is Verdict.FAILED
    # To be far from a reference that is noise is no cause for doubt.
    telling = [output for output in result.outputs if not output.reason.startswith(PHASE_IS_NOISE)]
    doubted = [output.name for output in telling if not output.is_close and not options.has_tolerance]
    if cases and (options.localise == "always" or (options.localise == "on failure" and (failed or doubted))):
        from converter.accuracy.localisation import localise

        result.localisation = localise(model, folder, cases, result, options, provenance)
    if failed or not cases:
        return result
    found = result.localisation or Localisation(obstacle="the blocks were not compared")
    if found.faults and not options.has_tolerance:
        reason = f"the outputs are within their tolerance, but {found.faults[0].scope} is wrong"
        return replace(result, verdict=Verdict.FAILED, reason=reason)
    if doubted and found.obstacle:
        result.unchecked.append(f"output {doubted[0]!r} could hide a fault within its tolerance, and {found.obstacle}")
    if result.unchecked:
        others = f" ({len(result.unchecked) - 1} more parts went unchecked)" if len(result.unchecked) > 1 else ""
        return replace(result, verdict=Verdict.NOT_CHECKED, reason=result.unchecked[0] + others)
    return result


def _compare_outputs(
    model: Model, folder: Path, options: CheckOptions, provenance: Provenance
) -> tuple[CheckResult, list[Case]]:
    PROGRESS.info("Running the source model")
    unchecked: list[str] = []
    try:
        reference, cases = make_cases(model, options, provenance.writer, unchecked)
    except NoReferenceError as error:
        return CheckResult(Verdict.NOT_CHECKED, str(error)), []
    result = CheckResult(Verdict.FAILED, reference=reference, seed=options.seed, unchecked=unchecked)
    result.samples = [{name: type_text(tensor) for name, tensor in case.inputs.items()} for case in cases]
    result.generated_inputs = sorted({name for case in cases for name in case.generated})
    if lacks_tensorflow(model) and not options.expect:
        result.notes.append(IMPORTER_UNCHECKED)
    if options.max_error:
        result.notes.append("Relative errors are shares of each output's norm, or of the elements of an integer one.")

    rounding = roundings(model.graph)
    given: dict[str, Any] = {name: getattr(options, name) for name in ("atol", "rtol", "max_error", "top_k")}
    limits = {
        name: replace(limits_for(value, rounding[value]), **given)
        for name, value in zip(model.output_names, model.graph.outputs, strict=True)
    }
    PROGRESS.info("Compiling and running the written files")
    try:
        runner = provenance.open(folder, options)
        result.runtime = runner.description
        by_sample = [_compare_case(model, case, runner.run(case.inputs), limits, options) for case in cases]
    except NotRunnableHereError as error:
        return CheckResult(Verdict.NOT_CHECKED, str(error)), []
    except (InvalidOptionError, LibraryLoadError, MissingFileError, UnsupportedDeviceError):
        raise
    except ScopeFuseError as error:
        return replace(result, reason=f"the written files do not run: {first_line(error)}"), cases

    result.outputs = [_over_samples(results) for results in zip(*by_sample, strict=True)]
    constant = untested_outputs(model, cases)
    for output in result.outputs:
        if output.verdict is Verdict.PASSED and output.name in constant:
            output.verdict = Verdict.NOT_CHECKED
            output.reason = "every sample leaves it constant. Give --inputs that move it."
        if output.verdict is Verdict.NOT_CHECKED and output.reason not in (_NOT_ASKED, _RANDOM):
            result.unchecked.append(f"output {output.name!r}: {output.reason}")
    untaken = untaken_branches(model, cases).values()
    result.unchecked += [f"no sample was seen to take {name}. Give --inputs that do." for name in untaken]
    result.verdict, result.reason = _verdict(result.outputs)
    if options.timed_runs:
        from converter.runtime.commands import median_latency

        result.latency = median_latency(lambda: runner.run(cases[0].inputs), options.timed_runs)
    return result, cases


def _compare_case(
    model: Model, case: Case, got: Tensors, limits: Mapping[str, Limits], options: CheckOptions
) -> list[OutputResult]:
    random = random_values(model.graph, case.inputs)
    results = []
    for name, value in zip(model.output_names, model.graph.outputs, strict=True):
        unchecked = OutputResult(name, type_text(got.get(name)), Verdict.NOT_CHECKED)
        if name not in got:
            result = replace(unchecked, verdict=Verdict.FAILED, reason="the written files have no such output")
        elif name not in case.expected:
            result = replace(unchecked, reason=_NOT_ASKED)
        elif value in random:
            result = replace(unchecked, reason=_RANDOM)
        else:
            result = compare(name, got[name], case.expected[name], limits[name])
            if result.verdict is Verdict.FAILED and options.map_errors:
                result.error_map = error_map(got[name], case.expected[name], result)
            if result.verdict is Verdict.PASSED and not is_telling(case.expected[name]) and not value.is_constant:
                result = replace(unchecked, reason="the inputs leave it without a finite element. Give other --inputs.")
        results.append(result)
    if options.expect or options.has_tolerance:
        return results
    return _excuse_noise(model, case, results, limits, options)


def _excuse_noise(
    model: Model, case: Case, results: list[OutputResult], limits: Mapping[str, Limits], options: CheckOptions
) -> list[OutputResult]:
    """Where the source cancels its own digits, the reference is no more right than we are, and nothing can be said."""
    noisy = after_phases(model.graph)
    phased = {name for name, value in zip(model.output_names, model.graph.outputs, strict=True) if value in noisy}

    def is_doubtful(result: OutputResult) -> bool:
        may_be_noise = result.name in phased or not limits[result.name].rounding.jumps
        return result.verdict is Verdict.FAILED and bool(result.max_abs_error) and may_be_noise

    if not any(map(is_doubtful, results)):
        return results
    try:
        with open_reference(model, options) as reference:
            shaken = reference.run(shake(case.inputs))
    except ScopeFuseError:
        return results
    for result in filter(is_doubtful, results):
        wanted = case.expected[result.name]
        noise = compare(result.name, shaken[result.name], wanted, limits[result.name])
        moves = f"the reference itself moves by {noise.max_abs_error or 0:.1e} when its inputs change in the last bit"
        if result.name in phased and noise.verdict is Verdict.FAILED and noise.max_abs_error:
            result.verdict = Verdict.NOT_CHECKED
            result.reason = f"{PHASE_IS_NOISE}: {moves}. `convert-model check` compares each block on its own."
        elif is_within_noise(result, noise):
            result.verdict = Verdict.NOT_CHECKED
            result.reason = f"{moves}, so it cannot judge an error of this size. Try other --inputs."
    return results


def _over_samples(results: Sequence[OutputResult]) -> OutputResult:
    numbered = [replace(result, sample=index) for index, result in enumerate(results)]
    return worst([result for result in numbered if result.verdict is not Verdict.NOT_CHECKED] or numbered)


def _verdict(outputs: Sequence[OutputResult]) -> tuple[Verdict, str]:
    if failed := [output for output in outputs if output.verdict is Verdict.FAILED]:
        others = f" ({len(failed) - 1} more outputs failed)" if len(failed) > 1 else ""
        return Verdict.FAILED, f"output {failed[0].name!r}: {failed[0].reason}{others}"
    unchecked = [output for output in outputs if output.verdict is Verdict.NOT_CHECKED]
    if unchecked and len(unchecked) == len(outputs):
        return Verdict.NOT_CHECKED, f"output {unchecked[0].name!r}: {unchecked[0].reason}"
    return Verdict.PASSED, f"{len(unchecked)} of {len(outputs)} outputs went unchecked" if unchecked else ""
