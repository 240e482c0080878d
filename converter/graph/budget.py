"""Bounds on the work of building one graph, which a small file could otherwise make endless or huge."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from converter.errors import InvalidProgramError

MOST_FOLDED_BYTES_IN_ALL = 128 << 20
MOST_GROWTH = 512 << 10
"""The bytes that folding may add to a model's constants, in all."""
MOST_UNROLLED_IN_ALL = 16_384
MOST_RETRACED = 4096

_ALWAYS_FOLDED_BYTES = 512


@dataclass
class Budget:
    """Shared by a builder and those of its subgraphs."""

    folded_bytes: int = 0
    growth: int = 0
    unrolled: int = 0
    retraced: int = 0
    folds: dict[Hashable, Any] = field(default_factory=dict)
    """The results so far. A fold that each layer repeats is stored and counted once."""
    _replaced: set[Hashable] = field(default_factory=set)

    def may_fold(self, size: int, operands: Mapping[Hashable, int], *, in_memory: bool) -> bool:
        """Given the bytes of a fold's results and of each operand. Only the first fold of an operand replaces it."""
        freed = sum(own for key, own in operands.items() if key not in self._replaced)
        held = self.folded_bytes + size * in_memory
        # Shapes and axes always may, since later ops need them to be constant.
        if size > _ALWAYS_FOLDED_BYTES:
            if held > MOST_FOLDED_BYTES_IN_ALL or (size > freed and self.growth + size - freed > MOST_GROWTH):
                return False
            self.folded_bytes = held
        self.growth += size - freed
        self._replaced.update(operands)
        return True

    def may_unroll(self) -> bool:
        """Asked for each iteration of a loop that is being written out."""
        self.unrolled += 1
        return self.unrolled <= MOST_UNROLLED_IN_ALL

    def retrace(self) -> None:
        """Counts one more reading of a subgraph. Each level of nesting can double their number."""
        self.retraced += 1
        if self.retraced > MOST_RETRACED:
            raise InvalidProgramError(f"the shapes in its loops do not settle within {MOST_RETRACED:,} passes")
