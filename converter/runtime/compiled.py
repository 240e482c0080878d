"""A program compiled for one target, and its binary."""

from __future__ import annotations

import operator
import os
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from converter.errors import InvalidParameterError, InvalidProgramError, StorageError
from converter.runtime import mlir
from converter.runtime.dispatch import Dispatcher
from converter.runtime.options import CompileOptions, merged
from converter.runtime.rewrites.appending import guess_appending
from converter.runtime.signature import ByNameOrIndex, Signature, TensorInfo, by_index, read_weight
from converter.runtime.stages.cutting import make_schedule
from converter.runtime.stages.executables import Executables
from converter.runtime.stages.rehearsal import Inference, refine, rehearse
from converter.runtime.stages.specialising import Shape
from converter.runtime.stages.steps import IllShapedError, Stage, Values
from converter.runtime.static_cache import StaticCache
from converter.runtime.storage.binary import Binary, pack, read_binary
from converter.runtime.storage.disk_cache import DiskCache
from converter.runtime.storage.files import replacing
from converter.runtime.target import Target


class RecompiledWarning(UserWarning):
    """A binary's code does not suit this machine, so its HLIR is compiled again."""


class CompiledProgram:
    """Made by `Program.compile` or `CompiledProgram.load`, and run by an `Executor`. Safe from several threads."""

    def __init__(
        self, hlir: str, weights: Mapping[str, np.ndarray], options: CompileOptions, *, guess: bool = True
    ) -> None:
        self.hlir = hlir
        self.options = options
        self._target: Target = options.target(options)
        with mlir.parsed(hlir) as module:
            self._signature = Signature.of(mlir.main_function(module))
            may_guess = guess and options.pad and options.hlir == "default"
            self._guesses = may_guess and guess_appending(mlir.main_function(module))
            self._target.prepare(module, self._signature.weights)
            self._schedule = make_schedule(module, self._signature.weights, prepare_weights=options.hlir == "default")
            self._static_cache = StaticCache.of(module, self._signature)
        if self._static_cache and self._target.overwrites_operands:
            self._schedule = self._static_cache.in_place(self._schedule)
        if missing := [info.name for info in self._signature.weights.values() if info.name not in weights]:
            raise InvalidProgramError(f"The weights lack {missing[0]!r}. They must come from the same conversion.")
        self._weights = weights
        folder = Path(options.cache).expanduser() if options.cache else None
        disk = DiskCache(folder, self._target.toolchain(), options.cache_size * 10**6) if folder else None
        self._executables = Executables(self._target, disk)
        inputs = dict(zip(self._schedule.main.arguments, self.inputs, strict=True))
        self._dispatcher = Dispatcher(self._executables, inputs, pad=options.pad)
        self._resident: dict[int, Values] = {}
        self._loading = threading.Lock()
        self._general: CompiledProgram | None = None
        """The program without the guess, which takes over once that has been wrong."""

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._signature.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._signature.outputs

    @property
    def is_dynamic(self) -> bool:
        """Whether an input has a size that is not fixed."""
        return any(None in info.shape for info in self.inputs)

    @property
    def kv_cache(self) -> dict[str, str]:
        """For a static cache: each of its inputs, and the output that it is fed from in the next step."""
        presents = self._static_cache.presents if self._static_cache else {}
        return {self.inputs[past].name: self.outputs[present].name for past, present in presents.items()}

    @property
    def compilations(self) -> int:
        """How often this object has called the compiler."""
        return sum(list(self._executables.compilations.values())) + (self._general.compilations if self._general else 0)

    @property
    def native_kernels(self) -> list[str]:
        """The composites and StableHLO ops that run on a native kernel, in the code compiled or loaded so far."""
        return sorted(self._target.native_kernels)

    def specialise(self, shapes: ByNameOrIndex[Sequence[int]]) -> bool:
        """Compiles for these input shapes now; static inputs may be left out.

        Returns False if some of the program had to wait for data, and so for its first execution.
        """
        return self._rehearse(shapes, self._dispatcher.compile_ahead)[1]

    @property
    def binary(self) -> bytes:
        """What `save` writes: the HLIR, the weights, and the code for every shape compiled so far."""
        return safetensors.numpy.save(*self._packed())

    @property
    def size(self) -> int:
        """The size of the binary in bytes."""
        return len(self.binary)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the binary, whole or not at all."""
        tensors, metadata = self._packed()
        with replacing(Path(path)) as draft:
            # The library would make the file readable by its owner alone.
            draft.touch()
            mode = draft.stat().st_mode
            try:
                safetensors.numpy.save_file(tensors, draft, metadata)
            except safetensors.SafetensorError as error:
                raise StorageError(f"Cannot write {path}: {error}.") from None
            draft.chmod(mode)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *options: str | CompileOptions, **keywords: Any) -> CompiledProgram:
        """Reads a binary, with options that override its own. It holds native code: load only what you trust."""
        binary = read_binary(Path(path))
        given = merged(*options, **keywords)
        chosen = CompileOptions(**merged(**dict(binary.options) | given))
        if "arch" not in given and (stand_in := chosen.target.stand_in()):
            chosen = replace(chosen, arch=stand_in)
        compiled = cls(binary.hlir, binary.weights, chosen)
        ours, theirs = compiled._target.toolchain(), binary.toolchain
        if other := next((key for key in ours | theirs if ours.get(key) != theirs.get(key)), None):
            built, wanted = theirs.get(other, "none"), ours.get(other, "none")
            notice = f"{path} was built for {other} {built}, not {wanted}: compiling it again."
            warnings.warn(notice, RecompiledWarning, stacklevel=2)
        else:
            compiled._executables.stored.update(binary.code)
            compiled._dispatcher.has_exact_code = not binary.options.get("pad")
        return compiled

    def _packed(self) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        weights = {info.name: read_weight(self._weights, info) for info in self._signature.weights.values()}
        kept = ("arch", "resource", "hlir", "kernels", "pad", *["tf32"] * self.options.tf32)
        options = {name: getattr(self.options, name) for name in kept}
        return pack(Binary(self.hlir, weights, self._executables.code(), options, self._target.toolchain()))

    def _on_device(self, device: int) -> Values:
        """The weights as the stages read them. They are put on each device once."""
        with self._loading:
            if device not in self._resident:
                self._resident[device] = self._prepared(device)
            return self._resident[device]

    def _prepared(self, device: int) -> Values:
        setup, machine = self._schedule.setup, self._dispatcher.machine(device)
        infos = dict(zip(setup.arguments, self._signature.weights.values(), strict=True))

        def uploaded(slot: int) -> Any:
            return self._target.upload(read_weight(self._weights, infos[slot]), device)

        resident = {slot: uploaded(slot) for slot in setup.results if slot in infos}
        for stage in setup.steps:
            assert isinstance(stage, Stage)
            values = {
                slot: resident[slot] if slot in resident else uploaded(slot) for slot in stage.operands + stage.numbers
            }
            stage.run(values, machine)
            for slot in stage.results:
                resident[slot] = values[slot]
                # Waiting frees the weights that it was made from, before the next are read.
                self._target.finish(values[slot])
        return resident

    def _execute(self, buffers: Sequence[Any], device: int) -> list[Any]:
        if self._general:
            return self._general._execute(buffers, device)
        run = partial(
            self._schedule.main.call, buffers, dict(self._on_device(device)), self._dispatcher.machine(device)
        )
        if not self._guesses:
            return run()
        with suppress(IllShapedError):
            *results, misses = run()
            if not self._target.on_host(misses):
                return results
        general = CompiledProgram(self.hlir, self._weights, self.options, guess=False)
        # Inputs that neither form takes raise an error here, and change nothing.
        results = general._execute(buffers, device)
        self._general, self._resident = general, {}
        return results

    def _compilations_for_inputs(self) -> int:
        counts = dict(self._executables.compilations)
        own = sum(count for stage, count in counts.items() if stage not in self._schedule.setup.steps)
        return own + (self._general._compilations_for_inputs() if self._general else 0)

    def _cover(self, shape_sets: Iterable[Mapping[str, Sequence[int]]]) -> list[Mapping[str, Sequence[int]]]:
        """Compiles the padded code for each set, and gives the sets that it does not serve whole."""
        infer, main = partial(self._dispatcher.compile_ahead, only_padded=True), self._schedule.main
        weights = self._rehearse_setup(self._dispatcher.compile_ahead)

        def is_served(shapes: Mapping[str, Sequence[int]]) -> bool:
            with suppress(IllShapedError):
                return rehearse(main, self._shapes(shapes), dict(weights), infer)
            return False

        return [shapes for shapes in shape_sets if not is_served(shapes)]

    def _shapes(self, shapes: ByNameOrIndex[Sequence[int]]) -> list[Shape]:
        static = {index: info.shape for index, info in enumerate(self.inputs) if None not in info.shape}
        given = [_sizes(each) for each in self._signature.in_order(static | by_index(shapes, self.inputs, "input"))]
        self._signature.named_sizes(given)
        return given

    def _rehearse_setup(self, infer: Inference) -> Values:
        weights = [
            read_weight(self._weights, info).shape if None in info.shape else _sizes(info.shape)
            for info in self._signature.weights.values()
        ]
        values: Values = {}
        rehearse(self._schedule.setup, weights, values, infer)
        return values

    @cached_property
    def _general_for_shapes(self) -> CompiledProgram:
        """It never runs, so it holds no second copy of the weights."""
        return CompiledProgram(self.hlir, self._weights, self.options, guess=False)

    def _rehearse(
        self, shapes: ByNameOrIndex[Sequence[int]], infer: Inference = refine
    ) -> tuple[list[tuple[int | None, ...]], bool]:
        """The shape of each output, and whether every step was reached."""
        if self._guesses and infer is refine:
            # Only the general form knows the outputs for all shapes.
            return (self._general or self._general_for_shapes)._rehearse(shapes)
        given, values = self._shapes(shapes), self._rehearse_setup(infer)
        named = self._signature.named_sizes(given)
        with self._signature.blaming_namesakes(given):
            complete = rehearse(self._schedule.main, given, values, infer)
        found = [
            values[slot].shape if slot in values else None for slot in self._schedule.main.results[: len(self.outputs)]
        ]
        declared = [
            tuple(named.get(name) if name else size for size, name in zip(info.shape, info.symbols, strict=True))
            for info in self.outputs
        ]
        return [known if known is not None else rest for known, rest in zip(found, declared, strict=True)], complete


def _sizes(shape: Any) -> Shape:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise InvalidParameterError(f"A shape is a sequence of integers, not {shape!r}.") from None
