"""Finds models in a folder, and their samples beside them."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from converter.export.folder import REPORT
from converter.regression.journal import JOURNAL

_DATA_SETS = "test_data_set_*"


def matching(pattern: str, home: Path) -> list[Path]:
    """The paths that a pattern, relative to `home`, stands for. A plain name stands for itself, existing or not."""
    path = home / Path(pattern).expanduser()
    if path.exists() or not re.search(r"[*?[]", pattern):
        return [path]
    found = glob.glob(str(Path(pattern).expanduser()), root_dir=home, recursive=True)  # noqa: PTH207 (may be absolute)
    return sorted((home / name for name in found), key=natural_order)


def models_in(folder: Path) -> Iterator[Path]:
    """ONNX files, frozen graphs and SavedModels at any depth, apart from what ScopeFuse wrote."""
    if any(folder.glob("saved_model.pb*")):
        yield folder
        return
    for entry in sorted(folder.iterdir(), key=natural_order):
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield from [entry] if _is_model_file(entry) else []
        elif not (entry.match(_DATA_SETS) or _is_ours(entry) or folder.resolve().is_relative_to(entry.resolve())):
            yield from models_in(entry)


def samples_beside(model: Path) -> tuple[list[Path], list[Path]]:
    """Inputs and recorded outputs: `NAME.inputs.npz`, or for a folder's only model `inputs.npz` or ONNX's data sets."""
    folder = model.parent
    is_alone = folder.is_dir() and [entry for entry in folder.iterdir() if _is_model_file(entry)] == [model]
    for prefix in (f"{model.name if model.is_dir() else model.stem}.", *[""] * is_alone):
        if (inputs := folder / f"{prefix}inputs.npz").is_file():
            outputs = folder / f"{prefix}outputs.npz"
            return [inputs], [outputs] if outputs.is_file() else []
    return sorted(filter(Path.is_dir, folder.glob(_DATA_SETS)), key=natural_order) if is_alone else [], []


def natural_order(path: Path) -> list[str | int]:
    """Puts input_2 before input_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", str(path)))]


def _is_model_file(path: Path) -> bool:
    return path.suffix.lower() in (".onnx", ".pb", ".pbtxt") and not path.name.startswith(".")


def _is_ours(folder: Path) -> bool:
    if (folder / JOURNAL).is_file():
        return True
    return (folder / REPORT).is_file() and b'"scopefuse.report"' in (folder / REPORT).read_bytes()[:200]
