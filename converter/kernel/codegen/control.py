"""Branches, loops and checks. Carried values pass through stack slots, which LLVM turns into registers."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from llvmlite import ir

from converter.kernel.codegen.emitter import I1, I32, I64, NULL, POINTER, Emitter, Parts, rule
from converter.kernel.ir import Clause, Instruction


@rule("require")
def require(e: Emitter, instruction: Instruction, condition: Parts) -> None:
    e.require(condition[0], instruction.attributes["message"])


@rule("gemm", "gemv", "ger", "axpby", "hadamard", "sum", "cumsum")
def expansion(e: Emitter, instruction: Instruction, *operands: Parts) -> None:
    e.clause(instruction.clauses[0])


@rule("call")
def call(e: Emitter, instruction: Instruction, *operands: Parts) -> None:
    callee, words = instruction.attributes["callee"], []
    for parts, type_ in zip(operands, callee.function.parameters.values(), strict=True):
        extents = (*type_.shape, *type_.strides) if len(parts) > 1 else ()
        words += [parts[0], *(part for part, static in zip(parts[1:], extents, strict=True) if static is None)]
    _pass_on(e, e.external(callee.symbol, POINTER, e.row(words), NULL))


@rule("if")
def if_(e: Emitter, instruction: Instruction, condition: Parts) -> list[Parts]:
    slots = None
    with e.if_else(condition[0]) as branches:
        for branch, clause in zip(branches, instruction.clauses, strict=True):
            with branch:
                results = e.clause(clause)
                slots = slots or _Slots(e, results)
                slots.write(results)
    return slots.read() if slots else []


@rule("for")
def for_(e: Emitter, instruction: Instruction, start: Parts, stop: Parts, step: Parts, *carried: Parts) -> list[Parts]:
    slots = _Slots(e, carried)
    slots.write(carried)
    # Counting rounds, since adding the step to an index could wrap around.
    rounds = e.add(e.udiv(e.sub(e.sub(stop[0], start[0]), I64(1)), step[0]), I64(1))
    with e.counting(I64(0), e.select(e.icmp_signed("<", start[0], stop[0]), rounds, I64(0))) as counter:
        position = e.add(start[0], e.mul(counter, step[0]))
        slots.write(e.clause(instruction.clauses[0], [[position], *slots.read()]))
    return slots.read()


@rule("foreach")
def foreach(e: Emitter, instruction: Instruction, *extents: Parts) -> None:
    with ExitStack() as loops:
        e.clause(instruction.clauses[0], [[loops.enter_context(e.counting(I64(0), stop))] for (stop,) in extents])


@rule("parallel")
def parallel(e: Emitter, instruction: Instruction, *extents: Parts) -> None:
    """Makes the body a function of a range of iterations, with what it reads in a record, for `parallel_for`."""
    count = I64(1)
    for (extent,) in extents:
        product = e.intrinsic("smul.with.overflow", count, e.intrinsic("smax", extent, I64(0)), result=_CHECKED)
        count = e.extract_value(product, 0)
        fits = e.and_(e.not_(e.extract_value(product, 1)), e.icmp_signed("<", count, I64(2**62)))
        e.require(fits, "a parallel loop has too many iterations")

    body = instruction.clauses[0]
    captured = [each for each in dict.fromkeys([*instruction.operands, *_read_in(body)]) if each in e.values]
    passed = list({id(p): p for each in captured for p in e.values[each] if not isinstance(p, ir.Constant)}.values())
    layout = ir.LiteralStructType([part.type for part in passed])
    record = e.slot(layout)
    task = Emitter(e.module, "task", [POINTER, I64, I64], e.unit)
    task.function.linkage = "internal"
    received = {}
    for position, part in enumerate(passed):
        e.store(part, _field(e, record, layout, position))
        received[id(part)] = task.load(_field(task, task.function.args[0], layout, position), typ=part.type)
    task.values = {each: [received.get(id(part), part) for part in e.values[each]] for each in captured}

    with task.counting(*task.function.args[1:]) as rest:
        indices: list[Parts] = []
        for extent in reversed(instruction.operands[1:]):
            indices.insert(0, [task.urem(rest, task.values[extent][0])])
            rest = task.udiv(rest, task.values[extent][0])
        task.clause(body, [[rest], *indices])
    task.ret(NULL)

    _pass_on(e, e.external("scopefuse_parallel_for", POINTER, e.function.args[1], task.function, record, count))


def _pass_on(e: Emitter, failure: Any) -> None:
    with e.if_then(e.icmp_unsigned("!=", failure, NULL), likely=False):
        e.ret(failure)


_CHECKED = ir.LiteralStructType([I64, I1])


class _Slots:
    def __init__(self, e: Emitter, models: Sequence[Parts]) -> None:
        self._e = e
        self._slots = [[(e.slot(part.type), part.type) for part in parts] for parts in models]

    def write(self, values: Sequence[Parts]) -> None:
        for slots, parts in zip(self._slots, values, strict=True):
            for (slot, _), part in zip(slots, parts, strict=True):
                self._e.store(part, slot)

    def read(self) -> list[Parts]:
        return [[self._e.load(slot, typ=type_) for slot, type_ in slots] for slots in self._slots]


def _read_in(body: Clause) -> list[Any]:
    instructions = list(body.walk())
    yielded = [value for each in instructions for clause in each.clauses for value in clause.results]
    return [value for each in instructions for value in each.operands] + yielded


def _field(e: Emitter, record: Any, layout: Any, position: int) -> Any:
    field = e.gep(record, [I32(0), I32(position)], source_etype=layout)
    field.type = POINTER
    return field
