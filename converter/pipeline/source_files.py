"""Notices a source that changes while it is converted. Weights are read long after the graph, and would be mixed in."""

import time
from collections.abc import Iterable
from pathlib import Path

from converter.errors import InvalidProgramError


class SourceFiles:
    """As a context manager, it puts a change in the place of the error that the change caused."""

    def __init__(self, path: Path) -> None:
        self._started = time.time_ns()
        self._stamps: dict[Path, tuple[int, ...] | None] = {path: _stamp(path)} if path.is_file() else {}

    def add(self, files: Iterable[Path]) -> None:
        """Files that the import has read already, so that only their times can show a change since the start."""
        for file in {*files} - self._stamps.keys():
            stamp = _stamp(file)
            is_recent = any(self._started < moment <= time.time_ns() for moment in stamp[:2])
            self._stamps[file] = None if is_recent else stamp

    def require_unchanged(self) -> None:
        if changed := [file for file, stamp in self._stamps.items() if _stamp(file) != stamp]:
            raise InvalidProgramError(
                f"{changed[0]} changed while it was being converted. Nothing was written: convert it again."
            )

    def __enter__(self) -> "SourceFiles":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self.require_unchanged()


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
