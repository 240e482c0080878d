"""LiteRT's kernels take few types. The others are carried in a wider one, and rounded or wrapped after each op."""

import numpy as np

from converter.errors import UnsupportedDataTypeError
from converter.export.tflite.arithmetic import cast, compare, saturated
from converter.export.tflite.graph import BOOL, FLOAT32, INT32, INT64, Tensor

_CARRIERS = {
    "bool": BOOL,
    **dict.fromkeys(("float16", "float32"), FLOAT32),
    **dict.fromkeys(("int8", "uint8", "int16", "uint16", "int32"), INT32),
    **dict.fromkeys(("uint32", "int64"), INT64),
}


def carrier(dtype: np.dtype) -> np.dtype:
    if dtype.name not in _CARRIERS:
        raise UnsupportedDataTypeError(f"LiteRT does not compute in {dtype}")
    return _CARRIERS[dtype.name]


def carried(x: Tensor) -> Tensor:
    """A weight keeps its own type in the file."""
    wide = carrier(x.dtype)
    if (read := x.read) and wide != x.dtype:
        return Tensor(x.shape, wide, read=lambda: read().astype(wide), stored=x.dtype)
    return cast(x, wide)


def rounded(x: Tensor, dtype: np.dtype) -> Tensor:
    """The carrier of `x` as a tensor of `dtype`."""
    return cast(cast(x, dtype), carrier(dtype))


def converted(x: Tensor, dtype: np.dtype) -> Tensor:
    """StableHLO's `convert`, from one carrier to another."""
    wide = carrier(dtype)
    if wide == BOOL and x.dtype != BOOL:
        return compare(x, "NE", 0)
    if x.dtype == FLOAT32 and wide != FLOAT32:
        return rounded(saturated(x, wide), dtype)
    return rounded(cast(x, wide), dtype)
