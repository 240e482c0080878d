"""Tensors in a safetensors file, each read when it is asked for."""

import copy
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from converter.errors import InvalidProgramError
from converter.runtime.storage.files import reading

_CHUNK = 1 << 22


def verify_checksum(path: Path) -> bool:
    """Refuses a weights file whose tensors have changed since it was written. False if it has no checksum."""
    if (recorded := StoredTensors(path, "a weights file").metadata.get("crc32")) is None:
        return False
    checksum = 0
    with reading(path), path.open("rb") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        while chunk := file.read(_CHUNK):
            checksum = zlib.crc32(chunk, checksum)
    if f"{checksum:08x}" != recorded:
        raise InvalidProgramError(f"{path} is damaged: its checksum does not match. Copy or convert it again.")
    return True


class StoredTensors(Mapping[str, np.ndarray]):
    """The file stays open, so replacing it on disk does not change what is read."""

    def __init__(self, path: Path, kind: str) -> None:
        self._path = path
        try:
            with reading(path):
                # A mapped file would stay in the process beside the copies that are made of it.
                self._file = safe_open(path, framework="numpy", backend="pread")
        except SafetensorError as error:
            raise InvalidProgramError(f"{path} is not {kind}, or is damaged or cut short ({error}).") from None
        self._names = {key: key for key in self._file.keys()}  # noqa: SIM118 (it is no dict)
        self.metadata: dict[str, str] = self._file.metadata() or {}

    def under(self, prefix: str) -> "StoredTensors":
        """Those whose names start so, by the rest of their names."""
        part = copy.copy(self)
        part._names = {name.removeprefix(prefix): key for name, key in self._names.items() if name.startswith(prefix)}
        return part

    def __getitem__(self, name: str) -> np.ndarray:
        try:
            return self._file.get_tensor(self._names[name])
        except (SafetensorError, TypeError, AttributeError) as error:
            raise InvalidProgramError(f"{self._path}: cannot read {name!r} ({error}).") from None

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
