"""Arithmetic, comparisons and casts, on scalars and on vectors alike. None of them has an undefined case."""

from typing import Any

import numpy as np
from llvmlite import ir

from converter.kernel.codegen import approximations
from converter.kernel.codegen.byte_products import dot_bytes
from converter.kernel.codegen.emitter import I16, I32, Emitter, Parts, filled, like, register_type, rule
from converter.kernel.ir import Instruction
from converter.kernel.types import ScalarType, bf16, f32

_FLOAT_METHODS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv", "negate": "fneg"}
_INTEGER_METHODS = {"add": "add", "subtract": "sub", "multiply": "mul", "negate": "neg", "xor": "xor"}
_INTEGER_METHODS |= {name: f"{name}_" for name in ("and", "or", "not")}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_INTRINSICS = {"abs": "fabs", "fma": "fmuladd", "round_even": "roundeven"}
_INTRINSICS |= {x: x for x in ("log", "sqrt", "sin", "cos", "floor", "ceil", "pow")}
_APPROXIMATED = {"exp": approximations.exp, "tanh": approximations.tanh, "erf": approximations.erf}
_OTHERS = ("floor_divide", "remainder", "shift_left", "shift_right", "select", "cast", "tile", "dot_bytes")


@rule("constant")
def constant(e: Emitter, instruction: Instruction) -> list[Parts]:
    element, value = instruction.results[0].type, instruction.attributes["value"]
    if element.kind == "h":
        return [[_cast(e, ir.FloatType()(value), f32, element)]]
    return [[register_type(element)(value)]]


@rule(*_FLOAT_METHODS, *_INTEGER_METHODS, *_COMPARISONS, *_INTRINSICS, *_APPROXIMATED, *_OTHERS)
def elementwise(e: Emitter, instruction: Instruction, *operands: Parts) -> list[Parts]:
    values: Any = [*instruction.operands, *instruction.results]
    *given, result = values
    spread = [_broadcast(e, parts, x.shape, result.shape) for parts, x in zip(operands, given, strict=True)]
    if instruction.name == "cast":
        return [[_cast(e, part, given[0].element, result.element) for part in spread[0]]]
    return [[compute(e, instruction.name, given[-1].element, *parts) for parts in zip(*spread, strict=True)]]


def compute(e: Emitter, name: str, element: ScalarType, *x: Any) -> Any:
    if name == "tile":
        return x[0]
    if name == "select":
        return e.select(*x)
    if name in _COMPARISONS:
        if element.kind == "f":
            return (e.fcmp_unordered if name == "not_equal" else e.fcmp_ordered)(_COMPARISONS[name], *x)
        return (e.icmp_signed if element.signed else e.icmp_unsigned)(_COMPARISONS[name], *x)
    if element.kind != "f":
        return getattr(e, _INTEGER_METHODS[name])(*x) if name in _INTEGER_METHODS else _integer(e, name, element, *x)
    if name in _APPROXIMATED:
        return _APPROXIMATED[name](e, x[0]) if element == f32 else _from_libm(e, name, x[0])
    return e.intrinsic(_INTRINSICS[name], *x) if name in _INTRINSICS else getattr(e, _FLOAT_METHODS[name])(*x)


def _integer(e: Emitter, name: str, element: ScalarType, a: Any, b: Any = None, c: Any = None) -> Any:
    zero, last_bit = filled(a, 0), filled(a, element.dtype.itemsize * 8 - 1)
    match name:
        case "fma":
            return e.add(e.mul(a, b), c)
        case "dot_bytes":
            return dot_bytes(e, a, b, c)
        case "abs":
            return e.select(compute(e, "less", element, a, zero), e.sub(zero, a), a)
        case "shift_right" if element.signed:
            return e.ashr(a, e.intrinsic("umin", b, last_bit))
        case "shift_left" | "shift_right":
            shifted = (e.shl if name == "shift_left" else e.lshr)(a, b)
            return e.select(e.icmp_unsigned("<=", b, last_bit), shifted, zero)
        case "floor_divide" | "remainder":
            quotient = _floor_divide(e, a, b, element.signed)
            return quotient if name == "floor_divide" else e.sub(a, e.mul(quotient, b))


