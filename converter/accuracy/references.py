"""Chooses what gives the expected outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from converter.accuracy.options import CheckOptions, Tensors
from converter.accuracy.runners import ONNX_FILE, ONNXRUNTIME, OnnxSession, Runner
from converter.accuracy.source import OnnxSource, described
from converter.graph.evaluate import EvaluationError
from converter.graph.ir import Model, Value

IMPORTER_UNCHECKED = (
    "TensorFlow is not installed, so the reference is ScopeFuse's own import, without fusion. Fusion and lowering were "
    "checked; the TensorFlow importer was not. Install scopefuse[tensorflow], or give recorded outputs with --expect."
)


def lacks_tensorflow(model: Model) -> bool:
    return model.framework == "tensorflow" and find_spec("tensorflow") is None


@contextmanager
def open_reference(model: Model, options: CheckOptions) -> Iterator[Runner]:
    """Takes the model's inputs and gives its outputs, by name. Raises a ScopeFuseError where nothing can."""
    if model.path is None:
        raise EvaluationError("the model has no source file")
    if lacks_tensorflow(model):
        from converter.export.onnx import write_onnx

        with TemporaryDirectory(prefix="scopefuse-") as scratch:
            write_onnx(imported_again(model, options), Path(scratch))
            session = OnnxSession(Path(scratch, ONNX_FILE))
            yield Runner(f"the unfused import on {ONNXRUNTIME}", session)
    elif model.framework == "tensorflow":
        from converter.frontend.tensorflow import reference

        signature = options.import_options.signature
        yield Runner("TensorFlow", lambda feeds: reference.run(model, {**feeds, **model.frozen}, signature))
    elif model.is_cut:
        yield _cut_source(model, OnnxSource(model.path))
    else:
        session = OnnxSession(model.path)
        yield Runner(ONNXRUNTIME, lambda feeds: session({**feeds, **model.frozen}))


def imported_again(model: Model, options: CheckOptions) -> Model:
    """The model as it was before fusion."""
    from converter.frontend import load

    assert model.path is not None
    return load(model.path, options.import_options)


def source_name(model: Model, value: Value, spelled: str) -> str:
    """The tensor of the source that an input or output stands for. The user may have named its node instead."""
    if spelled in model.source_names:
        return spelled
    return next((name for name, other in model.source_names.items() if other is value), spelled)


def _cut_source(model: Model, source: OnnxSource) -> Runner:
    graph = model.graph
    inputs = {value.name: source_name(model, value, value.name) for value in graph.inputs}
    outputs = {name: source_name(model, v, name) for name, v in zip(model.output_names, graph.outputs, strict=True)}
    sessions: list[OnnxSession] = []

    def run(feeds: Tensors) -> Tensors:
        feeds = {inputs[name]: tensor for name, tensor in feeds.items()} | model.frozen
        if not sessions:
            part = source.part({name: described(name, feeds[name]) for name in feeds}, map(described, outputs.values()))
            sessions.append(source.session(part))
        results = sessions[0](feeds)
        return {name: results[tensor] for name, tensor in outputs.items()}

    return Runner(f"the same cut of the source on {ONNXRUNTIME}", run)
