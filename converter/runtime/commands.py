"""The steps that `convert-model run` and `convert-model compile` are made of."""

from __future__ import annotations

import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from converter.errors import InvalidParameterError
from converter.runtime.compiled import CompiledProgram, RecompiledWarning
from converter.runtime.options import CompileOptions
from converter.runtime.program import Program


def open_program(path: Path, **options: Any) -> tuple[CompiledProgram, list[str]]:
    """The program in an output folder or a binary, and notices for the user. Options that are None are not given."""
    given = {name: value for name, value in options.items() if value is not None}
    if path.is_dir() or path.name == "model.mlir":
        chosen = CompileOptions(**given)
        return Program.from_folder(path if path.is_dir() else path.parent).compile(chosen), []
    if path.suffix in (".onnx", ".pb") and path.exists():
        raise InvalidParameterError(f"{path} is a source model. Convert it first, and give the output folder.")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RecompiledWarning)
        compiled = CompiledProgram.load(path, **given)
    return compiled, [str(each.message) for each in caught if each.category is RecompiledWarning]


def split_inputs(given: Mapping[str, np.ndarray], program: CompiledProgram) -> tuple[dict[str, np.ndarray], list[str]]:
    """The tensors that the program takes, and a notice of any others."""
    feeds = {info.name: given[info.name] for info in program.inputs if info.name in given}
    if missing := [f"{info.name!r} ({info})" for info in program.inputs if info.name not in given]:
        found = f"The file has {', '.join(map(repr, given))}." if given else "Give it with --inputs FILE.npz."
        raise InvalidParameterError(f"Missing input: {', '.join(missing)}. {found}")
    others = ", ".join(repr(name) for name in given if name not in feeds)
    return feeds, [f"ignored, as the model has no such input: {others}"] if others else []


def require_other_file(target: Path, sources: Iterable[Path]) -> None:
    """Refuses to write over a file that the command reads."""
    for source in sources:
        for file in [source / "model.mlir", source / "weights.safetensors"] if source.is_dir() else [source]:
            if target.exists() and file.exists() and target.samefile(file):
                raise InvalidParameterError(f"{target} is read by this command and would be lost. Choose another name.")


def median_latency(run: Callable[[], object], repeat: int) -> float:
    """In seconds."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