def _floor_divide(e: Emitter, a: Any, b: Any, signed: bool) -> Any:
    zero = filled(a, 0)
    nonzero = e.icmp_signed("!=", b, zero)
    if isinstance(b.type, ir.VectorType):
        nonzero = e.intrinsic("vector.reduce.and", nonzero, result=nonzero.type.element)
    e.require(nonzero, "an integer is divided by zero")
    if not signed:
        return e.udiv(a, b)
    # The processor traps where the least integer is divided by -1.
    by_minus_one = e.icmp_signed("==", b, filled(a, -1))
    truncated = e.select(by_minus_one, e.sub(zero, a), e.sdiv(a, e.select(by_minus_one, filled(a, 1), b)))
    rounded_up = e.and_(e.icmp_signed("!=", e.mul(truncated, b), a), e.icmp_signed("<", e.xor(a, b), zero))
    return e.sub(truncated, e.zext(rounded_up, a.type))


def _from_libm(e: Emitter, name: str, x: Any) -> Any:
    if not isinstance(x.type, ir.VectorType):
        return e.external(name, x.type, x)
    for lane in map(I32, range(x.type.count)):
        x = e.insert_element(x, _from_libm(e, name, e.extract_element(x, lane)), lane)
    return x


def _cast(e: Emitter, x: Any, source: ScalarType, target: ScalarType) -> Any:
    wanted, wider = like(x, register_type(target)), target.dtype.itemsize > source.dtype.itemsize
    if source == bf16:
        bits = e.zext(x, like(x, I32))
        return e.bitcast(e.shl(bits, filled(bits, 16)), wanted)
    if target == bf16:
        # By hand, since LLVM would call a function of its own runtime library.
        bits = e.bitcast(x, like(x, I32))
        odd = e.and_(e.lshr(bits, filled(bits, 16)), filled(bits, 1))
        rounded = e.lshr(e.add(e.add(bits, filled(bits, 0x7FFF)), odd), filled(bits, 16))
        return e.trunc(e.select(e.fcmp_unordered("uno", x, x), filled(bits, 0x7FC0), rounded), like(x, I16))
    if target.kind == "b":
        return compute(e, "not_equal", source, x, filled(x, 0))
    if source.kind in "fh":
        if target.kind != "i":
            return (e.fpext if wider else e.fptrunc)(x, wanted)
        if source == f32 and target.dtype.itemsize <= 4:
            return _truncated(e, x, target)
        return e.intrinsic(f"fpto{'s' if target.signed else 'u'}i.sat", x, result=wanted, overloads=[wanted, x.type])
    if target.kind == "f":
        return (e.sitofp if source.signed else e.uitofp)(x, wanted)
    if wider or source.kind == "b":
        return (e.sext if source.signed else e.zext)(x, wanted)
    return x if x.type == wanted else e.trunc(x, wanted)


def _truncated(e: Emitter, x: Any, target: ScalarType) -> Any:
    """LLVM's own saturating conversion goes lane by lane."""
    limits = np.iinfo(target.dtype)
    # The largest i32 is no f32, so what lies beyond the f32 below it is set afterwards.
    low, high = filled(x, float(limits.min)), filled(x, float(min(limits.max, 2**31 - 128)))
    raised = e.select(e.fcmp_ordered(">", x, low), x, low)
    whole = e.fptosi(e.select(e.fcmp_ordered("<", raised, high), raised, high), like(x, I32))
    if target.signed:
        whole = e.select(e.fcmp_unordered("uno", x, x), filled(whole, 0), whole)
    if target.dtype.itemsize < 4:
        return e.trunc(whole, like(x, register_type(target)))
    return e.select(e.fcmp_ordered(">", x, high), filled(whole, limits.max), whole)


def _broadcast(e: Emitter, parts: Parts, shape: tuple[int, ...], wanted: tuple[int, ...]) -> Parts:
    if shape == wanted:
        return parts
    rows, columns = shape or (1, 0)
    if columns != wanted[1]:
        parts = [e.splat(part, width) for part in parts for _, width in e.spans(wanted[1])]
    return parts * (wanted[0] // rows)
