"""Describes the inputs of a probe to `converter.agreement`, by what the graph does with them."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from converter.agreement.inputs import OFFSET, ORDINARY, RECIPES, Operand, Recipe, edge_inputs, telling_inputs
from converter.errors import InvalidParameterError
from converter.fusion.log import RefusedError
from converter.fusion.probe.execution import Runnable
from converter.fusion.probe.shrinking import fixed_shape
from converter.graph import Value, is_float
from converter.scope.results import ProbeInput

_LEAST_ELEMENTS = 96
_MOST_FURTHER = 2000
"""Samples that are drawn only while a router has not chosen each of its experts."""
_INDEXING = frozenset("Gather GatherElements GatherND ScatterElements ScatterND OneHot Loop RotaryEmbedding".split())


def samples(
    originals: Sequence[Value], small: Runnable, kinds: Sequence[ProbeInput | None], *, moderate: bool, edges: bool
) -> Iterator[tuple[Recipe, list[np.ndarray]]]:
    """Seeded arrays for the first inputs of the small graph, each of which stands for one of `originals`."""
    graph = small.graph
    op_types = {node.op_type for node in graph.walk()}
    operands = [_operand(*described, op_types) for described in zip(originals, graph.inputs, kinds, strict=False)]
    elements = max((math.prod(fixed_shape(value)) for value in graph.inputs), default=1)
    recipes = [ORDINARY] * min(31, _LEAST_ELEMENTS // max(elements, 1))
    recipes += [recipe for recipe in RECIPES if not moderate or recipe.scale <= ORDINARY.scale]
    if not moderate and op_types & {"Sqrt", "Pow"} and any(op_type.startswith("Reduce") for op_type in op_types):
        recipes.append(OFFSET)
    further = (ORDINARY for _ in range(_MOST_FURTHER) if any(each.unchosen for each in small.thresholds))
    drawn = telling_inputs(operands, chain(recipes, further))
    for recipe, arrays in chain(drawn, edge_inputs(operands) if edges else ()):
        yield recipe, list(map(_constrained, arrays, kinds))


def _operand(original: Value, small: Value, kind: ProbeInput | None, op_types: set[str]) -> Operand:
    if not (callable(kind) or kind in (None, "positive", "mask")):
        expected = "'positive', 'mask', a function, or for a constant 'fixed' in probe_with"
        raise RefusedError("validation", expected, repr(kind))
    if is_float(small.dtype):
        implied = "weight" if original.is_constant else ""
    else:
        implied = "divisor" if op_types & {"Div", "Mod"} else ""
    rows = 2 if op_types & _INDEXING else None
    named = kind if isinstance(kind, str) else implied
    return Operand(fixed_shape(small), np.dtype(small.dtype), named, rows, original.dtype)


def _constrained(array: np.ndarray, kind: ProbeInput | None) -> np.ndarray:
    result = np.asarray(kind(array), array.dtype) if callable(kind) else array
    if result.shape != array.shape:
        raise InvalidParameterError(f"a function in probe_with turned the shape {array.shape} into {result.shape}")
    return result
