"""Builds a module. The functions of `converter.hlir` add to the builder whose `with` block is open."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from itertools import count
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from converter import dims
from converter.dims import Dim, Size
from converter.errors import InvalidParameterError
from converter.hlir.attributes import Attribute, attributes_of
from converter.hlir.op import ARGUMENT, Block, Function, Op, Operation
from converter.hlir.printer import FunctionPrinter, live_operations, module_text
from converter.hlir.types import Type

if TYPE_CHECKING:
    from jaxlib.mlir.ir import Module

VERSION = 1

_active: ContextVar[Builder] = ContextVar("active HLIR builder")


class Builder:
    """A module under construction. Inputs, ops and outputs go to `main` unless a `function` block is open."""

    def __init__(self, name: str = "module", attributes: Mapping[str, Any] | None = None) -> None:
        if plain := [key for key in attributes or () if "." not in key]:
            raise InvalidParameterError(f"a module's attribute needs a namespace, as in 'my.{plain[0]}'")
        self.name = name
        self.attributes = attributes_of(attributes or {}) | {"hlir.version": Attribute.integer(VERSION, 32)}
        self.main = Function("main", is_public=True)
        self.functions = {"main": self.main}
        self._function = self.main
        self._block = self.main._body
        self._location: str | None = None
        self._tokens: list[Token[Builder]] = []
        self._traced: dict[str, Function] = {}
        self._weights: dict[str, Op] = {}
        self._fresh = count()

    def __enter__(self) -> Builder:
        self._tokens.append(_active.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _active.reset(self._tokens.pop())

    def input(
        self,
        name: str,
        type: Type,
        *,
        min_shape: Sequence[int] | None = None,
        max_shape: Sequence[int | None] | None = None,
    ) -> Op:
        """Adds an argument. Dimensions of the same name are equal. None in `max_shape` sets no limit."""
        if any(op.name == name for op in self._function.inputs):
            raise InvalidParameterError(f"input {name!r} exists already")
        tags = {"hlir.name": Attribute.string(name), **_shape_tags(name, type, min_shape, max_shape)}
        return add_argument(self._function._body, type, tags | _quantization_tag(type))

    def weight(self, key: str, type: Type, value: np.ndarray | Callable[[], np.ndarray] | None = None) -> Op:
        """Adds an argument of `main` that comes from the weights file, or from `value`, which may be a loader."""
        if key in self._weights:
            raise InvalidParameterError(f"weight {key!r} exists already")
        if type.is_dynamic or (
            isinstance(value, np.ndarray) and (value.shape, value.dtype) != (type.shape, type.dtype)
        ):
            raise InvalidParameterError(f"weight {key!r}: {type} must be static, and the type of its value")
        tags = {"hlir.weight": Attribute.string(key), **_quantization_tag(type)}
        op = self._weights[key] = add_argument(self.main._body, type, tags)
        op._known = (lambda: value) if isinstance(value, np.ndarray) else value
        return op

    def output(self, name: str, value: Op, *, dimensions: Sequence[str] | None = None) -> None:
        """Adds a result to the function. `dimensions` has a name for each axis, of which the dynamic ones are kept."""
        function = self._function
        if any(tags["hlir.name"].value == name for tags in function._result_attributes):
            raise InvalidParameterError(f"output {name!r} exists already")
        _require_in_reach(f"output {name!r}", [value], function._body)
        function._body.results.append(value)
        tags = _result_tags(name, value.type, dimensions) if dimensions and value.type.is_dynamic else {}
        function._result_attributes.append(
            {"hlir.name": Attribute.string(name), **tags, **_quantization_tag(value.type)}
        )

    @contextmanager
    def function(
        self, name: str, *, public: bool = False, attributes: Mapping[str, Any] | None = None
    ) -> Iterator[Function]:
        """Inside, `input`, `output` and all ops belong to a new function, for `call` and `composite`."""
        if name in self.functions:
            raise InvalidParameterError(f"function {name!r} exists already")
        function = Function(name, public, attributes_of(attributes or {}))
        with self._inside(function, function._body):
            yield function
        self.functions[name] = function

    def trace(self, name: str, types: Sequence[Type], body: Callable[..., Op | Sequence[Op]]) -> Function:
        """The private function `<name>_<number>` that `body` makes of such arguments. Equal ones are shared."""
        function = Function(name)
        own: dict[Size, Dim] = {}
        with self._inside(function, function._body):
            for type_ in types:
                shape = [
                    own.setdefault(s, dims.symbol(f"d{len(own)}")) if isinstance(s, Dim) else s for s in type_.shape
                ]
                add_argument(function._body, Type(tuple(shape), type_.dtype, type_.quantization, type_.members))
            _set_results(function._body, body(*function.inputs))
        function._result_attributes = [{} for _ in function.outputs]
        text = "\n".join(FunctionPrinter(function, locations=False).lines(name))
        key = f"{text}{[op.type for op in function.inputs]}"
        if key not in self._traced:
            function.name = next(n for i in count() if (n := f"{name}_{i}") not in self.functions)
            self.functions[function.name] = self._traced[key] = function
        return self._traced[key]

    @contextmanager
    def location(self, name: str | None) -> Iterator[None]:
        """Ops added inside carry this name as their location."""
        before, self._location = self._location, name
        try:
            yield
        finally:
            self._location = before

    @property
    def is_dynamic(self) -> bool:
        """Whether `main` has a shape that is known only at run time."""
        made = [type_ for operation in live_operations(self.main._body) for type_ in operation.types]
        return any(type_.is_dynamic for type_ in (*made, *(op.type for op in self.main.inputs)))

    @property
    def weight_keys(self) -> list[str]:
        """The weights that the outputs need, in the order of the arguments."""
        return [op.name for op in FunctionPrinter(self.main).weights()]

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """The values of those weights that were given one."""
        return {key: value for key in self.weight_keys if (value := self._weights[key].constant) is not None}

    @property
    def text(self) -> str:
        return module_text(self.name, self.attributes, self.functions.values())

    @property
    def module(self) -> Module:
        """The text, parsed and verified by MLIR. This imports JAX."""
        from jax.interpreters.mlir import make_ir_context
        from jaxlib.mlir.ir import Module

        return Module.parse(self.text, make_ir_context())

    @property
    def content_hash(self) -> str:
        """The SHA-256 of the text, which is the same in every process. The values of weights are no part of it."""
        return hashlib.sha256(self.text.encode()).hexdigest()

    @contextmanager
    def _inside(self, function: Function, block: Block) -> Iterator[None]:
        before = self._function, self._block
        self._function, self._block = function, block
        try:
            with self:
                yield
        finally:
            self._function, self._block = before


def active_builder() -> Builder:
    """The builder whose `with` block is open."""
    try:
        return _active.get()
    except LookupError:
        raise InvalidParameterError("ops can be added only inside `with Builder() as builder:`") from None


def emit_many(
    name: str, operands: Sequence[Op], types: Sequence[Type], regions: Sequence[Block] = (), /, **attributes: Any
) -> list[Op]:
    """Adds an operation whose result types are known. A name without a dialect is StableHLO's."""
    builder = active_builder()
    block = builder._block
    _require_in_reach(name, operands, block)
    full_name = name if "." in name else f"stablehlo.{name}"
    operation = Operation(full_name, block, operands, types, attributes_of(attributes), regions, builder._location)
    block.operations.append(operation)
    return [Op(operation, index, type_) for index, type_ in enumerate(types)]


