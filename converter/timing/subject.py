"""What is timed: a converted model, its source where that is at hand, and one set of inputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from converter import dims
from converter.accuracy.cases import NoReferenceError, make_cases
from converter.accuracy.options import CheckOptions, Tensors
from converter.accuracy.samples import candidates, given_inputs, why_not_generated
from converter.errors import InvalidOptionError, InvalidParameterError, ScopeFuseError, suggestion
from converter.export.folder import read_report
from converter.frontend import locate
from converter.graph.ir import Graph, Model, Value
from converter.pipeline import Settings
from converter.pipeline.conversion import read_samples
from converter.pipeline.stages import prepare
from converter.pipeline.writing import Writer
from converter.runtime import TensorInfo, commands
from converter.runtime.storage.binary import is_binary


class Subject(NamedTuple):
    program: Path
    """An output folder or a binary."""
    feeds: Tensors
    model: Model | None
    """The fused graph, if the source could be read."""

    @property
    def onnx_source(self) -> Path | None:
        """The file that computes the same, for onnxruntime."""
        model = self.model
        return model.path if model and model.framework == "onnx" and not model.is_cut else None


@contextmanager
def subject(given: str, inputs: Path | None, flags: Mapping[str, Any]) -> Iterator[Subject]:
    """`given` is a model, which is converted for the while, or an output folder or a binary."""
    settings, path = Settings.of(**flags), Path(given).expanduser()
    sample = read_samples(inputs)[0] if inputs else {}
    if not (path / "model.mlir").is_file() and not (path.is_file() and is_binary(path)):
        prepared = prepare(locate(given), settings, sample)
        with TemporaryDirectory(prefix="scopefuse-") as scratch:
            Writer("hlir", prepared.passes, settings.options, [sample] * bool(sample)).write(
                prepared.model, Path(scratch)
            )
            yield Subject(Path(scratch), _feeds(prepared.model, sample), prepared.model)
        return
    if replace(settings, input_shapes={}, plugins=()) != Settings():
        raise InvalidOptionError(
            f"{path} is converted already, so of the model's flags it takes --input-shape and --plugin"
        )
    if model := _source_of(path, settings, sample):
        yield Subject(path, _feeds(model, sample), model)
    else:
        infos = commands.open_program(path, plugins=list(settings.plugins))[0].inputs
        yield Subject(path, completed(infos, sample, settings.input_shapes), None)


def _source_of(folder: Path, settings: Settings, sample: Tensors) -> Model | None:
    """The graph of a folder whose source is still where it was, and has the same inputs."""
    with suppress(ScopeFuseError, KeyError):
        report = read_report(folder)
        recorded = Settings.of(**report["settings"])
        shapes = {**recorded.input_shapes, **settings.input_shapes}
        if "kv_cache" not in recorded.options and Path(report["origin"]).exists():
            model = prepare(
                report["origin"], replace(recorded, input_shapes=shapes, plugins=settings.plugins), sample
            ).model
            return model if [value.name for value in model.graph.inputs] == [*report["inputs"]] else None
    return None


def completed(
    infos: Sequence[TensorInfo], given: Tensors, shapes: Mapping[str, Sequence[Any]] | None = None
) -> Tensors:
    """Inputs for a program of which only the signature is known."""
    inputs, names = [], [info.name for info in infos]
    for name in (name for name in shapes or () if name not in names):
        raise InvalidParameterError(f"--input-shape: the model has no input {name!r}. {suggestion(name, names)}")
    for info in infos:
        asked = (shapes or {}).get(info.name, info.shape)
        if len(asked) != len(info.shape):
            raise InvalidParameterError(f"--input-shape: {info.name!r} is {info}, which has {len(info.shape)} axes")
        open_sizes = (
            dims.symbol(name or f"{info.name}.{axis}", low, math.inf if high is None else high)
            for axis, (name, (low, high)) in enumerate(zip(info.dims, info.bounds, strict=True))
        )
        shape = tuple(size if isinstance(size, int) else own for size, own in zip(asked, open_sizes, strict=True))
        inputs.append(Value(info.name, info.dtype, shape))
    model = Model(Graph(inputs, [], []), [])
    return next(candidates(model, given_inputs(model, given), 0, 0))


def _feeds(model: Model, sample: Tensors) -> Tensors:
    given = given_inputs(model, sample)
    if reason := why_not_generated(model, given):
        raise InvalidParameterError(reason)
    if len(given) < len(model.graph.inputs):
        # Generated inputs should be ones that the model takes, which only running it can tell.
        with suppress(NoReferenceError):
            return make_cases(model, CheckOptions([given] * bool(given), samples=1))[1][0].inputs
    return next(candidates(model, given, 0, 0))
