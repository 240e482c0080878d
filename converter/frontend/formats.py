"""Finds the model that the user means, and picks the importer from the file's contents."""

import os
from pathlib import Path

from converter.errors import InvalidParameterError, InvalidProgramError, MissingFileError, context, suggestion
from converter.frontend import hub
from converter.frontend.options import ImportOptions
from converter.frontend.settling import settle
from converter.frontend.tensorflow.formats import format_of
from converter.graph.advice import completing_flags
from converter.graph.ir import Model
from converter.graph.names import unique_name

_OTHER_FILES = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the model. Run `git lfs pull` to fetch the model.",
    b"<!doctype html": "it is a web page, not the model. Download the file from its raw or `resolve` address.",
    b"<html": "it is a web page, not the model. Download the file from its raw or `resolve` address.",
    b"\x1f\x8b": "it is a gzip archive. Unpack it and give the model inside.",
    b"gguf": "it is a GGUF file. Export the original model to ONNX.",
}
_OTHER_SUFFIXES = {
    **dict.fromkeys((".pt", ".pth", ".bin"), "it looks like a PyTorch checkpoint. Export it with torch.onnx.export."),
    ".safetensors": "it holds only weights, with no graph. Export the model to ONNX.",
    ".ort": "it is in onnxruntime's own format. Give the .onnx file that it was made from.",
    ".zip": "it is a zip archive. Unpack it and give the model inside.",
}


def locate(source: str | os.PathLike[str], commit: str | None = None) -> Path:
    """The local file or folder for a path, a folder that holds one model, or an `hf://` address at that commit."""
    if hub.is_address(source):
        return hub.fetch(str(source), commit)
    path = Path(source).expanduser()
    if not path.exists():
        neighbours = [entry.name for entry in path.parent.glob(f"*{path.suffix}")]
        hint = suggestion(path.name, neighbours) if neighbours else "Give a model file, or hf://OWNER/REPO/FILE."
        raise MissingFileError(f"{path} does not exist. {hint}")
    if len(models := list(models_in(path).values())) > 1:
        names = ", ".join(str(model.relative_to(path)) for model in models)
        raise InvalidParameterError(f"{path} holds {len(models)} models: {names}. Give one of them.")
    return models[0] if models else path


def models_in(folder: Path) -> dict[str, Path]:
    """The models in a folder, or else in its `onnx/`, or else in its sub-folders, each with a name of its own."""

    def found(*patterns: str) -> list[Path]:
        paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
        # macOS leaves a hidden twin of each file on other file systems.
        return [path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts)]

    if not folder.is_dir() or found("saved_model.pb*"):
        return {}
    if models := found("*.onnx") or found("onnx/*.onnx"):
        return {path.stem: path for path in models}
    named: dict[str, Path] = {}
    taken: dict[str, int] = {}
    for path in found("*/*.onnx", "*/saved_model.pb"):
        # One with a report beside it is what a conversion wrote.
        if not path.with_name("report.json").exists():
            name = path.parent.name + ("" if path.stem in ("model", "saved_model") else f"-{path.stem}")
            named[unique_name(name, taken, "-")] = path if path.suffix == ".onnx" else path.parent
    return named


def is_tensorflow(path: Path) -> bool:
    """Otherwise it is taken for an ONNX file. What is plainly neither is refused."""
    start = b"" if path.is_dir() else _start_of(path)
    # An ONNX file starts with its IR version. Converting one must not pay for TensorFlow's messages.
    if (not start.startswith(b"\x08") or path.suffix == ".pb") and format_of(path):
        return True
    if path.is_dir():
        raise InvalidParameterError("this folder holds no .onnx file and is no SavedModel. Give the model's file.")
    return False


def load(source: str | os.PathLike[str], options: ImportOptions | None = None) -> Model:
    path, options = locate(source), options or ImportOptions()
    model = _imported(path, options)
    with context(str(path)), completing_flags(model.graph.inputs, options.example_shapes):
        return settle(model, options)


def _imported(path: Path, options: ImportOptions) -> Model:
    with context(str(path)):
        if is_tensorflow(path):
            from converter.frontend.tensorflow import importer

            return importer.load(path, options)
        if options.signature:
            raise InvalidParameterError("--signature applies only to a TensorFlow SavedModel")
        from converter.frontend import onnx

        return onnx.load(path, options)


def _start_of(path: Path) -> bytes:
    """The first bytes of a file, which is refused here if it is plainly something else."""
    if not path.is_file():
        raise InvalidParameterError("it is not a regular file. Save the model to a file first.")
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InvalidParameterError(f"it cannot be read: {error.strerror}") from None
    if not start:
        raise InvalidProgramError("it is empty. Download or export it again.")
    for magic, complaint in _OTHER_FILES.items():
        if start.lstrip().lower().startswith(magic):
            raise InvalidProgramError(complaint)
    if path.suffix in _OTHER_SUFFIXES and not start.startswith((b"\x08", b"\n")):
        raise InvalidProgramError(_OTHER_SUFFIXES[path.suffix])
    return start
