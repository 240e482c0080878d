"""`converter.convert`: the whole path from a model file to a checked output folder."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

from onnx import ModelProto

from converter.accuracy import CheckOptions, CheckResult, Verdict
from converter.errors import InvalidOptionError, reporting_memory
from converter.export import folder, publishing
from converter.frontend import hub, locate
from converter.frontend.cache import commit_of
from converter.graph.advice import completing_flags
from converter.graph.requirements import restrictions
from converter.pipeline.in_memory import InMemory, taking_models_in_memory
from converter.pipeline.settings import Names, Settings, Shapes
from converter.pipeline.source_files import SourceFiles
from converter.pipeline.stages import count_nodes, prepare
from converter.pipeline.writing import Writer
from converter.report.document import Conversion, NodeCounts
from converter.scope import Plugin, load_passes

PathLike: TypeAlias = str | os.PathLike[str]
Sample: TypeAlias = PathLike | Mapping[str, Any]


@reporting_memory()
@taking_models_in_memory
def convert(
    model: PathLike | bytes | ModelProto,
    output: PathLike | None = None,
    *,
    emit: str = "hlir",
    contrib_ops: bool = False,
    input_shapes: Shapes | None = None,
    in_nodes: Names | None = None,
    out_nodes: Names | None = None,
    freeze: Names | None = None,
    signature: str | None = None,
    plugins: Plugin | Iterable[Plugin] | None = None,
    enable: Names | None = None,
    disable: Names | None = None,
    exclude_scopes: Names | None = None,
    check: bool = True,
    inputs: Sample | Sequence[Sample] | None = None,
    expect: Sample | Sequence[Sample] | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    seed: int = 0,
    kernels: bool = True,
    html: bool = False,
    **step_options: Any,
) -> Conversion:
    """Converts a model file, a SavedModel, an `hf://` address, bytes or a ModelProto into `output`, and checks it.

    The arguments are the flags of `convert-model`, with those that transforms and formats add. A failed check raises
    nothing: see `Conversion.ok`. It leaves an earlier output as it was, and writes to `<output>.failed` instead. All
    else raises a `ScopeFuseError`.
    """
    if expect and not check:
        raise InvalidOptionError("--expect gives the outputs to check against, so it cannot go with --no-check")
    settings = Settings.of(
        input_shapes=input_shapes,
        in_nodes=in_nodes,
        out_nodes=out_nodes,
        freeze=freeze,
        signature=signature,
        plugins=plugins,
        enable=enable,
        disable=disable,
        exclude_scopes=exclude_scopes,
        contrib_ops=contrib_ops,
        **step_options,
    )
    options = CheckOptions(
        read_samples(inputs),
        read_samples(expect),
        seed=seed,
        atol=atol,
        rtol=rtol,
        kernels=kernels,
        localise="always" if html else "on failure",
        accumulate=html,
        map_errors=html,
    )
    passes = load_passes(settings.plugins, settings.enable, settings.disable)
    writer = Writer(emit, passes, settings.options, options.inputs)
    assert not isinstance(model, bytes | ModelProto)
    path, source = locate(model), model.address if isinstance(model, InMemory) else os.fspath(model)
    target = Path(output).expanduser() if output else default_output(source, path, emit)
    origin = folder.origin_of(source if "://" in source else str(path))
    required_origin = None if output else origin
    publishing.settle_abandoned(target)
    has_earlier_output = bool(folder.replaceable_files(target, [path], required_origin))

    started = time.perf_counter()
    with SourceFiles(path) as sources:
        sample = options.inputs[0] if options.inputs else None
        prepared = prepare(path, settings, sample, passes=passes, fixed_ranks=writer.fixed_ranks)
    sources.add(prepared.model.files)
    graph = prepared.model.graph
    with publishing.drafting(target) as draft, sources:
        examples = prepared.import_options.example_shapes
        with completing_flags(graph.inputs, examples):
            writer.write(prepared.model, draft)
        details = deepcopy(writer.details)
        seconds = time.perf_counter() - started
        checked = CheckResult(Verdict.NOT_CHECKED, "--no-check was given")
        if check:
            from converter.pipeline.checking import check_prepared

            checked = check_prepared(prepared, draft, options, writer)
        if html:
            from converter.pipeline.reporting import Run, write_html

            given = {"inputs": inputs, "expect": expect, "check": check}
            write_html(Run(source, str(target), emit, settings, options, given), prepared, checked, draft)
        if checked.verdict is Verdict.FAILED and has_earlier_output:
            target = target.with_name(f"{target.name}.failed")
        conversion = Conversion(
            source,
            target,
            emit,
            settings.as_json(),
            {value.name: value.type_text for value in graph.inputs},
            {name: value.type_text for name, value in zip(prepared.model.output_names, graph.outputs, strict=True)},
            NodeCounts(prepared.model.source_node_count, prepared.normalised_node_count, count_nodes(prepared.model)),
            prepared.log.fusions,
            prepared.log.refusals,
            checked,
            seconds,
            details.pop("onnx_ops", {}),
            details,
            [*prepared.model.notes, *restrictions(graph)],
            commit_of(path),
            prepared.model.labels,
        )
        folder.write_report(draft, {"origin": origin, "example_shapes": examples, **asdict(conversion)})
        sources.require_unchanged()
        publishing.publish(draft, target, prepared.model.files, required_origin)
    return conversion


def read_samples(given: Sample | Sequence[Sample] | None) -> list[Mapping[str, Any]]:
    """One mapping for each .npz file or mapping that is given."""
    if not given:
        return []
    from converter.runtime.npz import read_tensors

    samples = [given] if isinstance(given, str | os.PathLike | Mapping) else given
    return [sample if isinstance(sample, Mapping) else read_tensors(sample) for sample in samples]


def default_output(source: str, path: Path, emit: str) -> Path:
    # Every repository on the hub calls its file model.onnx.
    repository = hub.Address.parse(source).repository.partition("/")[2] + "-" if hub.is_address(source) else ""
    name = path.resolve().name if path.is_dir() else path.stem
    return Path(f"{repository}{name}.{'fused' if emit == 'onnx' else emit}")
