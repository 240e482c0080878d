"""Chooses a size for each symbolic dimension of a model's inputs."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from converter import dims
from converter.dims import Dim, Size, Symbol
from converter.fusion.probe.symbols import required_equalities
from converter.graph.ir import Graph, Value
from converter.graph.schemas import is_float

_LARGEST_SEARCHED = 4096
_MOST_EQUATIONS = 64
_MOST_ELEMENTS = 1 << 26


class _Habit(NamedTuple):
    """The size of each kind of dimension."""

    batch: int
    length: int
    past: int
    image: int


# Unequal sizes come first, because they tell swapped axes apart. The rest are for models that refuse those.
_HABITS = (
    _Habit(2, 13, 5, 64),
    _Habit(1, 13, 5, 224),
    _Habit(2, 1, 5, 224),
    _Habit(1, 13, 0, 256),
    _Habit(1, 64, 3, 32),
    _Habit(4, 4, 4, 4),
    _Habit(1, 512, 3, 512),
    _Habit(1, 16000, 3, 640),
    _Habit(1, 1, 1, 1),
)


def size_plans(graph: Graph, known: Mapping[str, int], growth: int = 0) -> Iterator[dict[str, int]]:
    """Sizes for all symbols of the inputs, the likeliest first. `known` ones stay; `growth` makes others larger.

    Each plan is adjusted to what the graph's ops demand, but only a run can show that the model takes it.
    """
    places: dict[Symbol, tuple[Value, int]] = {}
    for value in graph.inputs:
        for axis, size in enumerate(value.shape or ()):
            for symbol in dims.symbols(size):
                places.setdefault(symbol, (value, axis))
    free = {symbol: place for symbol, place in places.items() if symbol.name not in known}
    names = {symbol.name for symbol in places}
    required = required_equalities(Graph(graph.inputs, list(graph.walk()), graph.outputs))
    equations = [pair for pair in required if all(_names(side) <= names for side in pair)][:_MOST_EQUATIONS]
    inner = {size for node in graph.nodes for value in node.outputs for size in value.shape or ()}
    inner = {size for size in inner if isinstance(size, Dim) and _names(size) <= names}

    plans: list[dict[str, int]] = []
    for habit in _HABITS:
        habit = habit._replace(batch=habit.batch + growth, length=habit.length + 8 * growth * (habit.length > 1))
        # Axes that the model calls by one name are most likely meant to be equal.
        chosen = {s.label or s.name: known[s.name] for s in places if s.name in known}
        for symbol, place in free.items():
            chosen.setdefault(symbol.label or symbol.name, _usual(symbol.label or symbol.name, *place, habit))
        plan = {**known, **{s.name: _within(s, chosen[s.label or s.name]) for s in free}}
        _satisfy(equations, plan, list(reversed(free)))
        if plan not in plans and all(_count(value, plan) <= _MOST_ELEMENTS or not free for value in graph.inputs):
            plans.append(plan)
    # A window that is larger than its input leaves an empty tensor, and nothing to compare after it.
    return iter(sorted(plans, key=lambda plan: any(_evaluate(size, plan) < 1 for size in inner)))


def bound_symbols(values: Sequence[Value], tensors: Sequence[Any]) -> dict[str, int]:
    """The sizes that these tensors give to the named dimensions of the values."""
    return {
        size.name: actual
        for value, tensor in zip(values, tensors, strict=True)
        for size, actual in zip(value.shape or (), getattr(tensor, "shape", ()), strict=False)
        if isinstance(size, Dim) and size.name is not None
    }


def is_past(name: str) -> bool:
    return bool(re.search("past|cache", name, re.IGNORECASE))


def _usual(name: str, value: Value, axis: int, habit: _Habit) -> int:
    if re.search(r"total|past.*\+|\+.*past", name, re.IGNORECASE):
        # Exporters write "past_sequence_length + 1" for the past and the new tokens together, however many those are.
        return habit.past + habit.length
    if "batch" in name.lower() or (axis == 0 and (value.rank or 0) > 1 and not re.search("seq|len|time", name)):
        return habit.batch
    if "encoder" in name.lower():
        return habit.length
    if is_past(name) or is_past(value.name):
        return habit.past
    if re.search("seq|len|token", name, re.IGNORECASE):
        return habit.length
    if "channel" in name.lower():
        return 3
    if value.rank == 4 and (is_float(value.dtype) or value.dtype == "uint8"):
        return habit.image
    return max(habit.image // 4, 1) if (value.rank or 0) > 4 else habit.length


def _within(symbol: Symbol, size: int) -> int:
    return int(min(max(size, symbol.lower), symbol.upper))


def _satisfy(equations: list[tuple[Size, Size]], plan: dict[str, int], free: list[Symbol]) -> None:
    """Mends each broken equation by moving symbols that no earlier one has moved: two that are equal, or else one."""
    for left, right in equations:
        if _evaluate(left, plan) == _evaluate(right, plan):
            continue
        involved = [symbol for symbol in free if symbol.name in _names(left) | _names(right)]
        alike = [symbol for symbol in involved if plan[symbol.name] == plan[involved[0].name]]
        for moved in dict.fromkeys((tuple(alike), *((symbol,) for symbol in involved))):
            if moved and (solution := _solve(left, right, plan, moved)):
                plan.update(solution)
                free = [symbol for symbol in free if symbol not in moved]
                break


def _solve(left: Size, right: Size, plan: dict[str, int], moved: tuple[Symbol, ...]) -> dict[str, int] | None:
    others = {name: size for name, size in plan.items() if all(name != symbol.name for symbol in moved)}
    try:
        gap = dims.substitute(left - right, others)
    except (ZeroDivisionError, ValueError):
        return None
    start = plan[moved[0].name]
    for size in (*range(start + 1, _LARGEST_SEARCHED + 1), *range(start - 1, 0, -1)):
        solution = {symbol.name: size for symbol in moved}
        if all(_within(symbol, size) == size for symbol in moved) and _evaluate(gap, solution) == 0:
            return solution
    return None


def _evaluate(size: Size, plan: Mapping[str, int]) -> float:
    """NaN where the plan makes a size impossible."""
    try:
        value = dims.substitute(size, plan)
    except (ZeroDivisionError, ValueError):
        return math.nan
    return math.nan if isinstance(value, Dim) else value


def _count(value: Value, plan: Mapping[str, int]) -> float:
    return _evaluate(dims.product(value.shape or ()), plan)


def _names(size: Size) -> set[str]:
    return {symbol.name for symbol in dims.symbols(size)}
