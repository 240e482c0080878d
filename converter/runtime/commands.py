"""The steps that `convert-model run` and `convert-model compile` are made of."""

from __future__ import annotations

import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from converter.errors import InvalidParameterError, context, suggestion
from converter.runtime.compiled import CompiledProgram, RecompiledWarning
from converter.runtime.executor import Executor
from converter.runtime.npz import read_tensors
from converter.runtime.options import CompileOptions
from converter.runtime.program import Program
from converter.runtime.signature import by_index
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


def verify_weights(path: Path) -> bool:
    """Refuses a folder whose weights have changed. False if it has no checksum. A binary is verified as it is read."""
    return not is_folder(path) or verify_checksum((path if path.is_dir() else path.parent) / "weights.safetensors")


def split_inputs(given: Mapping[str, np.ndarray], program: CompiledProgram) -> tuple[dict[str, np.ndarray], list[str]]:
    """The tensors that the program takes, and a notice of any others."""
    feeds = {info.name: given[info.name] for info in program.inputs if info.name in given}
    if missing := [f"{info.name!r} ({info})" for info in program.inputs if info.name not in given]:
        found = f"The file has {', '.join(map(repr, given))}." if given else "Give it with --inputs FILE.npz."
        raise InvalidParameterError(f"Missing input: {', '.join(missing)}. {found}")
    others = ", ".join(repr(name) for name in given if name not in feeds)
    return feeds, [f"ignored, as the model has no such input: {others}"] if others else []


def shape_sets(
    program: CompiledProgram, given: Sequence[Mapping[str, Sequence[Any]]], dims: Sequence[str]
) -> list[dict[str, tuple[int, ...]]]:
    """Complete input shapes: each of `given`, with each combination of the sizes in `dims` ("batch=1,4,8").

    A size that is given for one input holds for the same dimension of the others.
    """
    known = [name for info in program.inputs for name in info.dims if name]
    choices: dict[str, list[int]] = {}
    for text in dims:
        name, _, listed = (part.strip() for part in text.rpartition("="))
        sizes = [size.strip() for size in listed.split(",")]
        if not name or not all(size.isdecimal() for size in sizes):
            raise InvalidParameterError(f"--dim takes a name and sizes, like batch=1,4,8, not {text!r}.")
        if name not in known:
            raise InvalidParameterError(
                f"--dim: no input has a dimension {name!r}. {suggestion(name, dict.fromkeys(known))}"
            )
        choices.setdefault(name, []).extend(map(int, sizes))
    return [
        _completed(program, shapes, dict(zip(choices, sizes, strict=True)))
        for shapes in given or [{}]
        for sizes in itertools.product(*choices.values())
    ]


def _completed(
    program: CompiledProgram, shapes: Mapping[str, Sequence[Any]], named: dict[str, int]
) -> dict[str, tuple[int, ...]]:
    given = by_index(shapes, program.inputs, "input")
    for index, shape in given.items():
        info = program.inputs[index]
        if len(shape) != len(info.shape) or not all(size is None or isinstance(size, int) for size in shape):
            raise InvalidParameterError(f"Input {info.name!r} is {info}: give it {len(info.shape)} exact sizes.")
        named = {dim: size for dim, size in zip(info.dims, shape, strict=True) if dim and size is not None} | named
    complete = {}
    for index, info in enumerate(program.inputs):
        sizes = []
        for axis, (fixed, dim) in enumerate(zip(info.shape, info.dims, strict=True)):
            candidates = (given[index][axis] if index in given else None, fixed, named.get(dim or ""))
            if (size := next((each for each in candidates if each is not None), None)) is None:
                raise InvalidParameterError(
                    f"Input {info.name!r} is {info}, and axis {axis} has no size to compile for. "
                    f"Give it with {f'--dim {dim}=SIZES, ' if dim else ''}--input-shape or --inputs."
                )
            sizes.append(size)
        complete[info.name] = tuple(sizes)
    return complete


def precompile(
    program: CompiledProgram, shapes: Iterable[Mapping[str, Sequence[int]]], examples: Sequence[Path]
) -> list[str]:
    """Compiles for each set of shapes, and all that each example runs. Returns notices for the user."""
    complete = [program.specialise(each) for each in shapes]
    notices = []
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
