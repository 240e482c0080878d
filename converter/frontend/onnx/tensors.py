"""Turns tensor messages into constants, leaving large ones in their files."""

import math
import os
import re
from pathlib import Path, PurePosixPath

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from converter.errors import InvalidProgramError, MissingFileError, UnsupportedDataTypeError, context
from converter.frontend import cache, wire
from converter.frontend.limits import require_implied_size
from converter.graph.data import ArrayData, Data, FileData, LazyData
from converter.graph.inference import require_possible
from converter.graph.schemas import numpy_type

# Packed floats are laid out like raw data.
PAYLOADS = {f"onnx.TensorProto.{field}": 9 for field in ("raw_data", "float_data", "double_data")}

_PACKED_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}


class TensorReader:
    """Reads the tensors of the model file at `path`. `files` collects the files that hold them."""

    def __init__(self, path: Path, *, without_data: bool = False) -> None:
        self.path = path
        self.without_data = without_data
        self.files = {path}

    def dense(self, tensor: TensorProto) -> Data:
        with context(f"tensor {tensor.name!r}"):
            dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
            require_possible(shape)
            if tensor.data_location == TensorProto.EXTERNAL:
                if self.without_data and not (self.path.parent / external_location(tensor)).exists():
                    return LazyData(dtype, shape, lambda: np.zeros(shape, dtype))
                return self._in_file(tensor, *self._external(tensor))
            if span := wire.span_of(tensor.raw_data):
                return self._in_file(tensor, self.path, span.offset, span.length)
            try:
                return ArrayData(numpy_helper.to_array(tensor))
            except (ValueError, TypeError) as error:
                raise InvalidProgramError(f"its data does not fit {dtype}{list(shape)}: {error}") from None

    def sparse(self, tensor: SparseTensorProto) -> Data:
        values, indices, shape = self.dense(tensor.values), self.dense(tensor.indices), tuple(tensor.dims)
        with context(f"sparse tensor {tensor.values.name!r}"):
            require_possible(shape)
            require_implied_size(math.prod(shape) * values.dtype.itemsize)
            if indices.dtype.kind != "i" or indices.shape not in ((values.size,), (values.size, len(shape))):
                raise InvalidProgramError(f"its indices do not fit {values.size} values of the shape {list(shape)}")
            at = indices.array()
            if np.any((at < 0) | (at >= (math.prod(shape) if at.ndim == 1 else np.array(shape, np.int64)))):
                raise InvalidProgramError(f"an index lies outside its shape {list(shape)}")

        def densify() -> np.ndarray:
            array, at = np.full(shape, "" if values.dtype.hasobject else 0, values.dtype), indices.array()
            array.put(at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), shape), values.array())
            return array

        return LazyData(values.dtype, shape, densify)

    def _in_file(self, tensor: TensorProto, path: Path, offset: int, length: int | None) -> Data:
        dtype, shape = numpy_type(tensor.data_type), tuple(tensor.dims)
        bits = _PACKED_BITS.get(TensorProto.DataType.Name(tensor.data_type))
        needed = stored_bytes(tensor)
        if dtype.hasobject or length not in (None, needed):
            raise InvalidProgramError(f"{dtype}{list(shape)} takes {needed:,} bytes, but it has {length}")
        if (short := offset + needed - path.stat().st_size) > 0:
            raise InvalidProgramError(f"{path} ends {short:,} bytes too early. Download or export it again.")
        if bits is None:
            return FileData(dtype, shape, path, offset)
        packed, kind = FileData(np.dtype(np.uint8), (needed,), path, offset), tensor.data_type

        def unpack() -> np.ndarray:
            return numpy_helper.to_array(TensorProto(data_type=kind, dims=shape, raw_data=packed.array().tobytes()))

        return LazyData(dtype, shape, unpack)

    def _external(self, tensor: TensorProto) -> tuple[Path, int, int | None]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = self.path.parent / external_location(tensor)
        if path not in self.files:
            if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises on a name that is too long)
                raise MissingFileError(f"its data is in {path}, which is missing. Put that file beside the model.")
            homes = self.path.parent.resolve(), self.path.resolve().parent, *cache.blob_folders(self.path)
            if not any(path.resolve().is_relative_to(home) for home in homes):
                raise InvalidProgramError(f"{path} is a link that leaves the model's folder. Copy the file there.")
            self.files.add(path)
        offset, length = entries.get("offset", "0"), entries.get("length", "0")
        if not re.fullmatch(r"\d{1,19} \d{1,19}", f"{offset} {length}"):
            raise InvalidProgramError(f"its offset {offset!r} and length {length!r} must be whole numbers")
        return path, int(offset), int(length) or None


def stored_bytes(tensor: TensorProto) -> int:
    """What its type and shape take in a file."""
    if tensor.string_data:
        return sum(map(len, tensor.string_data))
    width = element_type(tensor.data_type).itemsize * 8
    return (math.prod(tensor.dims) * _PACKED_BITS.get(TensorProto.DataType.Name(tensor.data_type), width) + 7) // 8


def external_location(tensor: TensorProto) -> PurePosixPath:
    """The file that holds a tensor, relative to the model's folder."""
    text = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    location = PurePosixPath(text)
    if not location.parts or location.is_absolute() or ".." in location.parts or "\0" in text:
        raise InvalidProgramError(f"its data is said to be at {text!r}, which is not inside the model's folder")
    return location


def element_type(number: int) -> np.dtype:
    try:
        return numpy_type(number)
    except InvalidProgramError:
        raise UnsupportedDataTypeError(f"element type {number} is unknown to the installed onnx") from None
