"""Models that are given as bytes or as a ModelProto. The importer and the check read files, so they get one."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

import onnx
from google.protobuf.message import EncodeError
from onnx.external_data_helper import uses_external_data

from converter.errors import InvalidParameterError

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class InMemory:
    path: Path

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @property
    def address(self) -> str:
        """What reports call it: the same for the same model, unlike the file's path."""
        with self.path.open("rb") as file:
            return f"memory://{self.path.stem}@{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"


def taking_models_in_memory(function: Function) -> Function:
    """For a function whose first parameter is `model`."""

    @wraps(function)
    def wrapper(model: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(model, str | os.PathLike):
            return function(model, *arguments, **keywords)
        with _as_file(model) as path:
            return function(InMemory(path), *arguments, **keywords)

    return cast(Function, wrapper)


@contextmanager
def _as_file(model: Any) -> Iterator[Path]:
    """A temporary file, named after the graph."""
    if not isinstance(model, bytes | bytearray | memoryview | onnx.ModelProto):
        raise InvalidParameterError(f"A model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}.")
    with TemporaryDirectory(prefix="scopefuse-") as scratch:
        if not isinstance(model, onnx.ModelProto):
            (path := Path(scratch, "model.onnx")).write_bytes(model)
            yield path
            return
        if absent := next((tensor for tensor in model.graph.initializer if uses_external_data(tensor)), None):
            raise InvalidParameterError(
                f"The ModelProto does not hold the data of {absent.name!r}. Load that too, or give the model's path."
            )
        path = Path(scratch, f"{re.sub(r'[^A-Za-z0-9_-]', '_', model.graph.name)[:80] or 'model'}.onnx")
        try:
            onnx.save(model, os.fspath(path))
        except (ValueError, EncodeError):
            # Protobuf writes at most 2 GB. Moving the weights out changes the message, hence the copy.
            onnx.save(deepcopy(model), os.fspath(path), save_as_external_data=True, location="weights.data")
        yield path
