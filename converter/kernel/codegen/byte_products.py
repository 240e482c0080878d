"""`dot_bytes`: one instruction with VNNI, products of 16-bit halves on other x86 processors, else plain arithmetic."""

from typing import Any

from llvmlite import ir

from converter.kernel.codegen.emitter import I16, Emitter, filled

# By lanes: the feature that is needed, and the instruction.
_VNNI = {
    16: [("+avx512vnni", "avx512.vpdpbusd.512")],
    8: [("+avxvnni", "avx512.vpdpbusd.256"), ("+avx512vnni", "avx512.vpdpbusd.256")],
}
_PAIRS = {16: [("+avx512bw", "avx512.pmaddw.d.512")], 8: [("+avx2", "avx2.pmadd.wd")]}


def dot_bytes(e: Emitter, unsigned: Any, signed: Any, total: Any) -> Any:
    lanes = getattr(total.type, "count", 1)
    vnni, pairs = (
        next((name for needed, name in each.get(lanes, ()) if needed in e.features), "") for each in (_VNNI, _PAIRS)
    )
    if vnni:
        return e.external(f"llvm.x86.{vnni}", total.type, total, unsigned, signed)
    if pairs:
        # x86 can also multiply the bytes themselves in pairs, but saturates each sum to 16 bits.
        a, b = (e.bitcast(x, ir.VectorType(I16, 2 * lanes)) for x in (unsigned, signed))
        eight = filled(a, 8)
        for halves in (e.and_(a, filled(a, 255)), e.ashr(e.shl(b, eight), eight)), (e.lshr(a, eight), e.ashr(b, eight)):
            total = e.add(total, e.external(f"llvm.x86.{pairs}", total.type, *halves))
        return total
    for place in range(0, 32, 8):
        a, b = (e.shl(x, filled(x, 24 - place)) for x in (unsigned, signed))
        total = e.add(total, e.mul(e.lshr(a, filled(a, 24)), e.ashr(b, filled(b, 24))))
    return total
