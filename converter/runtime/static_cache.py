"""What the runtime does for a module with a static cache: it keeps the limit, and updates the cache in place."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jaxlib.mlir import ir

from converter.errors import InvalidParameterError, InvalidProgramError
from converter.runtime.signature import Signature
from converter.runtime.stages.steps import Branch, Loop, Routine, Schedule, Stage
from converter.runtime.tensor import Tensor

_ATTRIBUTE = "hlir.kv_cache"


@dataclass(frozen=True)
class StaticCache:
    slots: int
    position: int
    """The index of that input."""
    step: int | str
    """The number of new tokens, or its symbol."""
    presents: Mapping[int, int]
    """The index of the output that continues each input of the cache."""

    @staticmethod
    def of(module: ir.Module, signature: Signature) -> "StaticCache | None":
        if _ATTRIBUTE not in module.operation.attributes:
            return None
        given: Any = module.operation.attributes[_ATTRIBUTE]
        inputs, outputs = ([info.name for info in infos] for infos in (signature.inputs, signature.outputs))
        try:
            pairs = zip(given["past"], given["present"], strict=True)
            presents = {inputs.index(past.value): outputs.index(present.value) for past, present in pairs}
            step, position = given["step"].value, inputs.index(given["position"].value)
            if not any(step in info.symbols for info in signature.inputs):
                step = int(step)
            if signature.inputs[position].shape == ():
                return StaticCache(int(given["slots"].value), position, step, presents)
        except (AttributeError, KeyError, TypeError, ValueError):
            pass
        raise InvalidProgramError(f"The attribute {_ATTRIBUTE} does not describe the inputs and outputs of @main.")

    def take(self, inputs: Sequence[Tensor], sizes: Mapping[str, int], *, donate: bool) -> dict[int, Tensor]:
        """The tensors of the cache that are on a device, by index: as they are if given up, and otherwise copies."""
        self._require_room(inputs, sizes)
        uses = Counter(id(tensor._array) for tensor in inputs)
        held = {index: inputs[index] for index in self.presents if inputs[index].device != "host"}
        return {index: x._overwritable(given_up=donate and uses[id(x._array)] == 1) for index, x in held.items()}

    def _require_room(self, inputs: Sequence[Tensor], sizes: Mapping[str, int]) -> None:
        """A module cannot raise an error. Past its last slot, it would overwrite earlier ones."""
        position = int(inputs[self.position].numpy())
        step = sizes[self.step] if isinstance(self.step, str) else self.step
        if position < 0:
            raise InvalidParameterError(f"The position in the cache is {position}, but cannot be negative.")
        if position + step > self.slots:
            raise InvalidParameterError(
                f"The cache is full: it has {self.slots} slots, and a step of {step} at position {position} needs "
                f"{position + step}. Convert the model with a larger --kv-cache."
            )

    def in_place(self, schedule: Schedule) -> Schedule:
        """Lets the stage that makes a present write it over its past, if nothing reads that afterwards."""
        main = schedule.main
        pairs = {main.arguments[past]: main.results[present] for past, present in self.presents.items()}
        return replace(schedule, main=_overwriting(main, pairs))


def _overwriting(routine: Routine, pairs: Mapping[int, int]) -> Routine:
    steps, read = [], set(routine.results)
    for step in reversed(routine.steps):
        made = {
            past: step.results.index(slot) for past, slot in pairs.items() if slot in step.results and past not in read
        }
        read.update(_reads(step))
        if isinstance(step, Branch):
            inner = (
                _overwriting(each, {past: each.results[at] for past, at in made.items()}) for each in step.routines
            )
            step = replace(step, routines=tuple(inner))
        elif isinstance(step, Stage):
            places = tuple((step.operands.index(past), at) for past, at in made.items() if past in step.operands)
            digest = hashlib.sha256(f"{step.digest}{places}".encode()).hexdigest()
            step = replace(step, overwrites=places, digest=digest) if places else step
        steps.append(step)
    return replace(routine, steps=tuple(reversed(steps)))


def _reads(step: Stage | Branch | Loop) -> Iterator[int]:
    if isinstance(step, Stage):
        yield from step.operands + step.numbers
        return
    yield from step.initial if isinstance(step, Loop) else (step.selector,)
    for routine in (step.condition, step.body) if isinstance(step, Loop) else step.routines:
        yield from routine.results
        for inner in routine.steps:
            yield from _reads(inner)
