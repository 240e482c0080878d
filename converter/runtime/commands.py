"""The steps that `convert-model run` and `convert-model compile` are made of."""

from __future__ import annotations

import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from converter.errors import InvalidParameterError, context
from converter.runtime.compiled import CompiledProgram, RecompiledWarning
from converter.runtime.executor import Executor
from converter.runtime.npz import read_tensors
from converter.runtime.options import CompileOptions
from converter.runtime.padding.runner import PaddingWarning
from converter.runtime.program import Program
from converter.runtime.storage.binary import is_binary
from converter.runtime.storage.tensors import verify_checksum


def is_folder(path: Path) -> bool:
    """Whether a path stands for an output folder, rather than a binary."""
    return path.is_dir() or path.name == "model.mlir"


def open_program(path: Path, **options: Any) -> tuple[CompiledProgram, list[str]]:
    """The program in an output folder or a binary, and notices for the user. Options that are None are not given."""
    given = {name: value for name, value in options.items() if value is not None}
    if is_folder(path):
        chosen = CompileOptions(**given)
        return Program.from_folder(path if path.is_dir() else path.parent).compile(chosen), []
    if path.suffix in (".onnx", ".pb") and path.exists():
        raise InvalidParameterError(f"{path} is a source model. Convert it first, and give the output folder.")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RecompiledWarning)
        compiled = CompiledProgram.load(path, **given)
    return compiled, [str(each.message) for each in caught if each.category is RecompiledWarning]


@contextmanager
def noting_obstacles(notices: list[str]) -> Iterator[None]:
    """Adds a notice for each op that cannot be padded, in place of its warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PaddingWarning)
        yield
    for each in caught:
        if each.category is PaddingWarning:
            notices.append(str(each.message))
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


def verify_weights(path: Path) -> bool:
    """Refuses a folder whose weights have changed. False if it has no checksum. A binary is verified as it is read."""
    return not is_folder(path) or verify_checksum((path if path.is_dir() else path.parent) / "weights.safetensors")


def split_inputs(given: Mapping[str, np.ndarray], program: CompiledProgram) -> tuple[dict[str, np.ndarray], list[str]]:
    """The tensors that the program takes, and a notice of any others."""
    feeds = {info.name: _in_type(given[info.name], info.dtype) for info in program.inputs if info.name in given}
    if missing := [f"{info.name!r} ({info})" for info in program.inputs if info.name not in given]:
        found = f"The file has {', '.join(map(repr, given))}." if given else "Give it with --inputs FILE.npz."
        raise InvalidParameterError(f"Missing input: {', '.join(missing)}. {found}")
    others = ", ".join(repr(name) for name in given if name not in feeds)
    return feeds, [f"ignored, as the model has no such input: {others}"] if others else []


def _in_type(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """NumPy saves float64, and int32 or int64, as it pleases. What would lose more than digits stays, to be refused."""
    if array.dtype == dtype or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        fitted = array.astype(dtype)
    return fitted if "float" in dtype.name or np.array_equal(fitted, array) else array


def precompile(
    program: CompiledProgram,
    shapes: Sequence[Mapping[str, Sequence[int]]],
    examples: Sequence[Path],
    *,
    are_ranges: bool = False,
) -> list[str]:
    """Compiles for each set of shapes, and all that each example runs. Returns notices for the user."""
    notices, complete = [], []
    if not are_ranges:
        complete = [program.specialise(each) for each in shapes]
    elif missed := program._cover(shapes):
        # Compiling each of them exactly could take hours.
        first = ";".join(f"{name}:{','.join(map(str, shape))}" for name, shape in missed[0].items())
        notices.append(
            f"{len(missed):,} of {len(shapes):,} sets of shapes, such as {first}, are not compiled whole: they are "
            "invalid for the model, cannot be padded, or need data. They are compiled when they occur."
        )
    for path in examples:
        given = read_tensors(path)
        with context(str(path)):
            feeds, ignored = split_inputs(given, program)
            # Running is the last resort, because the target may be another machine.
            if not program.specialise({name: array.shape for name, array in feeds.items()}):
                Executor(program).run(feeds)
        notices += ignored
    if not all(complete):
        notices.append(
            "part of this model takes its sizes or its branch from data, and is compiled when it first runs. "
            "With --inputs, the parts that an example reaches go into the binary."
        )
    return notices


def require_other_file(target: Path, sources: Iterable[Path]) -> None:
    """Refuses to write over a file that the command reads."""
    for source in sources:
        for file in [source / "model.mlir", source / "weights.safetensors"] if source.is_dir() else [source]:
            if target.exists() and file.exists() and target.samefile(file):
                raise InvalidParameterError(f"{target} is read by this command and would be lost. Choose another name.")


def require_absent_or_binary(target: Path) -> None:
    """Refuses to write over a file that `compile` did not make."""
    if target.is_file() and target.stat().st_size and not is_binary(target):
        raise InvalidParameterError(
            f"{target} exists and is not a binary of ScopeFuse. Remove it, or choose another name."
        )


def median_latency(run: Callable[[], object], repeat: int) -> float:
    """In seconds."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
