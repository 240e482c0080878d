"""Parses a protobuf file without reading its large tensors.

It walks the wire format only as far as needed to find large payloads, puts a short marker in the place of each, and
leaves the rest to protobuf.
"""

import mmap
import os
import struct
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message

from converter.frontend.limits import require_node_count

M = TypeVar("M", bound=Message)

SMALLEST_LEFT_IN_FILE = 4096
DEEPEST_NESTING = 100
"""Protobuf's own limit."""

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
# Random, so that no file can hold a marker of its own.
_MARK = os.urandom(16)
_MARKER = struct.Struct("<16sQQ")


class Span(NamedTuple):
    offset: int
    length: int


def parse(path: Path, message_type: type[M], payloads: Mapping[str, int]) -> M:
    """Raises protobuf's DecodeError if the file is not such a message.

    `payloads` maps the full name of each field that may stay in the file to the number of the `bytes` field that gets
    its marker, such as `{"onnx.TensorProto.raw_data": 9}`. Pass that field's contents to `span_of`.
    """
    if not path.stat().st_size:
        return message_type()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
        message = message_type.FromString(_skeleton(buffer, 0, len(buffer), message_type.DESCRIPTOR, payloads, 0))
    _escape_stray_bytes(message)
    return message


def span_of(contents: bytes) -> Span | None:
    """Where in the file a field's bytes lie, or None if `contents` are the bytes themselves."""
    is_marker = len(contents) == _MARKER.size and contents.startswith(_MARK)
    return Span(*_MARKER.unpack(contents)[1:]) if is_marker else None


def _escape_stray_bytes(message: Message) -> None:
    """Protobuf gives `bytes` for a name that is not UTF-8. onnxruntime runs such models, so it becomes text here."""
    for field, contents in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            if field.name == "node":
                # Here, because merely visiting a million nodes takes seconds.
                require_node_count(len(contents))
            for item in [contents] if isinstance(contents, Message) else contents:
                if isinstance(item, Message):
                    _escape_stray_bytes(item)
        elif field.type == field.TYPE_STRING and not isinstance(contents, str):
            if isinstance(contents, bytes):
                setattr(message, field.name, contents.decode(errors="backslashreplace"))
            elif bytes in map(type, contents):
                contents[:] = [s.decode(errors="backslashreplace") if isinstance(s, bytes) else s for s in contents]


def _skeleton(buffer: mmap.mmap, at: int, end: int, descriptor: Any, payloads: Mapping[str, int], depth: int) -> bytes:
    if depth > DEEPEST_NESTING:
        raise DecodeError(f"its messages are nested more than {DEEPEST_NESTING} deep")
    parts, copied = [], at
    while at < end:
        start = at
        tag, at = read_varint(buffer, at, end)
        kind, length = tag & 7, 0
        if kind in (_VARINT, _DELIMITED):
            number, at = read_varint(buffer, at, end)
            length = number if kind == _DELIMITED else 0
        elif kind in (_FIXED_32, _FIXED_64):
            length = 4 if kind == _FIXED_32 else 8
        if tag < 8 or kind not in (_VARINT, _DELIMITED, _FIXED_32, _FIXED_64):
            raise DecodeError(f"byte {start} starts no field")
        at += length
        if at > end:
            raise DecodeError(f"it ends {at - end:,} bytes early" if end == len(buffer) else f"byte {start} is damaged")
        field = descriptor.fields_by_number.get(tag >> 3) if length >= SMALLEST_LEFT_IN_FILE else None
        if field is None:
            continue
        if field.full_name in payloads:
            tag, contents = payloads[field.full_name] << 3 | kind, _MARKER.pack(_MARK, at - length, length)
            if sys.platform != "win32":
                # Reading a tensor's header can map megabytes of its data, which would add up over the tensors.
                buffer.madvise(mmap.MADV_DONTNEED)
        elif field.message_type is not None:
            contents = _skeleton(buffer, at - length, at, field.message_type, payloads, depth + 1)
        else:
            continue
        parts += [buffer[copied:start], _encoded(tag), _encoded(len(contents)), contents]
        copied = at
    return b"".join([*parts, buffer[copied:end]])


def read_varint(buffer: mmap.mmap | bytes, at: int, end: int) -> tuple[int, int]:
    """The number that starts at a byte, and the byte after it."""
    number = 0
    for shift in range(0, 70, 7):
        if at >= end:
            break
        byte = buffer[at]
        number, at = number | (byte & 0x7F) << shift, at + 1
        if byte < 0x80:
            return number, at
    raise DecodeError(f"the number before byte {at} is cut short")


def _encoded(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
