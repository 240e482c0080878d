"""An HLIR module with its weights, ready to be compiled."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from converter.errors import InvalidParameterError, InvalidProgramError, MissingFileError, context
from converter.hlir.builder import VERSION, Builder
from converter.runtime import mlir
from converter.runtime.compiled import CompiledProgram
from converter.runtime.options import CompileOptions, merged
from converter.runtime.signature import ByNameOrIndex
from converter.runtime.storage.files import reading
from converter.runtime.storage.tensors import StoredTensors


class Program:
    """Verified HLIR whose `@main` is to be run: text, a `Builder`, or a Builder's `module`.

    `weights` has a tensor for each `hlir.weight` argument, apart from those that a Builder holds.
    """

    def __init__(self, source: str | Builder | ir.Module, weights: Mapping[str, np.ndarray] | None = None) -> None:
        self.weights = {} if weights is None else weights
        if isinstance(source, Builder):
            self.text, self.weights = source.text, {**source.weights, **self.weights}
        elif isinstance(source, ir.Module):
            self.text = mlir.text(source, enable_debug_info=True)
        elif isinstance(source, str):
            self.text = source
        else:
            raise InvalidParameterError(
                f"Program takes HLIR text, a Builder or a module, not {type(source).__name__}. See Program.from_folder."
            )
        with mlir.parsed(self.text) as module:
            _check_version(module.operation.attributes)
            mlir.main_function(module)

    @classmethod
    def from_folder(cls, folder: str | os.PathLike[str]) -> Program:
        """The program in an output folder of `convert-model`. The weights are read at the first execution."""
        folder = Path(folder)
        path = folder / "model.mlir"
        if not folder.exists():
            raise MissingFileError(f"{folder} does not exist.")
        if (folder / "model.onnx").exists() and not path.exists():
            raise InvalidParameterError(f"{folder} holds an ONNX model, not HLIR. Convert it without --emit onnx.")
        if not path.exists():
            raise MissingFileError(f"{folder} is not an output folder of convert-model: it has no model.mlir.")
        with reading(path):
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        weights = StoredTensors(folder / "weights.safetensors", "a weights file")
        with context(str(path)):
            return cls(text, weights)

    def compile(
        self, *options: str | CompileOptions, shapes: Iterable[ByNameOrIndex[Sequence[int]]] = (), **keywords: Any
    ) -> CompiledProgram:
        """Compiles a static program, and a dynamic one for each set of input `shapes`.

        Other shapes are compiled when they first occur. For the options, see `CompileOptions`.
        """
        chosen = CompileOptions(**merged(*options, **keywords))
        compiled = CompiledProgram(self.text, self.weights, chosen)
        if isinstance(shapes, Mapping):
            shapes = [shapes]
        for each in list(shapes) or ([] if compiled.is_dynamic else [{}]):
            compiled.specialise(each)
        return compiled


def _check_version(attributes: Any) -> None:
    if "hlir.version" not in attributes:
        return
    version = attributes["hlir.version"]
    if not isinstance(version, ir.IntegerAttr) or version.value > VERSION:
        raise InvalidProgramError(
            f"The module has hlir.version = {version}, and this ScopeFuse reads up to {VERSION}. Upgrade it."
        )
