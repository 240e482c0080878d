"""Branches and loops over traced tensors, of which some may be lists and some failures."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from converter import dims
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.frontend.tensorflow.failures import Failure, Traced, failures_in
from converter.frontend.tensorflow.operands import cast
from converter.frontend.tensorflow.tensor_list import TensorList
from converter.graph import Value, constant, control_flow, op
from converter.graph.builder import active_builder

Function: TypeAlias = Callable[..., Sequence[Traced]]

MOST_UNROLLED_ITERATIONS = 256


def truth(condition: Traced) -> Value | Failure:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    if isinstance(condition, Value):
        return cast(condition, bool) if condition.rank in (0, None) else op.Size(condition) > 0
    if isinstance(condition, TensorList):
        raise InvalidProgramError("its condition is a list")
    return condition


def branch(condition: Traced, if_true: Function, if_false: Function) -> list[Traced] | Failure:
    if isinstance(decider := truth(condition), Failure):
        return decider
    if decider.scalar is not None:
        return list(if_true() if decider.scalar else if_false())
    sides: dict[Function, Sequence[Traced]] = {}
    item_shapes: dict[int, dims.Shape] = {}

    def side(function: Function) -> control_flow.Body:
        def trace() -> list[Value]:
            sides[function] = [_shaped(result, item_shapes.get(i)) for i, result in enumerate(function())]
            return [_as_tensor(result) or constant(False) for result in sides[function]]

        return trace

    forget_names = _name_forgetter()
    tensors = control_flow.if_(decider, side(if_true), side(if_false))
    for index, pair in enumerate(zip(*sides.values(), strict=True)):
        if any(map(_is_shapeless, pair)) and not all(map(_is_shapeless, pair)) and not failures_in(pair):
            item_shapes[index] = _item_shape(next(x for x in pair if not _is_shapeless(x)))
    if item_shapes:
        forget_names()
        tensors = control_flow.if_(decider, side(if_true), side(if_false))
    pairs = zip(*sides.values(), strict=True)
    return [
        Failure(failures_in(pair)) if failures_in(pair) else _like(pair[0], tensor)
        for pair, tensor in zip(pairs, tensors, strict=True)
    ]


def while_loop(initial: Sequence[Traced], condition: Function, body: Function, fixed: Collection[int]) -> list[Traced]:
    """The variables after the loop. Those in `fixed` never change, so the body sees the outer values themselves.

    A pass over the body may show that a variable cannot be imported, or what shape the items of a list have. The loop
    is then traced anew.
    """
    state = list(initial)
    forget_names = _name_forgetter()
    while True:
        final, lessons = _trace_loop(state, condition, body, fixed)
        if not lessons:
            break
        state = [lessons.get(index, variable) for index, variable in enumerate(state)]
        forget_names()
        active_builder.get().budget.retrace()
    changes_shape = any(_extent(before) != _extent(after) for before, after in zip(state, final, strict=True))
    failures = len(failures_in(final))
    if not changes_shape and failures == len(failures_in(initial)):
        return final
    unrolled = _unrolled(initial, condition, body)
    return unrolled if unrolled and (changes_shape or len(failures_in(unrolled)) < failures) else final


def _trace_loop(
    state: Sequence[Traced], condition: Function, body: Function, fixed: Collection[int]
) -> tuple[list[Traced], dict[int, Traced]]:
    """The final variables, and better initial ones where the body showed a need."""
    first = truth(condition(*state)[0])
    if isinstance(first, Failure):
        return [variable if index in fixed else first for index, variable in enumerate(state)], {}
    if first.scalar is False:
        return list(state), {}
    tensors = {index: tensor for index, x in enumerate(state) if index not in fixed and (tensor := _as_tensor(x))}
    lessons: dict[int, Traced] = {}

    def with_carried(carried: Sequence[Value]) -> list[Traced]:
        given = dict(zip(tensors, carried, strict=True))
        return [_like(variable, given[i]) if i in given else variable for i, variable in enumerate(state)]

    def iteration(_: Value, still: Value, *carried: Value) -> list[Value]:
        results = body(*with_carried(carried))
        if len(results) != len(state):
            raise InvalidProgramError(f"its body turns {len(state)} variables into {len(results)}")
        for index, (before, after) in enumerate(zip(state, results, strict=True)):
            fails = isinstance(after, Failure) and not isinstance(before, Failure)
            if fails or (_is_shapeless(before) and not _is_shapeless(after)):
                lessons[index] = after
        again = still if lessons else truth(condition(*results)[0])
        if isinstance(again, Failure):
            lessons.update(dict.fromkeys(tensors, again))
        if lessons or isinstance(again, Failure):
            return [still, *carried]
        return [again, *(_as_tensor(results[index]) or value for index, value in zip(tensors, carried, strict=True))]

    final = control_flow.loop(None, first, list(tensors.values()), iteration)
    for index, lesson in lessons.items():
        if isinstance(lesson, TensorList):
            lessons[index] = _shaped(state[index], _item_shape(lesson))
    return with_carried(final), lessons


def _unrolled(state: Sequence[Traced], condition: Function, body: Function) -> list[Traced] | None:
    """A short loop with a constant course, written out: its shapes are then static though they change."""
    for _ in range(MOST_UNROLLED_ITERATIONS + 1):
        again = truth(condition(*state)[0])
        if isinstance(again, Failure) or again.scalar is None or not active_builder.get().budget.may_unroll():
            return None
        if not again.scalar:
            return list(state)
        state = body(*state)
    return None


def _is_shapeless(x: Traced) -> bool:
    return isinstance(x, TensorList) and x.is_shapeless


def _extent(x: Traced) -> object:
    return x.shape if isinstance(x, Value) else x.length if isinstance(x, TensorList) else None


def _as_tensor(x: Traced) -> Value | None:
    if isinstance(x, TensorList):
        return None if x.is_shapeless else x.stack()
    return x if isinstance(x, Value) else None


def _like(model: Traced, tensor: Value) -> Traced:
    if isinstance(model, TensorList):
        return model if model.is_shapeless else model.holding(tensor)
    return tensor


def _shaped(x: Traced, item_shape: dims.Shape | None) -> Traced:
    return x.informed(item_shape) if isinstance(x, TensorList) else x


def _item_shape(inner: Traced) -> dims.Shape:
    """The shape of a list's items, as seen from outside the subgraph that wrote them."""
    assert isinstance(inner, TensorList)
    shape = next((item.known_shape for item in inner.items.values()), inner.item_shape or ())
    if not all(map(active_builder.get().can_read, shape)):
        raise UnsupportedOpError("it fills a list with tensors whose shape depends on the data")
    return shape


def _name_forgetter() -> Callable[[], None]:
    """A function that frees the node names taken since, so that a second tracing gets the source's names."""
    names = active_builder.get().taken_names
    count = len(names)

    def forget() -> None:
        while len(names) > count:
            names.popitem()

    return forget
