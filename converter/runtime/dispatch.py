"""Chooses the code for each call of a stage: padded where that is asked for and possible, else exact."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter.runtime.padding.runner import Choice, PaddedStage
from converter.runtime.signature import TensorInfo
from converter.runtime.stages.executables import Executables, exact_name
from converter.runtime.stages.rehearsal import refine
from converter.runtime.stages.specialising import Inferred, Shape
from converter.runtime.stages.steps import Machine, Stage
from converter.runtime.unpadded.runner import UnpaddedStage


class Dispatcher:
    def __init__(self, executables: Executables, inputs: Mapping[int, TensorInfo], *, pad: bool) -> None:
        """`inputs` are the program's, by their slots."""
        self._executables, self._target, self._inputs, self._pad = executables, executables.target, inputs, pad
        self._padded: dict[Stage, PaddedStage] = {}
        self._adding = threading.Lock()
        self.has_exact_code = False
        """Whether a binary holds code for exact shapes, which then goes first."""

    def machine(self, device: int) -> Machine:
        return Machine(partial(self._call, device), self._target.on_host if self._pad else self._target.download)

    def compile_ahead(
        self, stage: Stage, shapes: Sequence[Shape], numbers: Sequence[np.ndarray], *, only_padded: bool = False
    ) -> list[Inferred] | None:
        """Compiles what a call would run, and gives its results. With `only_padded`, None in place of an exact one."""
        if choice := self._choice(stage, shapes, numbers, 0):
            return list(map(Inferred, self._padded[stage].result_shapes(choice, shapes)))
        if only_padded and stage.dynamic and self._padded_form(stage).has_room_to_pad(shapes, numbers):
            return None
        self._executables.exact(stage, shapes, numbers, 0)
        return refine(stage, shapes, numbers)

    def _call(self, device: int, stage: Stage, operands: Sequence[Any], numbers: Sequence[np.ndarray]) -> Sequence[Any]:
        shapes: list[Any] = list(stage.static_shapes) if stage.dynamic else []
        for position in (position for position, shape in enumerate(shapes) if shape is None):
            shapes[position] = tuple(operands[position].shape)
        if choice := self._choice(stage, shapes, numbers, device):
            return self._padded[stage].run(choice, operands, device)
        executable = self._executables.exact(stage, shapes, numbers, device)
        return executable(self._target.on_device(operands, device) if self._pad else operands, stage.result_types)

    def _choice(
        self, stage: Stage, shapes: Sequence[Shape], numbers: Sequence[np.ndarray], device: int
    ) -> Choice | None:
        if not self._pad or not stage.dynamic:
            return None
        if self.has_exact_code and exact_name(stage, shapes, numbers) in self._executables.stored:
            return None
        return self._padded_form(stage).choose(shapes, numbers, device)

    def _padded_form(self, stage: Stage) -> PaddedStage:
        if stage not in self._padded:
            with self._adding:
                if stage not in self._padded:
                    kind = PaddedStage if self._target.dynamic_form is None else UnpaddedStage
                    self._padded[stage] = kind(stage, self._inputs, self._executables)
        return self._padded[stage]
