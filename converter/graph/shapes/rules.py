"""The registry of shape rules, and what the rules share."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from converter import dims
from converter.dims import Dim, Shape, Size
from converter.errors import InvalidProgramError
from converter.graph.ir import Node, Value

Rule = TypeVar("Rule", bound=Callable[..., Any])

_FRESH_PREFIX = "?"
LONGEST_SHAPE = 64

_rules: dict[str, tuple[Callable[..., Any], frozenset[str] | None]] = {}
_serial_numbers = itertools.count()


def shape_rule(op_types: str) -> Callable[[Rule], Rule]:
    """A rule takes the inputs, and those attributes that it names (`outputs` is their number), or all.

    It returns the shape of every output, a list with one shape each, or None to ask ONNX. It raises ValueError if the
    operands contradict the op. It is called only when all ranks are known.
    """

    def register(rule: Rule) -> Rule:
        parameters = inspect.signature(rule).parameters.values()
        named = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        wanted = None if any(p.kind is p.VAR_KEYWORD for p in parameters) else named
        _rules.update(dict.fromkeys(op_types.split(), (rule, wanted)))
        return rule

    return register


def output_shapes(node: Node) -> list[Shape | None] | None:
    if node.domain or node.op_type not in _rules or any(value and value.shape is None for value in node.inputs):
        return None
    rule, wanted = _rules[node.op_type]
    given = {"outputs": len(node.outputs), **node.attrs}
    found = rule(*node.inputs, **{name: given[name] for name in given if wanted is None or name in wanted})
    if isinstance(found, list) and len(found) != len(node.outputs):
        raise ValueError(f"it gives {len(found)} results, but has {len(node.outputs)} outputs")
    return [found] * len(node.outputs) if isinstance(found, tuple) else found


def fresh_size() -> Dim:
    """A size that only running the model can tell."""
    # Padded, so that symbols sort by age, and a model prints the same whatever was converted before it.
    return dims.symbol(f"{_FRESH_PREFIX}{next(_serial_numbers):010}")


def is_fresh(size: Size) -> bool:
    return any(symbol.name.startswith(_FRESH_PREFIX) for symbol in dims.symbols(size))


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidProgramError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Value, rank: int) -> list[int] | None:
    """Non-negative axes, or None if they are not constant."""
    if (count := dims.bounds(dims.product(axes.shape or ()))[0]) > LONGEST_SHAPE:
        raise ValueError(f"a list of {count} axes is past the limit of {LONGEST_SHAPE}")
    return [axis_of(axis, rank) for axis in axes.elements or ()] if axes.is_constant else None


def sizes_in(operand: Value) -> list[Size] | None:
    """The sizes that a shape operand holds: new symbols where they depend on data, None if even their number does."""
    count = dims.product(operand.known_shape)
    if isinstance(count, Dim):
        return None
    if count > LONGEST_SHAPE:
        raise ValueError(f"a shape of {count} dimensions is past the limit of {LONGEST_SHAPE}")
    known = operand.elements
    return [fresh_size() for _ in range(count)] if known is None else known


def non_negative(sizes: Sequence[Size]) -> Shape:
    if any(dims.bounds(size)[1] < 0 for size in sizes):
        raise ValueError(f"its result would have the negative size in {list(sizes)}")
    return tuple(sizes)


def same_size(first: Size, second: Size) -> Size:
    """The more telling of two sizes that the op requires to be equal."""
    if not isinstance(first, Dim) and not isinstance(second, Dim) and first != second:
        raise ValueError(f"sizes {first} and {second} must be equal")
    return second if isinstance(first, Dim) and (not isinstance(second, Dim) or is_fresh(first)) else first
