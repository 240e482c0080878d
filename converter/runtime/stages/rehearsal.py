"""Follows a schedule with shapes alone, as far as it goes without data."""

from collections.abc import Callable, Sequence

import numpy as np

from converter.runtime.stages.specialising import Inferred, Shape, results_of, specialise
from converter.runtime.stages.steps import Machine, Routine, Stage, Values

Inference = Callable[[Stage, Sequence[Shape], Sequence[np.ndarray]], Sequence[Inferred] | None]
"""The results of a stage, for operands of these shapes and these numbers. None ends the rehearsal."""


class _NeedsDataError(Exception):
    pass


def _numbers(value: Inferred) -> np.ndarray:
    if value.numbers is None:
        raise _NeedsDataError
    return value.numbers


def refine(stage: Stage, shapes: Sequence[Shape], numbers: Sequence[np.ndarray]) -> list[Inferred]:
    return results_of(specialise(stage, shapes, numbers))


def rehearse(routine: Routine, arguments: Sequence[Shape], values: Values, infer: Inference) -> bool:
    """Adds to `values` what it learns, and says whether every step was reached."""

    def call(stage: Stage, operands: Sequence[Inferred], numbers: Sequence[np.ndarray]) -> Sequence[Inferred]:
        if (results := infer(stage, [operand.shape for operand in operands], numbers)) is None:
            raise _NeedsDataError
        return results

    try:
        routine.call([Inferred(shape) for shape in arguments], values, Machine(call, _numbers))
    except _NeedsDataError:
        return False
    return True
