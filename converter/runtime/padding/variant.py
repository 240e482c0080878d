"""One padded form of a stage: which calls it serves, and the shapes on both sides."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from converter.runtime import mlir
from converter.runtime.padding.assumptions import Assumptions, UnsuitedSizesError
from converter.runtime.padding.buckets import Bucket
from converter.runtime.padding.formulas import Formulas, Steps, evaluate
from converter.runtime.padding.ports import Ports
from converter.runtime.padding.rewriting import rewrite


class Variant(NamedTuple):
    """Sizes are given as slots of `steps`."""

    example: list[int]
    """The symbols' values for which it was made."""
    steps: Steps
    guards: list[int]
    is_padded: bool = False
    """If not, the calls that it serves are compiled exactly."""
    bounds: Sequence[Sequence[int]] = ()
    """The shape of each dynamic operand, with its padding."""
    passed: Sequence[int] = ()
    results: Sequence[Sequence[int]] = ()
    stacks: Sequence[Sequence[int]] = ()
    """See `Rewritten`."""

    def admit(self, values: Sequence[int]) -> list[int] | None:
        """The value of each slot, or None if it does not serve a call with these symbols."""
        slots = evaluate(self.steps, values)
        return slots if all(slots[guard] >= 0 for guard in self.guards) else None

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @classmethod
    def decode(cls, record: bytes) -> Variant:
        return cls(**json.loads(record))


def derive(stage: bytes, ports: Ports, bucket: Bucket, values: Sequence[int]) -> tuple[Variant, bytes]:
    """The variant that serves a call, and its module. Raises ObstacleError."""
    symbols = bucket.symbols()
    names = [str(symbol) for symbol in symbols]
    largest = {name: most for name, (_, most) in zip(names, bucket.ranges, strict=True)}
    assumptions, formulas = Assumptions(dict(zip(names, values, strict=True)), largest), Formulas(symbols)
    shapes, numbers = ports.with_sizes(bucket.formulas())
    variant, module = Variant(list(values), formulas.steps, []), b""
    with suppress(UnsuitedSizesError), mlir.parsed(stage) as parsed:
        module, passed, results, stacks = rewrite(parsed, shapes, numbers, ports.caches, assumptions)
        variant = variant._replace(
            is_padded=True,
            bounds=[list(map(assumptions.bound, shapes[operand])) for operand in ports.dynamic],
            passed=list(map(formulas.slot, passed)),
            results=[list(map(formulas.slot, shape)) for shape in results],
            stacks=stacks,
        )
    return variant._replace(guards=list(map(formulas.slot, assumptions.guards))), module
