"""Compiled code kept in a folder between processes."""

import hashlib
import json
from pathlib import Path

from converter.runtime.storage.files import replacing

_VERSION = b"scopefuse code 1\n"
_DIGEST_SIZE = hashlib.sha256().digest_size


class DiskCache:
    """Each file is a checksum and then the code. One that is damaged, or from another toolchain, is a miss."""

    def __init__(self, folder: Path, toolchain: dict[str, str]) -> None:
        self._folder = folder
        self._salt = _VERSION + json.dumps(toolchain).encode()

    def get(self, name: str) -> bytes | None:
        try:
            content = self._path(name).read_bytes()
        except OSError:
            return None
        checksum, code = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
        return code if checksum == hashlib.sha256(code).digest() else None

    def put(self, name: str, code: bytes) -> None:
        with replacing(self._path(name)) as draft:
            draft.write_bytes(hashlib.sha256(code).digest() + code)

    def _path(self, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(self._salt + name.encode()).hexdigest()}.code"
