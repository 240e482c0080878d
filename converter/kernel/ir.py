"""Values, instructions and clauses, and the builder that collects them."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from converter.errors import InvalidProgramError
from converter.kernel.machine import VectorUnit
from converter.kernel.types import Type

_PACKAGE = __name__.rpartition(".")[0]
_WRITTEN_IN_THE_LANGUAGE = (f"{_PACKAGE}.library", f"{_PACKAGE}.recipes")
# Half of the smallest stack that a thread is given on the systems that JAX runs on.
_MOST_STACK_BYTES = 256 * 1024


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def here() -> Location:
    """The innermost line of Python that belongs to a kernel, rather than to the language."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith((f"{_PACKAGE}.", "contextlib")) or module.startswith(_WRITTEN_IN_THE_LANGUAGE):
            break
        frame = frame.f_back
    return Location(Path(frame.f_code.co_filename).name, frame.f_lineno)


def error(message: str) -> InvalidProgramError:
    return InvalidProgramError(f"{here()}: {message}")


class Value:
    """The result of an instruction, or an argument of a clause. It can be used in that clause and those inside it."""

    # Makes `numpy.float32(2) * value` ask the value.
    __array_ufunc__ = None

    def __init__(self, type: Type, name: str = "") -> None:
        self.type: Any = type
        self.name = name
        self.clause: Clause | None = None

    def named(self, name: str) -> Self:
        """Gives the value a name for the text dump."""
        self.name = name
        return self

    def __repr__(self) -> str:
        return f"%{self.name}: {self.type}" if self.name else repr(self.type)

    def __bool__(self) -> bool:
        raise error("a value is not known until the kernel runs: use when, if_ or select, and & | ~ for logic")

    def __index__(self) -> int:
        raise error("a value is not known until the kernel runs: loop over it with loop, foreach or parallel")


@dataclass(eq=False)
class Clause:
    arguments: Sequence[Value] = ()
    instructions: list[Instruction] = field(default_factory=list)
    results: Sequence[Value] = ()
    extents: Sequence[Any] = ()
    """In the body of a loop whose indices count up from 0: where each of them stops."""

    def walk(self) -> Iterator[Instruction]:
        for instruction in self.instructions:
            yield instruction
            for clause in instruction.clauses:
                yield from clause.walk()


@dataclass(eq=False)
class Instruction:
    name: str
    operands: Sequence[Value]
    results: Sequence[Value]
    attributes: dict[str, Any]
    clauses: Sequence[Clause]
    location: Location


class Builder:
    """The state of one function while it is traced."""

    def __init__(self, unit: VectorUnit) -> None:
        self.unit = unit
        self.open: list[Clause] = []
        self.written: set[Value] = set()
        self.stack_bytes = 0
        self.in_parallel = False

    @contextmanager
    def clause(self, arguments: Sequence[Value] = ()) -> Iterator[Clause]:
        clause = Clause(arguments)
        for argument in arguments:
            argument.clause = clause
        self.open.append(clause)
        yield clause
        if self.open.pop() is not clause:
            raise error("a loop was left early: break and return cannot be used in a kernel's loops")

    @contextmanager
    def before_clause(self) -> Iterator[None]:
        """Adds instructions in front of the one whose clause is being built."""
        inner = self.open.pop()
        yield
        self.open.append(inner)

    def reserve_stack(self, count: int) -> None:
        self.stack_bytes += count
        if self.stack_bytes > _MOST_STACK_BYTES:
            raise error(f"a function may alloca {_MOST_STACK_BYTES} bytes in all, not {self.stack_bytes}")

    def require_visible(self, values: Sequence[Value]) -> None:
        for value in values:
            if value.clause not in self.open:
                raise error(f"{value} was made in a loop, branch or function that has ended: pass it out as a result")


active_builder: ContextVar[Builder | None] = ContextVar("kernel builder", default=None)


def builder() -> Builder:
    if (active := active_builder.get()) is None:
        raise error("instructions can only be used inside a function that is marked with @function")
    return active


def emit(
    name: str,
    operands: Sequence[Value],
    results: Sequence[Value] = (),
    clauses: Sequence[Clause] = (),
    **attributes: Any,
) -> None:
    active = builder()
    active.require_visible(operands)
    for result in results:
        result.clause = active.open[-1]
    active.open[-1].instructions.append(Instruction(name, operands, results, attributes, clauses, here()))


def vector_unit() -> VectorUnit:
    """The vector registers that the function being built is for: `lanes`, `registers` and `accumulator()`."""
    return builder().unit
