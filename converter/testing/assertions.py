"""Converts a model with one more pass, and checks both what the pass did and the numbers."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import onnx

from converter.accuracy import Verdict
from converter.fusion import Fusion, Refusal
from converter.fusion.log import Stage
from converter.pipeline import Settings, convert, prepare
from converter.scope import ScopeBasePass

TestModel: TypeAlias = str | os.PathLike[str] | onnx.ModelProto
"""A file, a message, or a model in ONNX's text syntax, which starts with `<`."""


def assert_fuses(
    model: TestModel, scope_pass: type[ScopeBasePass] | ScopeBasePass, *, count: int | None = None, **options: Any
) -> list[Fusion]:
    """The pass makes `count` fusions, or at least one, and the accuracy check passes. `options` go to `convert`."""
    __tracebackhide__ = True
    fusions, _, story = _trial(model, scope_pass, options)
    if len(fusions) != count if count is not None else not fusions:
        wanted = "at least 1" if count is None else count
        raise AssertionError(f"{scope_pass.name} made {len(fusions)} fusions, not {wanted}{story}")
    return fusions


def assert_refuses(
    model: TestModel, scope_pass: type[ScopeBasePass] | ScopeBasePass, *, stage: Stage | None = None, **options: Any
) -> list[Refusal]:
    """The pass makes no fusion, and is refused at `stage` if one is given. The accuracy check passes."""
    __tracebackhide__ = True
    fusions, refusals, story = _trial(model, scope_pass, options)
    if fusions:
        raise AssertionError(f"{scope_pass.name} fused {', '.join(fusion.scope for fusion in fusions)}")
    if stage is not None and not any(refusal.stage == stage for refusal in refusals):
        raise AssertionError(f"{scope_pass.name} was not refused at the stage {stage!r}{story}")
    return refusals


def _trial(
    model: TestModel, scope_pass: type[ScopeBasePass] | ScopeBasePass, options: dict[str, Any]
) -> tuple[list[Fusion], list[Refusal], str]:
    """The pass's fusions and refusals, and its reasons as text. Fails if it raised, or if the numbers changed."""
    __tracebackhide__ = True
    given = Settings.of(plugins=options.get("plugins"), enable=options.get("enable"))
    options = options | {"plugins": [*given.plugins, scope_pass], "enable": [*given.enable, scope_pass.name]}
    with TemporaryDirectory() as folder:
        if isinstance(model, str) and model.lstrip().startswith("<"):
            model = onnx.parser.parse_model(model)
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, path := Path(folder, "model.onnx"))
            model = path
        conversion = convert(model, Path(folder, "output"), **options)
        fusions = [fusion for fusion in conversion.fusions if fusion.pass_name == scope_pass.name]
        refusals = [refusal for refusal in conversion.refusals if refusal.pass_name == scope_pass.name]
        reasons = refusals
        if not fusions and not refusals and not options.get("freeze"):
            reasons = prepare(model, _settings(options), explain=scope_pass.name).log.misses[:3]
    story = "".join(f"\n  {reason.scope}: {reason.stage}: {reason.reason}" for reason in reasons)
    if any(refusal.stage == "error" for refusal in refusals):
        raise AssertionError(f"{scope_pass.name} raised an exception{story}")
    if options.get("check", True) and conversion.check.verdict is not Verdict.PASSED:
        raise AssertionError(f"the accuracy check did not pass: {conversion.check}")
    return fusions, refusals, story


def _settings(options: dict[str, Any]) -> Settings:
    return Settings.of(**{name: given for name, given in options.items() if name in Settings.__dataclass_fields__})
