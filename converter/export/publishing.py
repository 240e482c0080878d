"""Makes a folder appear whole, and loses nothing wherever the process is killed.

A conversion works in a hidden folder beside its target, which holds `new` (the draft), `target` (the target's name) and
for a moment `old` (the earlier output). Whatever state that is in, `_settle` can finish it, then or in a later process.
"""

import ctypes
import os
import platform
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zlib import crc32

from converter.errors import InvalidParameterError, ScopeFuseError, StorageError, reporting_memory
from converter.export.folder import read_report, replaceable_files

_HOST = f"{crc32(platform.node().encode(errors='replace')):08x}"
_WORK_NAME = re.compile(r"\.scopefuse-([0-9a-f]{8})-([0-9]{1,9})-[0-9a-f]+\.part")
_ABANDONED_SECONDS = 24 * 3600
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """An empty folder, which is removed unless it is published."""
    work = folder.resolve().with_name(f".scopefuse-{_HOST}-{os.getpid()}-{secrets.token_hex(6)}.part")
    try:
        (work / "new").mkdir(parents=True)
        with reporting_memory():
            yield work / "new"
    except OSError as error:
        raise StorageError(f"cannot write {folder}: {error.strerror or error}. Nothing was changed.") from None
    finally:
        _settle(work)


def publish(draft: Path, folder: Path, sources: Iterable[Path] = (), origin: str | None = None) -> None:
    """Puts the draft in the place of `folder`. Files that the user added to an earlier output stay in it."""
    written, folder = replaceable_files(folder, sources, origin), folder.resolve()
    if not written:
        draft.rename(folder)
        return
    added = [entry.name for entry in folder.iterdir() if entry.name not in written]
    if clash := next((name for name in added if os.path.lexists(draft / name)), None):
        raise InvalidParameterError(f"{folder / clash} was not written by ScopeFuse. Move it, or choose another -o.")
    draft.with_name("target").write_bytes(os.fsencode(folder.name))
    old = draft.rename(draft.with_name("old"))
    if not _exchange(old, folder):
        old.rename(draft)
        folder.rename(old)
        draft.rename(folder)
    _settle(draft.parent)
    if old.exists():
        raise StorageError(f"{folder} is written, but files that you added to it could not be moved back from {old}")


def settle_abandoned(folder: Path) -> None:
    """Finishes what killed conversions left beside `folder`."""
    for work in folder.resolve().parent.glob(".scopefuse-*.part"):
        if owner := _WORK_NAME.fullmatch(work.name):
            import psutil

            with suppress(OSError):
                is_dead = owner[1] == _HOST and not psutil.pid_exists(int(owner[2]))
                # The processes of another machine cannot be seen, but none takes long to publish.
                patience = 60 if (work / "target").exists() else _ABANDONED_SECONDS
                if is_dead or time.time() - work.stat().st_mtime > patience:
                    _settle(work)


def _settle(work: Path) -> None:
    """Where something of the user's cannot be put back, `work` stays, for the next conversion to try again."""
    with suppress(OSError, ScopeFuseError):
        if (old := work / "old").exists():
            folder = work.with_name(Path(os.fsdecode((work / "target").read_bytes())).name)
            if not folder.exists():
                old.rename(folder)
            else:
                for name in {entry.name for entry in old.iterdir()} - set(read_report(old).get("files", ())):
                    if os.path.lexists(folder / name):
                        return
                    (old / name).rename(folder / name)
                # Half deleted, it would have no report to tell our files from the user's.
                old.rename(work / "replaced")
        shutil.rmtree(work, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, if the system and the file system can."""
    rename = sys.platform == "linux" and getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)
