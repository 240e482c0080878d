"""The output folder, which appears whole or not at all, and never takes the place of someone else's files."""

import json
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from converter.errors import InvalidParameterError, InvalidProgramError, MissingFileError, StorageError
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


def write_report(folder: Path, contents: dict[str, Any]) -> None:
    """Written last: it lists what else the folder holds, which is all that a later conversion may replace."""
    files = sorted({REPORT, *(entry.name for entry in folder.iterdir())})
    report = {"format": _FORMAT, "version": REPORT_VERSION, "scopefuse": __version__, "files": files, **contents}
    (folder / REPORT).write_text(json.dumps(report, default=str, allow_nan=False) + "\n", encoding="ascii")


def replaceable_files(folder: Path, sources: Iterable[Path] = ()) -> set[str]:
    """What an earlier conversion wrote there. Raises if the folder must not be written."""
    if not folder.exists():
        return set()
    if not folder.is_dir():
        raise InvalidParameterError(f"{folder} is a file, but the output is a folder. Choose another with -o.")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise InvalidParameterError(
            f"the output folder {folder} is replaced as a whole, so it cannot be the current one"
        )
    try:
        written = set(read_report(folder).get("files", ())) if any(folder.iterdir()) else set()
    except (MissingFileError, InvalidProgramError) as error:
        raise InvalidParameterError(f"{folder} is left as it is, because {error}. Choose another with -o.") from None
    for source in sources:
        if any(source.resolve().is_relative_to(folder.resolve() / name) for name in written):
            raise InvalidParameterError(
                f"writing {folder} would overwrite the source {source}. Choose another with -o."
            )
    return written


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """An empty folder beside `folder`, which is removed unless it is published."""
    draft = folder.resolve().with_name(f".scopefuse-{secrets.token_hex(6)}.part")
    try:
        draft.mkdir(parents=True)
        yield draft
    except OSError as error:
        raise StorageError(f"cannot write {folder}: {error.strerror or error}. Nothing was changed.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def publish(draft: Path, folder: Path, sources: Iterable[Path] = ()) -> None:
    """Puts the draft in the place of `folder`. Files that the user added to an earlier output stay in it."""
    written, folder = replaceable_files(folder, sources), folder.resolve()
    if not written:
        draft.rename(folder)
        return
    added = [entry.name for entry in folder.iterdir() if entry.name not in written]
    if clash := next((name for name in added if (draft / name).exists()), None):
        raise InvalidParameterError(f"{folder / clash} was not written by ScopeFuse. Move it, or choose another -o.")
    earlier = draft.with_suffix(".old")
    try:
        folder.rename(earlier)
        draft.rename(folder)
    finally:
        if not folder.exists():
            earlier.rename(folder)
    for name in added:
        (earlier / name).rename(folder / name)
    shutil.rmtree(earlier)
