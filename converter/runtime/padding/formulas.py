"""Sizes as a list of steps, which is quick to evaluate in each call, and can be stored as JSON."""

from collections.abc import Iterable, Sequence
from typing import Any

from converter import dims
from converter.dims import Call, Dim, Size

Steps = list[list[Any]]
"""Each computes the next slot: `["sum", [factor, *slots], ...]`, or `[function, slot, slot]`."""

# A guard refuses a divisor of 0, but only once all the steps are computed.
_FUNCTIONS: dict[str, Any] = {"floordiv": lambda a, b: a // (b or 1), "min": min, "max": max}


class Formulas:
    def __init__(self, symbols: Iterable[Size]) -> None:
        """The symbols take the first slots."""
        self._slots = {symbol: slot for slot, symbol in enumerate(symbols)}
        self.steps: Steps = []

    def slot(self, size: Size) -> int:
        if size not in self._slots:
            self.steps.append(self._step(size))
            self._slots[size] = len(self._slots)
        return self._slots[size]

    def _step(self, size: Size) -> list[Any]:
        if not isinstance(size, Dim):
            return ["sum", [int(size)]]
        if isinstance(call := size.atom, Call):
            return [call.function, self.slot(call.left), self.slot(call.right)]
        return ["sum", *([n, *(self.slot(dims.from_atom(atom)) for atom in atoms)] for atoms, n in size.terms.items())]


def evaluate(steps: Steps, symbols: Sequence[int]) -> list[int]:
    """The value of each slot."""
    values = list(symbols)
    for function, *operands in steps:
        if function != "sum":
            values.append(_FUNCTIONS[function](values[operands[0]], values[operands[1]]))
            continue
        total = 0
        for term, *slots in operands:
            for slot in slots:
                term *= values[slot]
            total += term
        values.append(total)
    return values
