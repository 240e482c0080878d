"""A program as the steps that execute it: compiled stages, and the branches and loops that the host takes between them.

Steps pass values through numbered slots. A program without data-dependent sizes is a single stage.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from converter.errors import InvalidParameterError

Slots = tuple[int, ...]
Values = dict[int, Any]


class IllShapedError(InvalidParameterError):
    """A stage cannot be given static shapes for its operands."""


class Machine(NamedTuple):
    """What steps run on: how a stage is called with its operands and numbers, and how the host reads a value."""

    call: Callable[[Stage, Sequence[Any], Sequence[np.ndarray]], Sequence[Any]]
    read: Callable[[Any], np.ndarray]


@dataclass(frozen=True, eq=False)
class Stage:
    """A module whose shapes all follow from the shapes of `operands` and the values of `numbers`.

    Its function takes the operands and then the numbers.
    """

    module: bytes
    digest: str
    operands: Slots
    numbers: Slots
    results: Slots
    result_types: tuple[np.dtype, ...]
    dynamic: bool
    overwrites: tuple[tuple[int, int], ...] = ()
    """The indices of operands that it may destroy, each with that of the result which then takes its memory."""
    static_shapes: tuple[tuple[int, ...] | None, ...] = ()
    """That of each operand, or None for a dynamic one. Asking hundreds of weights for theirs would take a while."""

    def run(self, values: Values, machine: Machine) -> None:
        numbers = [machine.read(values[slot]) for slot in self.numbers]
        results = machine.call(self, [values[slot] for slot in self.operands], numbers)
        values.update(zip(self.results, results, strict=True))


@dataclass(frozen=True)
class Routine:
    arguments: Slots
    steps: tuple[Stage | Branch | Loop, ...]
    results: Slots

    def call(self, arguments: Sequence[Any], values: Values, machine: Machine) -> list[Any]:
        values.update(zip(self.arguments, arguments, strict=True))
        for step in self.steps:
            step.run(values, machine)
        return [values[slot] for slot in self.results]


@dataclass(frozen=True)
class Branch:
    """An `if` or `case`. Only the routine that is taken is specialised, so the others may be ill-shaped."""

    selector: int
    routines: tuple[Routine, ...]
    results: Slots

    def run(self, values: Values, machine: Machine) -> None:
        selector = machine.read(values[self.selector])
        index = int(not selector) if selector.dtype == np.bool_ else int(selector)
        routine = self.routines[index if 0 <= index < len(self.routines) else -1]
        values.update(zip(self.results, routine.call((), values, machine), strict=True))


@dataclass(frozen=True)
class Loop:
    """A `while`: compiled whole if all iterations have the same shapes, else driven one iteration at a time."""

    whole: Stage | None
    initial: Slots
    condition: Routine
    body: Routine
    results: Slots

    def run(self, values: Values, machine: Machine) -> None:
        if self.whole is not None:
            try:
                return self.whole.run(values, machine)
            except IllShapedError:
                pass
        carried = [values[slot] for slot in self.initial]
        while machine.read(self.condition.call(carried, values, machine)[0]):
            carried = self.body.call(carried, values, machine)
        return values.update(zip(self.results, carried, strict=True))


@dataclass(frozen=True)
class Schedule:
    """`setup` takes the weights, once, and gives what `main` reads of them. `main` takes the inputs."""

    setup: Routine
    main: Routine
