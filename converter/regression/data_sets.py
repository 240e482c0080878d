"""Reads ONNX's `test_data_set_N` folders."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from converter.errors import InvalidParameterError
from converter.regression.discovery import natural_order


def read_data_set(folder: Path, kind: str, names: Sequence[str]) -> dict[str, np.ndarray]:
    """The tensors in `<kind>_N.pb`. Each goes by its own name if all have one of `names`, else by its position."""
    files = sorted(folder.glob(f"{kind}_*.pb"), key=natural_order)
    own_names, arrays = [], []
    for file in files:
        try:
            tensor = onnx.load_tensor(file, format="protobuf")
            arrays.append(numpy_helper.to_array(tensor, str(folder)))
        except (DecodeError, TypeError, ValueError, KeyError) as error:
            raise InvalidParameterError(f"{file} holds no ONNX tensor: {error}") from None
        own_names.append(tensor.name)
    if len(set(own_names) & set(names)) == len(files):
        return dict(zip(own_names, arrays, strict=True))
    if len(files) != len(names):
        raise InvalidParameterError(f"{folder} holds {len(files)} {kind}s, but the model has {len(names)}")
    return dict(zip(names, arrays, strict=True))
