"""Branches and loops. Python runs each body once, to record it, so a Python variable carries nothing between rounds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from converter.kernel.arithmetic import Number, Operand, Size, as_number, require, scalar, size, typed
from converter.kernel.ir import Clause, builder, emit, error
from converter.kernel.types import boolean, index


@contextmanager
def when(condition: Number | bool) -> Iterator[None]:
    """`with when(condition):` is an `if` without results."""
    condition = scalar(condition, boolean)
    with builder().clause() as clause:
        yield
    emit("if", [condition], [], [clause, Clause()])


def if_(condition: Number | bool, then: Callable[[], Any], otherwise: Callable[[], Any] = lambda: None) -> Any:
    """Runs one of two functions, and gives what it returns: nothing, a scalar or tile, or a tuple of these."""
    condition = scalar(condition, boolean)
    with builder().clause() as first:
        returned = then()
        first.results = results = [as_number(each) for each in _listed(returned)]
        builder().require_visible(results)
    with builder().clause() as second:
        second.results = _like(results, otherwise(), "the other branch")
    emit("if", [condition], results := [Number(each.type) for each in results], [first, second])
    return _shaped(results, returned)


def for_(start: Size, stop: Size, body: Callable[..., Any], carried: Any = None, *, step: Size = 1) -> Any:
    """Calls `body(i, *carried)` for i in range(start, stop, step). It returns the carried values for the next round.

    `carried` is a scalar, a tile, or a tuple of these. The result is what the last round returned.
    """
    require(size(step) > 0, "the step of a loop must be positive")
    bounds = [scalar(each) for each in (start, stop, step)]
    initial = [as_number(each) for each in _listed(carried)]
    with builder().clause([Number(index), *(Number(each.type) for each in initial)]) as clause:
        if isinstance(start, int) and isinstance(step, int) and (start, step) == (0, 1):
            clause.extents = [size(stop)]
        clause.results = _like(initial, body(*clause.arguments), "the loop's body")
    emit("for", [*bounds, *initial], results := [Number(each.type) for each in initial], [clause])
    return _shaped(results, carried)


def loop(stop: Size) -> Iterator[Number]:
    """`for i in loop(n):` counts from 0, in order."""
    bounds = [scalar(each) for each in (0, stop, 1)]
    with builder().clause([counter := Number(index)]) as clause:
        clause.extents = [size(stop)]
        yield counter
    emit("for", bounds, [], [clause])


def foreach(*extents: Size) -> Iterator[Any]:
    """`for i, j in foreach(m, n):` visits every index on one thread, the last axis fastest and in vectors if it can."""
    return _over_indices("foreach", extents)


def parallel(*extents: Size) -> Iterator[Any]:
    """Like `foreach`, on all the threads allowed. Iterations must not depend on each other. Inner ones run serially."""
    active = builder()
    outer, active.in_parallel = active.in_parallel, True
    yield from _over_indices("foreach" if outer else "parallel", extents)
    active.in_parallel = outer


def tiled(extent: Size, tile: int, *, threads: bool = False) -> Iterator[tuple[Size, Size]]:
    """`for offset, count in tiled(n, 8):` covers range(n) in blocks.

    The body is recorded once for the whole blocks, where `count` is the int `tile`, and once for the rest, where it is
    an int if `extent` is. With `threads`, the whole blocks are a parallel loop.
    """
    if not isinstance(tile, int) or tile < 1:
        raise error(f"the blocks of a tiled loop have a positive size that is known while building, not {tile}")
    require(size(extent) >= 0, "the extent of a tiled loop is negative")
    whole, rest = size(extent) // tile, size(extent) % tile
    if not isinstance(whole, int) or whole:
        for block in (parallel if threads else loop)(whole):
            yield block * tile, tile
    if not isinstance(rest, int):
        with when(rest > 0):
            yield whole * tile, rest
    elif rest:
        yield whole * tile, rest


def _over_indices(name: str, extents: Sequence[Size]) -> Iterator[Any]:
    require(bool(extents), f"{name} takes at least one extent")
    operands = [scalar(each) for each in extents]
    with builder().clause([Number(index) for _ in extents]) as clause:
        clause.extents = [size(each) for each in extents]
        yield tuple(clause.arguments) if len(extents) > 1 else clause.arguments[0]
    emit(name, operands, [], [clause])


def _listed(values: Any) -> list[Operand]:
    return [] if values is None else list(values) if isinstance(values, tuple | list) else [values]


def _shaped(results: list[Number], like: Any) -> Any:
    return tuple(results) if isinstance(like, tuple | list) else results[0] if results else None


def _like(models: list[Number], returned: Any, source: str) -> list[Number]:
    given, wanted = _listed(returned), [each.type for each in models]
    if len(given) == len(models):
        results = [typed(each, model.element) for each, model in zip(given, models, strict=True)]
        if [each.type for each in results] == wanted:
            builder().require_visible(results)
            return results
    raise error(f"{source} must return {wanted}, not {given}")
