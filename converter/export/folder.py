"""The report of an output folder, which says whose files it holds and so what may be replaced."""

import json
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from converter.errors import InvalidParameterError, InvalidProgramError, MissingFileError
from converter.version import __version__

REPORT = "report.json"
REPORT_VERSION = 1
_FORMAT = "scopefuse.report"


def read_report(folder: Path) -> dict[str, Any]:
    path = folder / REPORT
    try:
        report = json.loads(path.read_bytes())
    except OSError as error:
        raise MissingFileError(f"{folder} is no output folder of ScopeFuse: {REPORT}: {error.strerror}") from None
    except ValueError as error:
        raise InvalidProgramError(f"{path} is damaged: {error}. Convert the model again.") from None
    if not isinstance(report, dict) or report.get("format") != _FORMAT:
        raise InvalidProgramError(f"{path} was not written by ScopeFuse")
    if report.get("version") != REPORT_VERSION:
        raise InvalidProgramError(f"{path} has version {report.get('version')}, which needs a newer ScopeFuse")
    return report


def is_output_folder(folder: Path) -> bool:
    try:
        with (folder / REPORT).open("rb") as file:
            return _FORMAT.encode() in file.read(256)
    except OSError:
        return False


def write_report(folder: Path, contents: dict[str, Any]) -> None:
    """Written last: it lists what else the folder holds, which is all that a later conversion may replace."""
    files = sorted({REPORT, *(entry.name for entry in folder.iterdir())})
    report = {"format": _FORMAT, "version": REPORT_VERSION, "scopefuse": __version__, "files": files, **contents}
    (folder / REPORT).write_text(json.dumps(report, default=str, allow_nan=False) + "\n", encoding="ascii")


def origin_of(source: str) -> str:
    """A name for a model's source that is the same from every folder."""
    return source if "://" in source else os.path.realpath(Path(source).expanduser())


def replaceable_files(folder: Path, sources: Iterable[Path] = (), origin: str | None = None) -> set[str]:
    """What an earlier conversion wrote there. Raises if the folder must not be written.

    With `origin`, for a folder that the user did not name, that conversion must have had the same.
    """
    if not folder.exists():
        return set()
    if not folder.is_dir():
        raise InvalidParameterError(f"{folder} is a file, but the output is a folder. Choose another with -o.")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise InvalidParameterError(
            f"the output folder {folder} is replaced as a whole, so it cannot be the current one"
        )
    try:
        report = read_report(folder) if any(folder.iterdir()) else {}
    except (MissingFileError, InvalidProgramError) as error:
        raise InvalidParameterError(f"{folder} is left as it is, because {error}. Choose another with -o.") from None
    # A report without an origin has the source as it was typed, from where a default folder lies.
    if report and origin and origin != (earlier := report.get("origin") or origin_of(str(report.get("model")))):
        raise InvalidParameterError(
            f"{folder} is left as it is, because it was converted from {earlier}. "
            f"Choose another folder with -o, or replace this one with -o {shlex.quote(str(folder))}."
        )
    written = set(report.get("files", ()))
    for source in sources:
        if any(source.resolve().is_relative_to(folder.resolve() / name) for name in written):
            raise InvalidParameterError(
                f"writing {folder} would overwrite the source {source}. Choose another with -o."
            )
    return written
