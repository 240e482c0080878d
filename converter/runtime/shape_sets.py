"""The input shapes that `convert-model compile` is asked for."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from converter.errors import InvalidParameterError, suggestion
from converter.runtime.compiled import CompiledProgram
from converter.runtime.signature import by_index

# Each is tried against the code so far, which takes a fraction of a millisecond.
_MOST_SETS = 2**17


def has_range(dims: Sequence[str]) -> bool:
    return any("~" in text.rpartition("=")[2] for text in dims)


def shape_sets(
    program: CompiledProgram, given: Sequence[Mapping[str, Sequence[Any]]], dims: Sequence[str]
) -> list[dict[str, tuple[int, ...]]]:
    """Complete input shapes: each of `given`, with each combination of the sizes in `dims` ("batch=1,4~8").

    A size that is given for one input holds for the same dimension of the others.
    """
    known = [name for info in program.inputs for name in info.dims if name]
    choices: dict[str, list[range]] = {}
    for text in dims:
        name, _, listed = (part.strip() for part in text.rpartition("="))
        ranges = _sizes(text, listed)
        if name not in known:
            raise InvalidParameterError(
                f"--dim: no input has a dimension {name!r}. {suggestion(name, dict.fromkeys(known))}"
            )
        choices.setdefault(name, []).extend(ranges)
    if (count := math.prod(sum(map(len, each)) for each in choices.values()) * len(given or [{}])) > _MOST_SETS:
        raise InvalidParameterError(
            f"--dim: these are {count:,} sets of shapes, and at most {_MOST_SETS:,} are compiled ahead. "
            "Narrow a range, or give examples with --pad and --input-shape."
        )
    return [
        _completed(program, shapes, dict(zip(choices, sizes, strict=True)))
        for shapes in given or [{}]
        for sizes in itertools.product(*(itertools.chain(*each) for each in choices.values()))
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
            candidates = (
                given[index][axis] if index in given else None,
                fixed,
                named.get(dim or ""),
                _sum_of_others(dim or "", named),
            )
            if (size := next((each for each in candidates if each is not None), None)) is None:
                raise InvalidParameterError(
                    f"Input {info.name!r} is {info}, and axis {axis} has no size to compile for. "
                    f"Give it with {f'--dim {dim}=SIZES, ' if dim else ''}--input-shape or --inputs."
                )
            sizes.append(size)
        complete[info.name] = tuple(sizes)
    return complete


def _sizes(text: str, listed: str) -> list[range]:
    found = [re.fullmatch(r"\s*([0-9]{1,10})\s*(?:~\s*([0-9]{1,10})\s*)?", item) for item in listed.split(",")]
    ranges = [range(int(each[1]), int(each[2] or each[1]) + 1) for each in found if each]
    if "=" not in text.strip()[1:] or len(ranges) < len(found) or not all(ranges):
        raise InvalidParameterError(f"--dim takes a name and sizes, like batch=1,4,8 or length=1~512, not {text!r}.")
    return ranges


def _sum_of_others(name: str, named: Mapping[str, int]) -> int | None:
    """A decoder's mask has a dimension such as "past_sequence_length + 1"."""
    terms = [int(term) if term.isdecimal() else named.get(term) for term in map(str.strip, name.split("+"))]
    return None if len(terms) < 2 or None in terms else sum(filter(None, terms))
