"""Tensors in a safetensors file, each read when it is asked for."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from converter.errors import InvalidProgramError
from converter.runtime.storage.files import reading


class StoredTensors(Mapping[str, np.ndarray]):
    """The file stays open, so replacing it on disk does not change what is read."""

    def __init__(self, path: Path, kind: str) -> None:
        self._path = path
        try:
            with reading(path):
                self._file = safe_open(path, framework="numpy")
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
