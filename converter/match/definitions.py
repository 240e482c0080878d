"""Reads a definition as the features read a model, so that a pass states its mathematics once."""

import inspect
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, Literal, NamedTuple, TypeAlias, get_args, get_origin

import numpy as np

from converter.dims import Shape
from converter.errors import InvalidParameterError
from converter.graph import FusedOp, Graph, Value
from converter.graph.builder import GraphBuilder
from converter.graph.replay import Replay

Definition: TypeAlias = FusedOp | Callable[..., Value]
"""A fused op, or a function that is written like one. Its first operand is the one that a feature looks for."""


class Parameters(NamedTuple):
    operands: tuple[str, ...]
    variants: list[dict[str, Any]]
    """Each combination of the attributes that have a few choices."""
    unknowns: tuple[str, ...]
    """The other attributes, which a feature has to work out."""


def parameters(definition: Definition, given: Mapping[str, Any]) -> Parameters:
    """The choices of an attribute are those `given` (one, or a list), else those of its `Literal` or `bool` type."""
    listed = inspect.signature(definition).parameters.values()
    types = {each.name: each.annotation for each in listed if each.kind is each.KEYWORD_ONLY}
    if stray := given.keys() - types.keys():
        raise InvalidParameterError(f"{name_of(definition)} has no attribute {min(stray)!r}")
    choices: dict[str, Any] = {name: (False, True) for name, kind in types.items() if kind is bool}
    choices |= {name: get_args(kind) for name, kind in types.items() if get_origin(kind) is Literal}
    choices |= {name: choice if isinstance(choice, list) else [choice] for name, choice in given.items()}
    variants = [dict(zip(choices, chosen, strict=True)) for chosen in product(*choices.values())]
    operands = tuple(each.name for each in listed if each.name not in types)
    return Parameters(operands, variants, tuple(name for name in types if name not in choices))


def traced(definition: Definition, shape: Shape, attrs: Mapping[str, Any], numbers: tuple[str, ...] = ()) -> Graph:
    """The definition on a float64 tensor, without composites. The attributes `numbers` are further, scalar inputs."""
    function = definition.function if isinstance(definition, FusedOp) else definition
    with GraphBuilder() as builder:
        x, *scalars = (builder.input(name, np.float64, () if name else shape) for name in ("", *numbers))
        graph = builder.finish([function(x, **attrs, **dict(zip(numbers, scalars, strict=True)))])  # type: ignore[list-item]
        if any(node.is_fused for node in graph.nodes):
            graph = builder.finish(Replay(inline_fused=True).call(graph, graph.inputs))
    return graph


def name_of(definition: Definition) -> str:
    return definition.name if isinstance(definition, FusedOp) else definition.__name__.strip("_")
