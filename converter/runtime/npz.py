"""Named tensors in NumPy's .npz format, without pickle.

The format cannot name bfloat16 and the other small types. They are stored as raw bytes, with the type's name as the
comment of the archive member, so `numpy.load` still reads the file.
"""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from converter.errors import InvalidParameterError
from converter.runtime.storage.files import reading, replacing

__all__ = ["read_tensors", "write_tensors"]
__members__: dict[str, str] = {}

_ADVICE = "Write one with numpy.savez(FILE, name=array, ...)."
_DAMAGE = (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def read_tensors(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of an .npz file by name, in the machine's byte order."""
    path = Path(path)
    with reading(path):
        try:
            archive = zipfile.ZipFile(path)
        except _DAMAGE:
            raise InvalidParameterError(f"{path} is not an .npz file, or is cut short. {_ADVICE}") from None
        with archive:
            return {member.filename.removesuffix(".npy"): _read(archive, member) for member in archive.infolist()}


def write_tensors(path: str | os.PathLike[str], tensors: Mapping[str, ArrayLike]) -> None:
    """Writes exactly `path`, whole or not at all."""
    with replacing(Path(path)) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, tensor in tensors.items():
            array, member = np.asarray(tensor), zipfile.ZipInfo(f"{name}.npy")
            if member.filename != f"{name}.npy":
                raise InvalidParameterError(f"An .npz file cannot hold the name {name!r}.")
            if array.dtype.hasobject:
                array = array.astype(str)
            elif hasattr(ml_dtypes, array.dtype.name):
                member.comment = array.dtype.name.encode()
                array = array.view(f"V{array.itemsize}")
            with archive.open(member, "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    try:
        with archive.open(member) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        if array.dtype.kind == "V" and member.comment:
            return array.view(member.comment.decode())
    except (*_DAMAGE, TypeError) as error:
        cause = "it holds pickled Python objects, which are never loaded" if "pickle" in str(error) else error
        raise InvalidParameterError(
            f"{archive.filename}: {member.filename.removesuffix('.npy')!r} is not a readable array: {cause}. {_ADVICE}"
        ) from None
    return array.astype(array.dtype.newbyteorder("="), copy=False) if not array.dtype.isnative else array
