"""Chooses what gives the expected outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from onnx import helper

from converter.accuracy.labels import unlabelled
from converter.accuracy.options import CheckOptions
from converter.accuracy.source import OnnxSource, described
from converter.export import OnnxFormat, Runner
from converter.export.onnx.session import OnnxSession
from converter.frontend import load
from converter.graph.evaluate import EvaluationError
from converter.graph.inference import fresh_size, type_proto
from converter.graph.ir import Model

ONNXRUNTIME = "onnxruntime with optimisation off"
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
        with TemporaryDirectory(prefix="scopefuse-") as scratch:
            OnnxFormat().write(imported_again(model, options), Path(scratch))
            yield Runner(f"the unfused import on {ONNXRUNTIME}", OnnxFormat().open(Path(scratch)).run)
    elif model.framework == "tensorflow":
        from converter.frontend.tensorflow import reference

        signature = options.import_options.signature
        yield Runner("TensorFlow", lambda feeds: reference.run(model, {**feeds, **model.frozen}, signature))
    else:
        source = _source_session(model, model.path)
        yield Runner(ONNXRUNTIME, lambda feeds: unlabelled(model, source({**feeds, **model.frozen})))


def imported_again(model: Model, options: CheckOptions) -> Model:
    """The model as it was before fusion."""
    assert model.path is not None
    return load(model.path, options.import_options)


def _source_session(model: Model, path: Path) -> OnnxSession:
    """The file's nodes between the model's inputs and outputs. onnxruntime refuses some files for the rest."""
    source = OnnxSource(path)
    # Without sizes: onnxruntime refuses a whole model if they do not fit a branch, even one that is never taken.
    loose = (replace(value, shape=value.shape and (fresh_size(),) * len(value.shape)) for value in model.graph.inputs)
    inputs = {value.name: helper.make_value_info(value.name, type_proto(value, {})) for value in loose}
    inputs |= {name: described(name, array) for name, array in model.frozen.items()}
    return source.session(source.part(inputs, map(described, model.output_names)))
