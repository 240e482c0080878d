"""Functions and programs: what is built, printed, compiled and called."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from converter.errors import InvalidParameterError, LibraryLoadError, context, suggestion
from converter.kernel import machine
from converter.kernel.arguments import Arguments, thread_count
from converter.kernel.arithmetic import Number
from converter.kernel.ir import Builder, Value, active_builder, error
from converter.kernel.memory import Group, Memref
from converter.kernel.printer import dump
from converter.kernel.types import GroupType, MemrefType, ScalarType, Type

if TYPE_CHECKING:
    from converter.kernel.codegen.linking import Linked


class Function:
    """A kernel, recorded by running `trace` once on values of the types in `parameters`. Results go into memrefs.

    Calling it on NumPy arrays compiles it, once. Calling it while another function is built inlines it.
    """

    def __init__(self, name: str, parameters: Mapping[str, Type], trace: Callable[..., Any], **attributes: Any) -> None:
        self.name = name
        self.parameters = dict(parameters)
        self.attributes = attributes
        self._trace = trace
        self._signature = inspect.Signature(
            [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in parameters]
        )
        builder = Builder(machine.host_unit())
        arguments = [_argument(name, type_) for name, type_ in parameters.items()]
        token = active_builder.set(builder)
        try:
            with builder.clause(arguments) as self._body:
                for argument in arguments:
                    if isinstance(argument, Memref):
                        argument.measure(argument)
                    elif isinstance(argument, Group):
                        argument.measure()
                if trace(*arguments) is not None:
                    raise error(f"{name} returns a value, but a kernel stores its results in a memref")
        finally:
            active_builder.reset(token)
        self._unit = builder.unit
        self._written = {each.name for each in arguments if each in builder.written}

    def dump(self, *, locations: bool = False) -> str:
        """The function as text, with `locations` giving each instruction's file and line."""
        return dump(self.name, self._body, self.attributes, locations)

    __str__ = dump

    def assembly(self) -> str:
        """The host's code, for reading."""
        return code_generator().assembly(self._body, self._unit)

    def __call__(self, *given: Any, threads: int | None = None, **named: Any) -> None:
        """Checks the arguments and runs, without the GIL. `threads` defaults to the cores that the process may use."""
        try:
            values = self._signature.bind(*given, **named).arguments
        except TypeError as problem:
            raise InvalidParameterError(f"{self.name}{self._signature}: {problem}") from None
        if active_builder.get() is not None and any(isinstance(each, Value) for each in values.values()):
            return self._trace(*values.values())
        arguments = Arguments()
        for name, value in values.items():
            with context(f"{self.name}, argument {name!r}"):
                arguments.add(value, self.parameters[name], name in self._written)
        with context(self.name):
            return self._linked.run(arguments.words, thread_count(threads))

    @cached_property
    def object_code(self) -> bytes:
        return code_generator().object_code(self._body, self._unit)

    @cached_property
    def _linked(self) -> Linked:
        return code_generator().link(self.object_code)


class Program(Mapping[str, Function]):
    """Functions by name, printed and compiled together."""

    def __init__(self, *functions: Function) -> None:
        self._functions = {each.name: each for each in functions}
        if len(self._functions) < len(functions):
            raise InvalidParameterError(
                f"the functions of a program need distinct names: {[f.name for f in functions]}"
            )

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            raise KeyError(f"there is no function {name!r}. {suggestion(name, self._functions)}")
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def dump(self, *, locations: bool = False) -> str:
        return "\n\n".join(each.dump(locations=locations) for each in self.values())

    __str__ = dump

    def compile(self) -> Program:
        """Generates all code now, rather than at each function's first call."""
        for each in self.values():
            _ = each._linked
        return self


def function(*types: Type, **attributes: Any) -> Callable[[Callable[..., Any]], Function]:
    """Makes a Python function a kernel whose parameters have these types. Keywords become its attributes."""
    if any(map(callable, types)):
        raise error("give the types of the parameters: @function(f32, memref(f32, [None]))")

    def build(trace: Callable[..., Any]) -> Function:
        names = list(inspect.signature(trace).parameters)
        if len(names) != len(types):
            raise error(f"{trace.__name__} has {len(names)} parameters, but {len(types)} types are given")
        return Function(trace.__name__, dict(zip(names, types, strict=True)), trace, **attributes)

    return build


def code_generator() -> Any:
    """The one place where llvmlite is imported."""
    try:
        from converter.kernel import codegen
    except (ImportError, OSError) as problem:
        raise LibraryLoadError(f"Kernels need llvmlite ({problem}): pip install 'scopefuse[kernels]'.") from None
    return codegen


def _argument(name: str, type_: Type) -> Value:
    classes: dict[type, type[Value]] = {ScalarType: Number, MemrefType: Memref, GroupType: Group}
    if name == "threads":
        raise error("a parameter cannot be named 'threads', which is a keyword of every call")
    if type(type_) not in classes:
        raise error(f"the type of {name!r} must be a scalar type, a memref or a group, not {type_!r}")
    return classes[type(type_)](type_, name)
