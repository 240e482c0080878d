"""The file that holds a compiled program: a safetensors container, so that nothing in it is unpickled."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from converter.errors import InvalidProgramError
from converter.runtime.storage.files import reading
from converter.runtime.storage.tensors import StoredTensors

_FORMAT = "scopefuse-binary"
_VERSION = 1
_METADATA_WITHIN = 4096


class Binary(NamedTuple):
    hlir: str
    weights: Mapping[str, np.ndarray]
    code: dict[str, bytes]
    options: dict[str, str | int | None]
    toolchain: dict[str, str]


def pack(binary: Binary) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The tensors and the metadata of the container."""
    tensors = {"hlir": np.frombuffer(binary.hlir.encode(), np.uint8)}
    tensors |= {f"code/{name}": np.frombuffer(code, np.uint8) for name, code in binary.code.items()}
    tensors |= {f"weight/{name}": _storable(weight) for name, weight in binary.weights.items()}
    metadata = {
        "format": _FORMAT,
        "version": str(_VERSION),
        "options": json.dumps(binary.options),
        "toolchain": json.dumps(binary.toolchain),
    }
    return tensors, metadata | {"checksum": _checksum(tensors, metadata)}


def is_binary(path: Path) -> bool:
    """Whether the file's header says so. The rest may be damaged."""
    with reading(path), path.open("rb") as file:
        return f'"format":"{_FORMAT}"'.encode() in file.read(_METADATA_WITHIN)


def open_binary(path: Path) -> StoredTensors:
    """Its container, of which nothing is read or verified yet."""
    stored = StoredTensors(path, "a binary made by `convert-model compile`")
    metadata = stored.metadata
    if metadata.get("format") != _FORMAT:
        raise InvalidProgramError(f"{path} holds tensors, but is not a binary made by `convert-model compile`.")
    if metadata.get("version") != str(_VERSION):
        raise InvalidProgramError(
            f"{path} has format version {metadata.get('version')!r}, and this ScopeFuse reads {_VERSION}. Upgrade it."
        )
    return stored


def read_binary(path: Path) -> Binary:
    stored = open_binary(path)
    metadata = dict(stored.metadata)
    if metadata.pop("checksum", None) != _checksum(stored, metadata):
        raise InvalidProgramError(f"{path} is damaged: its checksum does not match. Copy or compile it again.")
    code = {name: content.tobytes() for name, content in stored.under("code/").items()}
    options, toolchain = json.loads(metadata["options"]), json.loads(metadata["toolchain"])
    return Binary(stored["hlir"].tobytes().decode(), stored.under("weight/"), code, options, toolchain)


def _storable(weight: np.ndarray) -> np.ndarray:
    weight = np.asarray(weight, order="C")
    return weight if weight.dtype.isbuiltin == 1 else weight.view(f"u{weight.itemsize}")


def _checksum(tensors: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        digest.update(json.dumps([name, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.ravel().data)
    return digest.hexdigest()
