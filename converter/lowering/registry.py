"""`@lowers`: a lowering is a function whose signature is its schema."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cache, cached_property
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_type_hints

import numpy as np

from converter import dims, hlir
from converter.dims import Size
from converter.errors import InvalidProgramError, UnsupportedOpError, blaming_the_node
from converter.graph.advice import how_to_fix
from converter.graph.ir import Node, Value
from converter.graph.schemas import schema_of
from converter.hlir import Op
from converter.lowering.emitter import Emitter

Constant: TypeAlias = Annotated[np.ndarray, "constant"]
"""An operand that must be known at conversion time, as an array."""
Ints: TypeAlias = Annotated[list[int], "ints"]
"""An operand that must be known at conversion time, as a flat list."""
Sizes: TypeAlias = Annotated[list[Size], "sizes"]
"""An integer operand as a flat list of `int` and `Dim`, whether it is constant, made of shapes, or data."""

CustomLowerings: TypeAlias = Mapping[tuple[str, str], Callable[..., Any]]
"""Functions of the form that `@lowers` takes, by domain and op type."""

Function = TypeVar("Function", bound=Callable[..., Any])

_lowerings: dict[str, Lowering] = {}


def lowers(*op_types: str, widen: bool = False) -> Callable[[Function], Function]:
    """Makes a function the lowering of ops of ONNX's default domain.

    Positional parameters are the operands, each an `Op` unless annotated `Constant`, `Ints`, `Sizes` or `Value`.
    Keyword-only ones are the attributes, and on request `node`, `outputs` (their number) and `emitter`.
    With `widen`, floats narrower than float32 arrive as float32, and the results are converted back.
    """

    def register(function: Function) -> Function:
        _lowerings.update(dict.fromkeys(op_types, Lowering(function, widen=widen)))
        return function

    return register


@cache
def built_in() -> Mapping[str, Lowering]:
    """The lowerings of all modules of this package, by op type."""
    package = importlib.import_module(__package__)
    for module in pkgutil.walk_packages(package.__path__, f"{__package__}."):
        importlib.import_module(module.name)
    return _lowerings


def widened(x: Op) -> Op:
    """`x`, or its float32 form if it is a narrower float."""
    return x.astype(np.float32) if x.dtype.itemsize < 4 and hlir.kind_of(x.dtype) == "float" else x


class Lowering:
    def __init__(self, function: Callable[..., Any], *, widen: bool = False) -> None:
        self.function = function
        self.widen = widen

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def _operands(self) -> list[tuple[inspect.Parameter, Any]]:
        """Each positional parameter, with the form that it wants its operand in."""
        hints = get_type_hints(getattr(self.function, "func", self.function), include_extras=True)

        def form(hint: Any) -> Any:
            return next((f for f in (Constant, Ints, Sizes, Value) if hint == f or f in get_args(hint)), Op)

        return [(p, form(hints.get(name))) for name, p in self._parameters.items() if p.kind < p.KEYWORD_ONLY]

    def __call__(self, node: Node, emitter: Emitter) -> list[Op | None]:
        """One result for each output of the node; None for one that the function does not make."""
        # A plugin's author needs the exception itself.
        with blaming_the_node() if _lowerings.get(node.op_type) is self else nullcontext():
            given = self.function(*self._arguments(node, emitter), **self._keywords(node, emitter))
        results = [*([given] if isinstance(given, Op) else given), *[None] * len(node.outputs)][: len(node.outputs)]
        if not self.widen:
            return results
        fallback = emitter.op(node.operands[0]).dtype
        dtypes = [fallback if value.dtype is None else value.dtype for value in node.outputs]
        return [None if op is None else op.astype(dtype) for op, dtype in zip(results, dtypes, strict=True)]

    def _arguments(self, node: Node, emitter: Emitter) -> list[Any]:
        operands = self._operands
        if operands and operands[-1][0].kind is inspect.Parameter.VAR_POSITIONAL:
            operands = operands[:-1] + operands[-1:] * (len(node.inputs) - len(operands) + 1)
        if any(node.inputs[len(operands) :]):
            raise UnsupportedOpError(f"it has {len(node.inputs)} inputs, and only {len(operands)} are supported")
        arguments = []
        for port, (parameter, form) in enumerate(operands):
            if (value := node.input(port)) is not None:
                arguments.append(self._operand(parameter.name, form, value, emitter))
            elif parameter.default is not parameter.empty or parameter.kind is parameter.VAR_POSITIONAL:
                arguments.append(None if parameter.default is parameter.empty else parameter.default)
            else:
                raise InvalidProgramError(f"input {parameter.name!r} is missing")
        return arguments

    def _operand(self, name: str, form: Any, value: Value, emitter: Emitter) -> Any:
        if form is Value:
            return value
        if form is Op:
            return widened(emitter.op(value)) if self.widen else emitter.op(value)
        if value.data is not None:
            return value.constant if form is Constant else value.elements
        op = emitter.op(value)
        if form is Sizes:
            require_static_length(op, name)
            return hlir.to_sizes(op, -np.inf)
        if dims.is_static(known := op.elements):
            return np.array(known, op.dtype).reshape(op.shape) if form is Constant else known
        advice = "Pin the shapes with --input-shape." if known is not None else how_to_fix(value)
        raise UnsupportedOpError(f"its input {name!r} must be constant. {advice}")

    def _keywords(self, node: Node, emitter: Emitter) -> dict[str, Any]:
        parameters = self._parameters
        offered = {"node": node, "outputs": len(node.outputs), "emitter": emitter}
        keywords = {name: value for name, value in offered.items() if name in parameters}
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        for name, value in node.attrs.items():
            if takes_all or (name in parameters and parameters[name].kind is inspect.Parameter.KEYWORD_ONLY):
                keywords[name] = value
            elif not (schema := schema_of(node.op_type, node.domain)) or value != schema.defaults.get(name):
                raise UnsupportedOpError(f"the attribute {name} = {value!r} is not supported")
        for name, parameter in parameters.items():
            if (
                parameter.kind is parameter.KEYWORD_ONLY
                and parameter.default is parameter.empty
                and name not in keywords
            ):
                raise InvalidProgramError(f"attribute {name!r} is missing")
        return keywords


def require_static_length(op: Op, name: str) -> None:
    if op.type.is_dynamic:
        raise UnsupportedOpError(
            f"the length of its input {name!r} is known only at run time, and HLIR needs every rank. "
            "Pin it with --input-shape, or use --emit onnx."
        )
