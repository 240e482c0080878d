"""The table of TensorFlow ops. Each is a function whose signature is the op's schema."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from converter.errors import InvalidProgramError, UnsupportedOpError

Function = TypeVar("Function", bound=Callable[..., Any])

HINTS = frozenset(
    {
        *(
            "validate_indices",
            "use_cudnn_on_gpu",
            "grad_a",
            "grad_b",
            "grad_x",
            "grad_y",
            "message",
            "parallel_iterations",
        ),
        *("config", "config_proto", "executor_type", "output_shapes", "container", "shared_name", "debug_name"),
        *("allowed_devices", "bad_indices_policy", "clear_after_read", "identical_element_shapes", "tensor_array_name"),
    }
)
"""Attributes that change no result."""


@dataclass(frozen=True)
class Importer:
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
                named[name] = value
            elif not is_redundant(name):
                raise UnsupportedOpError(f"its attribute {name!r} is not supported")
        try:
            self.signature.bind(*inputs, **named)
        except TypeError as error:
            raise InvalidProgramError(f"its inputs or attributes do not fit the op: {error}") from None
        results = self.function(*inputs, **named)
        return list(results) if isinstance(results, list | tuple) else [results]


IMPORTERS: dict[str, Importer] = {}


def imports(*op_types: str, outputs: str = "") -> Callable[[Function], Function]:
    """Registers the function that traces these ops. `outputs` names the outputs of an op with several."""

    def register(function: Function) -> Function:
        IMPORTERS.update(dict.fromkeys(op_types, Importer(function, outputs.split())))
        return function

    return register


def is_redundant(attribute: str) -> bool:
    """Whether an attribute is a hint, or gives types and counts that the inputs show."""
    typed = attribute.endswith(("dtype", "_type", "_num_elements")) or attribute in ("type", "U")
    return attribute in HINTS or attribute[:1] in ("T", "N", "S") or typed
