"""The table of TensorFlow ops. Each is a function whose signature is the op's schema."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_args, get_origin

import numpy as np

from converter.errors import InvalidProgramError, UnsupportedDataTypeError, UnsupportedOpError

Function = TypeVar("Function", bound=Callable[..., Any])

_HINTS = """N validate_indices use_cudnn_on_gpu grad_a grad_b grad_x grad_y message clear_after_read
    identical_element_shapes tensor_array_name"""
HINTS = frozenset(_HINTS.split())
"""Attributes that change no result."""


@dataclass(frozen=True)
class OpImporter:
    """Positional parameters are the op's inputs; keyword-only ones are its attributes, with TensorFlow's defaults."""

    function: Callable[..., Any]
    outputs: Sequence[str]
    """The names of the op's outputs, where it has several. Nodes of a function refer to outputs by name."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[Any]:
        parameters = self.signature.parameters
        named = {}
        for name, value in attrs.items():
            if name in parameters and parameters[name].kind is inspect.Parameter.KEYWORD_ONLY:
                if value is None and "dtype" in str(parameters[name].annotation):
                    raise UnsupportedDataTypeError("strings, complex numbers and quantised types are not supported")
                if not _fits(value, parameters[name].annotation):
                    raise InvalidProgramError(f"its attribute {name!r} is of the wrong kind")
                named[name] = value
            elif name not in HINTS and not _is_type(value):
                raise UnsupportedOpError(f"its attribute {name!r} is not supported")
        try:
            self.signature.bind(*inputs, **named)
        except TypeError as error:
            raise InvalidProgramError(f"its inputs or attributes do not fit the op: {error}") from None
        results = self.function(*inputs, **named)
        return list(results) if isinstance(results, list | tuple) else [results]


IMPORTERS: dict[str, OpImporter] = {}


def imports(*op_types: str, outputs: str = "") -> Callable[[Function], Function]:
    """Registers the function that traces these ops. `outputs` names the outputs of an op with several."""

    def register(function: Function) -> Function:
        IMPORTERS.update(dict.fromkeys(op_types, OpImporter(function, outputs.split())))
        return function

    return register


def _fits(attribute: object, annotation: Any) -> bool:
    """Only plain annotations are held to, and lists of them."""
    if get_origin(annotation) is Sequence:
        return isinstance(attribute, tuple) and all(_fits(item, *get_args(annotation)) for item in attribute)
    return annotation not in (bool, int, float, str, np.dtype) or isinstance(attribute, annotation)


def _is_type(attribute: object) -> bool:
    """None stands for a type that the graph lacks."""
    if isinstance(attribute, tuple):
        return bool(attribute) and all(map(_is_type, attribute))
    return attribute is None or isinstance(attribute, np.dtype)