def emit(name: str, operands: Sequence[Op], type_: Type, /, **attributes: Any) -> Op:
    return emit_many(name, operands, (type_,), **attributes)[0]


def once(key: Any, make: Callable[[], Op]) -> Op:
    """What `make` gave for this key before, if that value is in reach."""
    block = active_builder()._block
    for visible in block.reach():
        if key in visible.made:
            return visible.made[key]
    op = block.made[key] = make()
    return op


def region(types: Sequence[Type], body: Callable[..., Any], *, captures: bool = False) -> Block:
    """Traces `body` on arguments of these types."""
    builder = active_builder()
    block = Block(builder._block if captures else None)
    with builder._inside(builder._function, block):
        _set_results(block, body(*[add_argument(block, type_) for type_ in types]))
    return block


def add_argument(block: Block, type_: Type, tags: dict[str, Attribute] | None = None) -> Op:
    op = Op(Operation(ARGUMENT, block, attributes=tags or {}), 0, type_)
    block.arguments.append(op)
    note_carrier(op)
    return op


def note_carrier(op: Op) -> None:
    """Lets dimensions that first appear in this value's shape be read off it."""
    block = op._operation.block
    for axis in op.type.dynamic_dimensions:
        if not any(op.shape[axis] in visible.carriers for visible in block.reach()):
            block.carriers[op.shape[axis]] = op, axis


