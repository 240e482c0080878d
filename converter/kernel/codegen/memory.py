"""Memrefs, groups and arguments. The builder has already put a check in front of every access."""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from converter.kernel.codegen.emitter import I1, I8, I32, I64, POINTER, Emitter, Parts, filled, like, rule, stored_type
from converter.kernel.ir import Instruction
from converter.kernel.types import GroupType, MemrefType, ScalarType, Type

_CACHE_LINE = 64


def read_argument(e: Emitter, words: Any, type_: Type) -> Parts:
    """The value that starts at `words`, in the layout that `converter.kernel.arguments` describes."""
    if isinstance(type_, ScalarType):
        return [from_memory(e, e.load(words, typ=stored_type(type_)), type_)]
    extents = (None,) if isinstance(type_, GroupType) else (*type_.shape, *type_.strides)  # type: ignore[union-attr]
    positions = iter(range(1, word_count(type_)))
    read = [e.load(e.at(words, next(positions)), typ=I64) if each is None else I64(each) for each in extents]
    return [e.load(words, typ=POINTER), *read]


def word_count(type_: Type) -> int:
    if isinstance(type_, MemrefType):
        return 1 + (*type_.shape, *type_.strides).count(None)
    return 2 if isinstance(type_, GroupType) else 1


def from_memory(e: Emitter, value: Any, element: ScalarType) -> Any:
    return e.icmp_unsigned("!=", value, filled(value, 0)) if element.kind == "b" else value


def to_memory(e: Emitter, value: Any, element: ScalarType) -> Any:
    return e.zext(value, like(value, I8)) if element.kind == "b" else value


def address(e: Emitter, memref: Parts, indices: Sequence[Any], element: ScalarType) -> Any:
    pointer = memref[0]
    for position, stride in zip(indices, memref[1 + len(indices) :], strict=False):
        # LLVM would fold these too, but writing them out takes it and llvmlite much longer.
        if not isinstance(position, ir.Constant) or not isinstance(stride, ir.Constant):
            pointer = e.at(pointer, e.mul(position, stride), stored_type(element))
        elif offset := position.constant * stride.constant:
            pointer = e.at(pointer, offset, stored_type(element))
    return pointer


@rule("size", "stride")
def extent(e: Emitter, instruction: Instruction, source: Parts) -> list[Parts]:
    first = 1 if instruction.name == "size" else 1 + len(source) // 2
    return [[source[first + instruction.attributes["axis"]]]]


@rule("member")
def member(e: Emitter, instruction: Instruction, group: Parts, position: Parts) -> list[Parts]:
    type_ = instruction.results[0].type
    return [read_argument(e, e.at(group[0], e.mul(position[0], I64(word_count(type_)))), type_)]


@rule("load")
def load(e: Emitter, instruction: Instruction, source: Parts, *indices: Parts) -> list[Parts]:
    element = instruction.results[0].type
    pointer = address(e, source, [each[0] for each in indices], element)
    return [[from_memory(e, e.load(pointer, typ=stored_type(element)), element)]]


@rule("store")
def store(e: Emitter, instruction: Instruction, value: Parts, target: Parts, *indices: Parts) -> None:
    element = instruction.operands[0].type
    e.store(to_memory(e, value[0], element), address(e, target, [each[0] for each in indices], element))


@rule("prefetch")
def prefetch(e: Emitter, instruction: Instruction, source: Parts, *indices: Parts) -> None:
    pointer = address(e, source, [each[0] for each in indices], instruction.operands[0].type.element)
    for_reading, into_second_level, data = I32(0), I32(2), I32(1)
    e.intrinsic("prefetch", pointer, for_reading, into_second_level, data, result=ir.VoidType())


@rule("alloca", "alloca_unzeroed")
def alloca(e: Emitter, instruction: Instruction) -> list[Parts]:
    type_ = instruction.results[0].type
    count = math.prod(type_.shape) * type_.element.dtype.itemsize
    slot = e.slot(ir.ArrayType(I8, count))
    slot.align = _CACHE_LINE
    if instruction.name == "alloca":
        e.intrinsic("memset", slot, I8(0), I64(count), I1(0), result=ir.VoidType(), overloads=[POINTER, I64])
    else:
        # LLVM has to assume that this writes the memory. An undefined value could pass a check and then change.
        e.asm(ir.FunctionType(ir.VoidType(), [POINTER]), "", "r,~{memory}", [slot], side_effect=True)
    return [[slot, *map(I64, (*type_.shape, *type_.strides))]]


@rule("subview", "expand", "fuse", "permute", "broadcast", "words")
def view(e: Emitter, instruction: Instruction, source: Parts, *operands: Parts) -> list[Parts]:
    """The operands are a subview's offsets, and then the dynamic sizes and strides of the result."""
    type_ = instruction.results[0].type
    given = (each[0] for each in operands)
    offsets = [next(given) for _ in range(len(source) // 2)] if instruction.name == "subview" else []
    extents = [next(given) if each is None else I64(each) for each in (*type_.shape, *type_.strides)]
    return [[address(e, source, offsets, type_.element), *extents]]
