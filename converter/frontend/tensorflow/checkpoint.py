"""Finds the tensors of a checkpoint without reading them. Its index is a sorted table in LevelDB's format."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from google.protobuf.message import DecodeError

from converter.errors import InvalidProgramError, MissingFileError, UnsupportedOpError
from converter.frontend.tensorflow.formats import TABLE_MAGIC
from converter.frontend.tensorflow.protos import BundleEntry, BundleHeader
from converter.frontend.tensorflow.tensors import require_type
from converter.frontend.wire import read_varint
from converter.graph.data import Data, FileData

_FOOTER_BYTES = 48


class Checkpoint:
    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        index = prefix.with_name(f"{prefix.name}.index")
        if not index.is_file():
            raise MissingFileError(f"{index} is missing. Copy the whole SavedModel folder, with its variables.")
        try:
            entries = dict(_table(index.read_bytes()))
            self._header = BundleHeader.FromString(entries.pop(b""))
            self._entries = {key: BundleEntry.FromString(entry) for key, entry in entries.items()}
        except (DecodeError, KeyError, IndexError, OverflowError) as error:
            raise InvalidProgramError(f"{index} is damaged ({error}). Copy or save the model again.") from None
        if self._header.endianness:
            raise UnsupportedOpError(f"{index} is big-endian. Save the model again on a little-endian machine.")
        self.files = {index, *prefix.parent.glob(f"{prefix.name}.data-*")}

    def tensor(self, key: bytes) -> Data:
        if key not in self._entries:
            raise InvalidProgramError(f"the variables in {self._prefix.parent} lack {key.decode(errors='replace')!r}")
        entry = self._entries[key]
        if entry.slices:
            raise UnsupportedOpError("it is saved in slices; freeze the graph with TensorFlow first")
        shard = self._prefix.with_name(f"{self._prefix.name}.data-{entry.shard_id:05}-of-{self._header.num_shards:05}")
        data = FileData(require_type(entry.dtype), tuple(dim.size for dim in entry.shape.dim), shard, entry.offset)
        if not shard.is_file():
            raise MissingFileError(f"{shard} is missing. Copy the whole SavedModel folder, with its variables.")
        if entry.size != data.nbytes or not 0 <= entry.offset <= shard.stat().st_size - entry.size:
            raise InvalidProgramError(f"{shard} is cut short or damaged. Copy or save the model again.")
        return data


def _table(contents: bytes) -> Iterator[tuple[bytes, bytes]]:
    if not contents.endswith(TABLE_MAGIC):
        raise DecodeError("it is no checkpoint index")
    # The footer first says where the metadata lies.
    for _, place in _block(contents, *_numbers(contents[-_FOOTER_BYTES:], 0, 4)[2:4]):
        yield from _block(contents, *_numbers(place, 0, 2)[:2])


def _numbers(buffer: bytes, at: int, count: int) -> list[int]:
    """`count` numbers, then the place after them."""
    numbers = [at]
    for _ in range(count):
        numbers += read_varint(buffer, numbers.pop(), len(buffer))
    return numbers


def _block(contents: bytes, start: int, length: int) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as the length that it shares with the key before, and the rest."""
    end = start + length
    if contents[end]:
        raise DecodeError("a block is compressed, which TensorFlow's own writer never does")
    if _checksum(contents[start : end + 1]) != int.from_bytes(contents[end + 1 : end + 5], "little"):
        raise DecodeError("a checksum is wrong")
    end -= 4 + 4 * int.from_bytes(contents[end - 4 : end], "little")
    at, key = start, b""
    while at < end:
        shared, own, length, at = _numbers(contents, at, 3)
        key, at = key[:shared] + contents[at : at + own], at + own + length
        yield key, contents[at - length : at]


def _checksum(block: bytes) -> int:
    """CRC-32C, masked as LevelDB does. A wrong offset in the index would otherwise give other weights unnoticed."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in block:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _crc_table() -> list[int]:
    # tensorboard has this checksum too, but importing it would add a tenth of a second to a conversion.
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ 0x82F63B78 * (entry & 1) for entry in table]
    return table
