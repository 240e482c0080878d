"""The table of contrib ops, and the checks that all of them share."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NewType, TypeVar, get_args, get_origin

import numpy as np
from onnx import AttributeProto

from converter.dims import Shape
from converter.errors import InvalidProgramError, UnsupportedOpError, blaming_the_node
from converter.fused.operands import in_float32
from converter.graph.ir import Node, Value
from converter.graph.schemas import schema_of

Expansion = TypeVar("Expansion", bound=Callable[..., Any])

CONTRIB: dict[tuple[str, str], Callable[..., Sequence[Value | None]]] = {}
"""By domain and op type: `f(*inputs, outputs=n, **attributes)` gives n results, None for any that it cannot compute."""

KEPT_WHOLE: set[tuple[str, str]] = set()
"""The ops that stay as they are for runtimes of ONNX, whose kernels are much faster than what they are spelled as."""

Count = NewType("Count", int)
"""An attribute that must be at least 1, and at most `_LARGEST_COUNT`."""
_LARGEST_COUNT = 1 << 24

_KINDS: dict[int, Any] = {
    AttributeProto.INT: int,
    AttributeProto.FLOAT: float,
    AttributeProto.STRING: str,
    AttributeProto.INTS: Sequence[int],
    AttributeProto.FLOATS: Sequence[float],
    AttributeProto.STRINGS: Sequence[str],
}


def contrib_op(
    op_type: str,
    domain: str = "com.microsoft",
    like: str = "",
    *,
    widen: bool = False,
    whole: bool = False,
    **more: Any,
) -> Callable[[Expansion], Expansion]:
    """Registers a function whose signature is the op's schema. An input or attribute that it lacks is refused.

    Its `**attrs` take the attributes of the standard op that it is `like`, and those whose types `more` gives.
    With `widen`, float16 is computed in float32, as onnxruntime does: a step can overflow where the result does not.
    """

    def register(function: Expansion) -> Expansion:
        parameters = inspect.signature(function).parameters.values()
        operands = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        attributes = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        standard = schema.attribute_types if like and (schema := schema_of(like)) else {}
        kinds = {name: _KINDS[kind] for name, kind in standard.items()} | more
        kinds |= {name: attribute.annotation for name, attribute in attributes.items()}

        def expand(*inputs: Value | None, outputs: int, **attrs: Any) -> Sequence[Value | None]:
            for port, value in enumerate(inputs):
                if port >= len(operands) and value is not None and not variadic:
                    raise UnsupportedOpError(f"its input {port} is not supported")
            for operand, value in zip(operands, [*inputs, *[None] * len(operands)], strict=False):
                if value is None and operand.default is operand.empty and operand.annotation is Value:
                    raise InvalidProgramError(f"input {operand.name!r} is missing")
            for name, setting in sorted(attrs.items()):
                if name not in kinds:
                    raise UnsupportedOpError(f"its attribute {name!r} is not supported")
                if not _is_of(setting, kinds[name]):
                    raise InvalidProgramError(f"attribute {name!r} cannot be {setting!r}")
            for name, attribute in attributes.items():
                if attribute.default is attribute.empty and name not in attrs:
                    raise InvalidProgramError(f"attribute {name!r} is missing")
            absent = [None for operand in operands[len(inputs) :] if operand.default is operand.empty]
            given = [*(inputs if variadic else inputs[: len(operands)]), *absent]
            with blaming_the_node():
                results = (partial(in_float32, function) if widen else function)(*given, **attrs)
            return [*([results] if isinstance(results, Value) else results), *[None] * outputs][:outputs]

        CONTRIB[domain, op_type] = expand
        if whole:
            KEPT_WHOLE.add((domain, op_type))
        return function

    return register


def expanded(node: Node, inputs: Sequence[Value | None]) -> list[Value] | None:
    """A node that was left as it is, spelled out on other operands. None where that still cannot be done."""
    try:
        results = CONTRIB[node.domain, node.op_type](*inputs, outputs=len(node.outputs), **node.attrs)
    except UnsupportedOpError:
        return None
    return [value for value in results if value] if all(results) else None


def _is_of(given: Any, kind: Any) -> bool:
    if get_origin(kind) is Sequence:
        return isinstance(given, tuple) and all(isinstance(item, get_args(kind)) for item in given)
    return isinstance(given, int) and 0 < given <= _LARGEST_COUNT if kind is Count else isinstance(given, kind)


def numbered(count: int) -> np.ndarray:
    """0, 1, 2 and so on, for a count that a file merely declares."""
    if count > _LARGEST_COUNT:
        raise InvalidProgramError(f"a count of {count:,} is past the limit of {_LARGEST_COUNT:,}")
    return np.arange(count)


def refuse_if(**forms: Any) -> None:
    """Refuses the first of these attributes or inputs that is set."""
    for name, value in forms.items():
        if value:
            raise UnsupportedOpError(f"it is not supported with {name!r}")


def ranked_shape(value: Value, *ranks: int) -> Shape:
    """The shape of an input that must have one of `ranks`."""
    if len(value.known_shape) not in ranks:
        raise UnsupportedOpError(f"{value.name!r} has rank {value.rank}, not {' or '.join(map(str, ranks))}")
    return value.known_shape
