"""Follows a schedule with shapes alone, as far as it goes without data."""

from collections.abc import Callable, Sequence

import numpy as np

from converter.runtime.stages.specialising import Inferred, Shape, results_of, specialise
from converter.runtime.stages.steps import Machine, Schedule, Stage, Values

Visitor = Callable[[Stage, Sequence[Shape], Sequence[np.ndarray]], object]


class _NeedsDataError(Exception):
    pass


def _numbers(value: Inferred) -> np.ndarray:
    if value.numbers is None:
        raise _NeedsDataError
    return value.numbers


def rehearse(
    schedule: Schedule, weights: Sequence[Shape], inputs: Sequence[Shape], visit: Visitor | None = None
) -> tuple[list[Shape | None], bool]:
    """The shape of each output, or None; and whether every step was reached. `visit` sees each stage on the way."""

    def call(stage: Stage, operands: Sequence[Inferred], numbers: Sequence[np.ndarray]) -> list[Inferred]:
        shapes = [operand.shape for operand in operands]
        if visit:
            visit(stage, shapes, numbers)
        return results_of(specialise(stage, shapes, numbers))

    machine = Machine(call, _numbers)
    values: Values = {}
    complete = True
    try:
        schedule.setup.call([Inferred(shape) for shape in weights], values, machine)
        schedule.main.call([Inferred(shape) for shape in inputs], values, machine)
    except _NeedsDataError:
        complete = False
    return [values[slot].shape if slot in values else None for slot in schedule.main.results], complete
