"""Tiles, as vectors of at most one register of float32."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

from llvmlite import ir

from converter.kernel.codegen.elementwise import compute
from converter.kernel.codegen.emitter import I32, I64, Emitter, Parts, rule, stored_type
from converter.kernel.codegen.memory import address, from_memory, to_memory
from converter.kernel.ir import Instruction
from converter.kernel.types import MemrefType, ScalarType, TileType


class _Place(NamedTuple):
    """Where one vector of a tile lies in a matrix."""

    pointer: Any
    stride: Any
    contiguous: bool
    inside: Any
    """The lanes that lie in the matrix, or None if all do."""
    type: Any

    def lanes(self, e: Emitter) -> list[Any]:
        return [e.at(self.pointer, e.mul(I64(n), self.stride), self.type.element) for n in range(self.type.count)]

    def masked_target(self, e: Emitter) -> Any:
        if self.contiguous:
            return self.pointer
        offsets = e.mul(_iota(I64, self.type.count), e.splat(self.stride, self.type.count))
        return e.at(self.pointer, offsets, self.type.element)


@rule("load_tile")
def load_tile(e: Emitter, instruction: Instruction, source: Parts, row: Parts, column: Parts) -> list[Parts]:
    matrix, parts = instruction.operands[0].type, []
    alignment = matrix.element.dtype.itemsize
    for place in _places(e, source, matrix, row[0], column[0], instruction.results[0].type):
        if place.inside is not None:
            target, name = place.masked_target(e), "masked.load" if place.contiguous else "masked.gather"
            arguments = target, I32(alignment), place.inside, place.type(None)
            vector = e.intrinsic(name, *arguments, result=place.type, overloads=[place.type, target.type])
        elif place.contiguous and place.type.count > 1:
            vector = e.load(place.pointer, typ=place.type, align=alignment)
        else:
            vector = place.type(None)
            for lane, pointer in enumerate(place.lanes(e)):
                vector = e.insert_element(vector, e.load(pointer, typ=place.type.element), I32(lane))
        parts.append(from_memory(e, vector, matrix.element))
    return [parts]


@rule("store_tile")
def store_tile(e: Emitter, instruction: Instruction, tile: Parts, target: Parts, row: Parts, column: Parts) -> None:
    block, matrix = (each.type for each in instruction.operands[:2])
    alignment = matrix.element.dtype.itemsize
    for part, place in zip(tile, _places(e, target, matrix, row[0], column[0], block), strict=True):
        vector = to_memory(e, part, matrix.element)
        if place.inside is not None:
            pointers, name = place.masked_target(e), "masked.store" if place.contiguous else "masked.scatter"
            arguments = vector, pointers, I32(alignment), place.inside
            e.intrinsic(name, *arguments, result=ir.VoidType(), overloads=[place.type, pointers.type])
        elif place.contiguous:
            e.store(vector, place.pointer, align=alignment)
        else:
            for lane, pointer in enumerate(place.lanes(e)):
                e.store(e.extract_element(vector, I32(lane)), pointer)


@rule("multiply_add")
def multiply_add(e: Emitter, instruction: Instruction, a: Parts, b: Parts, c: Parts) -> list[Parts]:
    element, (rows, inner) = instruction.operands[0].type.element, instruction.operands[0].type.shape
    totals = _rows(c, rows)
    for k, right in enumerate(_rows(b, inner)):
        vector, lane = divmod(k, e.unit.lanes)
        for left, total in zip(_rows(a, rows), totals, strict=True):
            for position, part in enumerate(right):
                factor = e.splat(left[vector], part.type.count, lane)
                total[position] = compute(e, "fma", element, factor, part, total[position])
    return [[part for total in totals for part in total]]


@rule("iota")
def iota(e: Emitter, instruction: Instruction) -> list[Parts]:
    rows, columns = instruction.results[0].type.shape
    return [[_iota(I32, width, row + start) for row in range(rows) for start, width in e.spans(columns)]]


@rule("reduce")
def reduce_tile(e: Emitter, instruction: Instruction, tile: Parts) -> list[Parts]:
    block, axis = instruction.operands[0].type, instruction.attributes["axis"]
    combine = partial(_combined, e, instruction.attributes["kind"], block.element)
    rows = _rows(tile, block.shape[0])
    if axis != 1:
        rows = [[reduce(combine, column) for column in zip(*rows, strict=True)]]
    if axis == 0:
        return rows
    totals = []
    for row in rows:
        whole = [part for part in row if part.type == row[0].type]
        vectors = [reduce(combine, whole), *row[len(whole) :]]
        lanes = [e.extract_element(vector, I32(lane)) for vector in vectors for lane in range(vector.type.count)]
        while len(lanes) > 1:
            half = len(lanes) // 2
            lanes = [*map(combine, lanes[:half], lanes[half:]), *lanes[2 * half :]]
        totals.append(lanes[0] if axis is None else e.splat(lanes[0], 1))
    return [totals]


def _combined(e: Emitter, kind: str, element: ScalarType, a: Any, b: Any) -> Any:
    if kind == "sum":
        return compute(e, "add", element, a, b)
    return e.select(compute(e, "less", element, *((b, a) if kind == "max" else (a, b))), a, b)


def _places(e: Emitter, memref: Parts, matrix: MemrefType, row: Any, column: Any, tile: TileType) -> Iterator[_Place]:
    clip, (rows, columns) = e.instruction.attributes["clip"], tile.shape
    corner = [address(e, memref, [row, column], matrix.element), *memref[1:]]
    for down in range(rows):
        for across, width in e.spans(columns):
            inside = None
            if clip:
                # As unsigned numbers, negative indices are beyond every size.
                limit = e.select(e.icmp_unsigned("<", e.add(row, I64(down)), memref[1]), memref[2], I64(0))
                positions = e.add(e.splat(column, width), _iota(I64, width, across))
                inside = e.icmp_unsigned("<", positions, e.splat(limit, width))
            pointer = address(e, corner, [I64(down), I64(across)], matrix.element)
            vector = ir.VectorType(stored_type(matrix.element), width)
            yield _Place(pointer, memref[4], matrix.strides[1] == 1, inside, vector)


def _rows(tile: Parts, count: int) -> list[Parts]:
    length = len(tile) // count
    return [tile[start : start + length] for start in range(0, len(tile), length)]


def _iota(type_: Any, width: int, start: int = 0) -> Any:
    return ir.VectorType(type_, width)(list(range(start, start + width)))
