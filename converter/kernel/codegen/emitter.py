"""Writes one LLVM function. Each value of the language is a list of LLVM values, its parts.

A scalar has one part. A tile has a vector for each register's worth of each row. A memref has its address, sizes and
strides; a group its address and size. A function returns null, or the message of the check that failed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

from llvmlite import ir

from converter.kernel.ir import Clause, Instruction, Value
from converter.kernel.machine import VectorUnit
from converter.kernel.types import ScalarType

Parts: TypeAlias = list[Any]
Rule: TypeAlias = Callable[..., Sequence[Parts] | None]

I1, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))
POINTER = ir.PointerType()
NULL = ir.Constant(POINTER, None)
_FLOATS = {"f16": ir.HalfType(), "bf16": I16, "f32": ir.FloatType(), "f64": ir.DoubleType()}
_MANGLED = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}

RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Registers `function(emitter, instruction, *operands)`, which gives the parts of each result."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class Module(ir.Module):
    def __init__(self, features: str) -> None:
        super().__init__()
        self.features = frozenset(features.split(","))


class Emitter(ir.IRBuilder):
    def __init__(self, module: Module, name: str, parameters: Sequence[Any], unit: VectorUnit) -> None:
        function = ir.Function(module, ir.FunctionType(POINTER, parameters), module.get_unique_name(name))
        self._entry = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.block))
        self.unit = unit
        self.features: Collection[str] = module.features
        """The processor's, as LLVM spells them: "+avx2"."""
        self.values: dict[Value, Parts] = {}
        self.instruction: Instruction
        self._failures: dict[str, Any] = {}

    def clause(self, clause: Clause, arguments: Sequence[Parts] = ()) -> list[Parts]:
        self.values.update(zip(clause.arguments, arguments, strict=True))
        for instruction in clause.instructions:
            self.instruction = instruction
            results = RULES[instruction.name](self, instruction, *(self.values[each] for each in instruction.operands))
            self.values.update(zip(instruction.results, results or (), strict=True))
        return [self.values[each] for each in clause.results]

    def slot(self, type_: Any) -> Any:
        """Stack memory that is reserved once, however often the code around it runs."""
        slot = self._entry.alloca(type_)
        slot.type = POINTER
        return slot

    def row(self, words: Sequence[Any]) -> Any:
        """The address of these values, each in 64 bits of the stack."""
        row = self.slot(ir.ArrayType(I64, len(words)))
        for position, word in enumerate(words):
            self.store(word, self.at(row, position))
        return row

    def at(self, pointer: Any, offset: Any, type_: Any = I64) -> Any:
        """The address of an element, or with a vector of offsets the addresses of several."""
        offset = I64(offset) if isinstance(offset, int) else offset
        address = self.gep(pointer, [offset], source_etype=type_)
        address.type = like(offset, POINTER)
        return address

    def external(self, name: str, result: Any, *arguments: Any) -> Any:
        declared = self.module.globals.get(name)
        declared = declared or ir.Function(self.module, ir.FunctionType(result, [x.type for x in arguments]), name)
        return self.call(declared, arguments)

    def intrinsic(self, name: str, *arguments: Any, result: Any = None, overloads: Sequence[Any] = ()) -> Any:
        suffix = ".".join(map(_mangled, overloads or [arguments[0].type]))
        return self.external(f"llvm.{name}.{suffix}", result or arguments[0].type, *arguments)

    def splat(self, value: Any, width: int, lane: int = 0) -> Any:
        """A vector that repeats a scalar, or one lane of a vector."""
        if not isinstance(value.type, ir.VectorType):
            value = self.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, I32(0))
        return self.shuffle_vector(value, value, _repeated_lane(lane, width))

    def spans(self, columns: int) -> list[tuple[int, int]]:
        """The first column and the lanes of each vector that holds part of a tile's row."""
        return [(start, min(self.unit.lanes, columns - start)) for start in range(0, columns, self.unit.lanes)]

    def require(self, condition: Any, message: str) -> None:
        passed = self.append_basic_block()
        self.cbranch(condition, passed, self._failure(f"{self.instruction.location}: {message}")).set_weights([999, 1])
        self.position_at_end(passed)

    def _failure(self, message: str) -> Any:
        """The block that returns the message. Checks that share one are merged by LLVM, and compile faster."""
        if message not in self._failures:
            text = bytearray(f"{message}\0".encode(errors="replace"))
            stored = ir.GlobalVariable(self.module, ir.ArrayType(I8, len(text)), self.module.get_unique_name("message"))
            stored.initializer, stored.global_constant, stored.linkage = stored.value_type(text), True, "private"
            self._failures[message] = self.append_basic_block()
            ir.IRBuilder(self._failures[message]).ret(stored)
        return self._failures[message]

    @contextmanager
    def counting(self, start: Any, stop: Any) -> Iterator[Any]:
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.icmp_signed("<", start, stop), body, after)
        self.position_at_end(body)
        counter = self.phi(I64)
        counter.add_incoming(start, before)
        yield counter
        counter.add_incoming(following := self.add(counter, I64(1), flags=["nsw"]), self.block)
        self.cbranch(self.icmp_signed("<", following, stop), body, after)
        self.position_at_end(after)


def register_type(element: ScalarType) -> Any:
    return I1 if element.kind == "b" else stored_type(element)


def stored_type(element: ScalarType) -> Any:
    return _FLOATS.get(element.name) or ir.IntType(element.dtype.itemsize * 8)


def like(model: Any, type_: Any) -> Any:
    """`type_`, or a vector of it if `model` is a vector."""
    return ir.VectorType(type_, model.type.count) if isinstance(model.type, ir.VectorType) else type_


def filled(model: Any, number: float) -> Any:
    """A constant of the type of `model`."""
    return model.type([number] * model.type.count if isinstance(model.type, ir.VectorType) else number)


@cache
def _repeated_lane(lane: int, width: int) -> Any:
    return ir.VectorType(I32, width)([lane] * width)


def _mangled(type_: Any) -> str:
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{_mangled(type_.element)}"
    return _MANGLED.get(str(type_), str(type_))
