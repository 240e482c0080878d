"""Compiled code kept in a folder between processes."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from converter.runtime.storage.files import replacing

_VERSION = b"scopefuse code 1\n"
_DIGEST_SIZE = hashlib.sha256().digest_size


class DiskCache:
    """Each file is a checksum and then the code. One that is damaged, or from another toolchain, is a miss."""

    def __init__(self, folder: Path, toolchain: dict[str, str], most_bytes: int) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._salt = _VERSION + json.dumps(toolchain).encode()

    def get(self, name: str) -> bytes | None:
        try:
            content = self._path(name).read_bytes()
        except OSError:
            return None
        # The time of a file is that of its last use. A folder that is read-only still serves.
        with suppress(OSError):
            os.utime(self._path(name))
        checksum, code = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
        return code if checksum == hashlib.sha256(code).digest() else None

    def put(self, name: str, code: bytes) -> None:
        with replacing(self._path(name)) as draft:
            draft.write_bytes(hashlib.sha256(code).digest() + code)
        self._trim()

    def _trim(self) -> None:
        """Other processes may be removing files too."""
        files = []
        for path in self._folder.glob(f"{'[0-9a-f]' * 2 * _DIGEST_SIZE}.code"):
            with suppress(OSError):
                files.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(files, reverse=True):
            if (total := total + size) > self._most_bytes:
                with suppress(OSError):
                    path.unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(self._salt + name.encode()).hexdigest()}.code"