def fresh_dimension(lower: float = 0, upper: float = math.inf) -> Dim:
    """A symbol that no other size has."""
    return dims.symbol(f"<size {next(active_builder()._fresh)}>", lower, upper)


def reject(name: str, operands: Sequence[Any], reason: str) -> NoReturn:
    shown = ", ".join(str(operand.type) if isinstance(operand, Op) else repr(operand) for operand in operands)
    raise InvalidParameterError(f"{name}({shown}): {reason}")


def _set_results(block: Block, results: Op | Sequence[Op]) -> None:
    block.results = [results] if isinstance(results, Op) else list(results)
    _require_in_reach("return", block.results, block)


def _require_in_reach(name: str, operands: Sequence[Op], block: Block) -> None:
    for operand in operands:
        if not isinstance(operand, Op):
            reject(name, operands, "operands must be Ops; make one with constant()")
        if operand._operation.block is not block and operand._operation.block not in block.reach():
            reject(name, operands, f"{operand} belongs to another function or region")


def _quantization_tag(type_: Type) -> dict[str, Attribute]:
    return {"hlir.quantization": Attribute.dictionary(vars(type_.quantization))} if type_.quantization else {}


def _result_tags(name: str, type_: Type, dimensions: Sequence[str]) -> dict[str, Attribute]:
    """A name is only a description. The symbols say what the sizes really are."""
    if len(dimensions) != type_.rank:
        raise InvalidParameterError(f"output {name!r}: {type_} needs {type_.rank} names of dimensions")
    names = [given if isinstance(size, Dim) else str(size) for given, size in zip(dimensions, type_.shape, strict=True)]
    symbols = [(size.name or "?") if isinstance(size, Dim) else str(size) for size in type_.shape]
    return {"hlir.dims": Attribute.array(names)} | (
        {"hlir.symbols": Attribute.array(symbols)} if symbols != names else {}
    )


def _shape_tags(
    name: str, type_: Type, min_shape: Sequence[int] | None, max_shape: Sequence[int | None] | None
) -> dict[str, Attribute]:
    if any(given is not None and len(given) != type_.rank for given in (min_shape, max_shape)):
        raise InvalidParameterError(f"input {name!r}: the bounds of {type_} need {type_.rank} sizes each")
    lows, highs = [], []
    for axis, size in enumerate(type_.shape):
        if isinstance(size, Dim) and size.name is None:
            raise InvalidParameterError(f"input {name!r}: a dimension is a number or a name, not {size}")
        low, high = dims.bounds(size)
        limit = None if max_shape is None else max_shape[axis]
        low, high = (
            max(low, 0 if min_shape is None else min_shape[axis]),
            min(high, math.inf if limit is None else limit),
        )
        if low > high:
            raise InvalidParameterError(f"input {name!r}: no size of dimension {axis} of {type_} is within its bounds")
        lows.append(int(low))
        highs.append(-1 if high == math.inf else int(high))
    names, symbols = [str(dims.labelled(size)) for size in type_.shape], [str(size) for size in type_.shape]
    tags = {"hlir.dims": Attribute.array(names) if names else Attribute("array", (), "[]")}
    if symbols != names:
        tags["hlir.symbols"] = Attribute.array(symbols)
    if any((lows[axis], highs[axis]) != (0, -1) for axis in type_.dynamic_dimensions):
        tags |= {"hlir.min_shape": Attribute.array(lows), "hlir.max_shape": Attribute.array(highs)}
    return tags
