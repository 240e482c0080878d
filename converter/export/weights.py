"""Writes a safetensors file piece by piece. The library's own writer needs every tensor in memory at once."""

import json
import math
import struct
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zlib import crc32

from converter.graph.data import Data

# XLA uses a mapped tensor in place only at this alignment.
_ALIGNMENT = 64
_TYPE_CODES = {
    "bool": "BOOL",
    "complex64": "C64",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
}


def write_weights(weights: Mapping[str, Data], path: Path) -> None:
    """A type that NumPy lacks is stored as unsigned integers, one for each element.

    The metadata's `crc32` is that of all bytes after the header.
    """
    # The format allows no gaps, so the tensors that keep their successors aligned go first.
    ordered = sorted(weights.items(), key=lambda item: -math.gcd(item[1].nbytes, _ALIGNMENT))
    entries, offset = {}, 0
    for key, data in ordered:
        code = _TYPE_CODES.get(data.dtype.name, f"U{data.dtype.itemsize * 8}")
        entries[key] = {"dtype": code, "shape": data.shape, "data_offsets": [offset, offset + data.nbytes]}
        offset += data.nbytes

    def header(checksum: int) -> bytes:
        text = json.dumps({"__metadata__": {"crc32": f"{checksum:08x}"}, **entries}, separators=(",", ":")).encode()
        text += b" " * (-(len(text) + 8) % _ALIGNMENT)
        return struct.pack("<Q", len(text)) + text

    # A checksum takes as long as the copy, so another thread computes it meanwhile.
    with path.open("wb") as file, ThreadPoolExecutor(1) as thread:
        file.seek(len(header(0)))
        checksum = thread.submit(crc32, b"")
        for chunk in (chunk for _, data in ordered for chunk in data.chunks()):
            checksum = thread.submit(crc32, chunk, checksum.result())
            file.write(chunk)
        file.seek(0)
        file.write(header(checksum.result()))
