"""Completes the result of a pass from what its features have bound."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from converter.fusion import replacement
from converter.fusion.log import RefusedError
from converter.graph import Value, op
from converter.graph.replay import Replay
from converter.scope import Bound, FusionScopesResult, ScopeGraph
from converter.scope.drafts import drafted
from converter.scope.inner_nodes import built_in_op


@dataclass(frozen=True)
class _Always:
    """A constraint on a probe's input. Equal ones compare equal, so that equal layers still share a probe."""

    elements: tuple[float, ...]

    def __call__(self, drawn: np.ndarray) -> np.ndarray:
        return np.reshape(self.elements, drawn.shape)


def completed(result: FusionScopesResult, bound: Bound, graph: ScopeGraph) -> FusionScopesResult:
    """A result that replaces the bound block, with its boundary written out and no draft left among its inputs.

    One that gives its own outputs or nodes, groups, or has inner nodes is complete already.
    """
    function = result.type if callable(result.type) else built_in_op(result.type)
    if function is None or result.outputs is not None or result.nodes is not None:
        return result
    parameters = inspect.signature(function).parameters
    listed, named = ((), result.inputs) if isinstance(result.inputs, Mapping) else (result.inputs or (), {})
    left = {name: bound[name] for name in list(parameters)[len(listed) :] if name in bound.named}
    made = function(*listed, **{**left, **named, **replacement.attributes_for(function, result.attrs)})
    for step, values in bound.steps:
        made = step(made, *values)
    pairs = zip(replacement.as_results(made, len(bound.outputs)), bound.outputs, strict=True)
    draft = drafted(*(new if new.dtype == old.dtype else op.Cast(new, to=old.dtype) for new, old in pairs))
    if not (nodes := graph.between([*draft.inputs, *bound.assumed], bound.outputs, bound.most_nodes)):
        raise RefusedError("declined", "a block that depends on its operands alone", "a further tensor that it reads")

    def replay(*arguments: Value) -> list[Value]:
        return Replay().call(draft, arguments[: len(draft.inputs)], keep_scopes=False)

    constraints = {**bound.probe_with, **result.probe_with}
    constraints = {value: how for value, how in constraints.items() if value in draft.inputs}
    constraints |= {value: _Always(tuple(elements.ravel())) for value, elements in bound.assumed.items()}
    return FusionScopesResult(
        replay,
        [*draft.inputs, *bound.assumed],
        bound.outputs,
        nodes=nodes,
        keep=True,
        probe_with=constraints,
        name=result.name,
        description=result.description,
    )
