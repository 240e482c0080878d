"""Writes a safetensors file piece by piece. The library's own writer needs every tensor in memory at once."""

import json
import math
import struct
from collections.abc import Mapping
from pathlib import Path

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
    """A type that NumPy lacks is stored as unsigned integers, one for each element."""
    # The format allows no gaps, so the tensors that keep their successors aligned go first.
    ordered = sorted(weights.items(), key=lambda item: -math.gcd(item[1].nbytes, _ALIGNMENT))
    entries, offset = {}, 0
    for key, data in ordered:
        code = _TYPE_CODES.get(data.dtype.name, f"U{data.dtype.itemsize * 8}")
        entries[key] = {"dtype": code, "shape": data.shape, "data_offsets": [offset, offset + data.nbytes]}
        offset += data.nbytes
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-(len(header) + 8) % _ALIGNMENT)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for _, data in ordered:
            file.writelines(data.chunks())
