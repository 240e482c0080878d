"""Converts the models that an exporter wrote side by side, each into a sub-folder."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from converter.errors import InternalError, InvalidOptionError, InvalidParameterError, ScopeFuseError, suggestion
from converter.export import folder as output_folder
from converter.frontend import onnx
from converter.pipeline.conversion import convert, default_output, read_samples
from converter.pipeline.settings import Settings
from converter.report.document import Conversion

_FOR_ONE_MODEL = ("in_nodes", "out_nodes", "expect")


def convert_each(
    folder: Path, models: Mapping[str, Path], output: Path | None = None, **options: Any
) -> Iterator[tuple[str, Conversion | ScopeFuseError]]:
    """Takes the options of `convert`. Those that name inputs go to the models that have them.

    One model's error is its result, and does not stop the others.
    """
    if name := next((name for name in _FOR_ONE_MODEL if options.get(name)), None):
        raise InvalidOptionError(f"--{name.replace('_', '-')} is for one model, and {folder} holds {len(models)}")
    root = output.expanduser() if output else default_output(str(folder), folder, options["emit"])
    if root.is_file() or (root / output_folder.REPORT).exists():
        raise InvalidParameterError(f"{root} is a file or another model's output. Choose another folder with -o.")
    shared = Settings.of(input_shapes=options.pop("input_shapes", None), freeze=options.pop("freeze", None))
    samples = read_samples(options.pop("inputs", None))
    frozen = {text: text.rpartition("=")[0].strip() or text for text in shared.freeze}
    inputs = {name: _input_names(path) for name, path in models.items()}
    if None not in inputs.values():
        known = [name for names in inputs.values() for name in names or ()]
        if stranger := next((name for name in (*shared.input_shapes, *frozen.values()) if name not in known), None):
            raise InvalidParameterError(
                f"no model in {folder} has an input {stranger!r}. {suggestion(stranger, known)}"
            )

    for name, path in models.items():
        own = inputs[name] or [*shared.input_shapes, *frozen.values(), *(key for each in samples for key in each)]
        own_samples = ({key: x for key, x in sample.items() if key in own} for sample in samples)
        try:
            if not output:
                output_folder.replaceable_files(root / name, [path], output_folder.origin_of(str(path)))
            result: Conversion | ScopeFuseError = convert(
                path,
                root / name,
                input_shapes={key: shape for key, shape in shared.input_shapes.items() if key in own},
                freeze=[text for text, key in frozen.items() if key in own],
                inputs=list(filter(None, own_samples)),
                **options,
            )
        except InvalidOptionError:
            raise
        except ScopeFuseError as error:
            result = error
        except Exception as error:
            result = InternalError(f"{type(error).__name__}: {error}. Convert {path} alone to learn more.")
        yield name, result


def _input_names(path: Path) -> list[str] | None:
    """None for a model that is no sound ONNX file."""
    with suppress(ScopeFuseError, OSError):
        return [info.name for info in onnx.read(path).graph.input]
    return None
