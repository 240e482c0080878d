"""Products with weights that are quantised in blocks: MatMulNBits as it is imported, and DequantizeLinear."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np

from converter import fused
from converter.graph import Node, Value, constant, op
from converter.match import made_by
from converter.scope import (
    FusionScopesResult,
    Recovered,
    ScopeBasePass,
    ScopeGraph,
    ScopeRecovery,
    ScopesResult,
    register_scope_fusion_pass,
)


class Blocks(ScopeRecovery):
    """Details: the function that makes the replacement, its operands by name, and how many values a level takes."""

    def grow(self, anchor: Node, graph: ScopeGraph) -> Recovered | None:
        nodes, (x, weights) = [anchor], anchor.operands

        def back(value: Value, op_type: str) -> list[Value]:
            """The operands of the op that makes the value. If that is of another type, only the value."""
            if (node := made_by(value, [op_type], graph)) is None:
                return [value]
            nodes.append(node)
            return node.operands

        source = back(weights, "Transpose")[0]
        if (node := made_by(source, ["DequantizeLinear"], graph)) and source.rank == 2:
            operands = dict(zip(("levels", "scale", "zero"), node.operands, strict=False))
            depth, levels = int(source is not weights), node.operands[0]
            block, is_along_depth = node.attrs["block_size"], node.attrs["axis"] % 2 == depth
            is_level = "int" in str(levels.dtype) and np.dtype(levels.dtype).itemsize == 1
            if not (is_level and block and is_along_depth) or block % 4 or levels.known_shape[depth] % block:
                return None
            function: Any = partial(_from_dequantize, depth=depth)
            return Recovered([*nodes, node], (function, {"x": x, **operands}, 256)) if levels.is_constant else None

        # ((levels - zero) * scale).reshape(outputs, -1)[:, :inputs].T
        if source is weights or len(scaled := back(back(back(source, "Slice")[0], "Reshape")[0], "Mul")) != 2:
            return None
        if len(centred := back(scaled[0], "Sub")) != 2:
            return None
        levels = back(back(back(back(centred[0], "Cast")[0], "Reshape")[0], "BitwiseAnd")[0], "BitShift")[0]
        if not (levels.is_constant and levels.dtype == np.uint8 and levels.rank in (3, 4) and centred[0].rank == 3):
            return None
        operands = {"x": x, "levels": levels, "scale": scaled[1]} | ({} if centred[1].scalar else {"zero": centred[1]})
        stored: Any = 8 * levels.known_shape[2] // centred[0].known_shape[2]
        middle = centred[1].scalar
        # Small weights were unpacked on import. Where they have no zeros, their middle level still tells their bits.
        was_unpacked = stored == 8 and middle in (2, 8) and np.asarray(levels.constant).max() < 2 * middle
        function = partial(
            _from_n_bits, shape=centred[0].shape, bits=int(middle).bit_length() if was_unpacked else stored
        )
        return Recovered(nodes, (function, operands, 2 * middle if was_unpacked else 256))


def _from_n_bits(x: Value, levels: Value, scale: Any, zero: Any = None, *, shape: Any, bits: int) -> Value:
    if levels.known_shape[-1] == shape[2]:
        levels = _packed(levels, bits)
    scale, zero = (each and op.Reshape(each, shape[:2]) for each in (scale, zero))
    return fused.block_quantized_matmul(x, op.Reshape(levels, [*shape[:2], -1]), scale, zero, bits=bits)


def _from_dequantize(x: Value, levels: Any, scale: Any, zero: Any = None, *, depth: int) -> Value:
    limits = ml_dtypes.iinfo(levels.dtype)
    levels, scale, zero = (
        each and (each if depth else op.Transpose(each, perm=(1, 0))) for each in (levels, scale, zero)
    )

    def unsigned(value: Value) -> Value:
        # A negative level wraps around twice.
        return op.Cast(op.Cast(value, to=np.int8) if limits.min else value, to=np.uint8) + -int(limits.min)

    # Without zeros, the level 0 stands for 0, which is the middle only if the levels are signed.
    zero = unsigned(zero) if zero else None if limits.min else constant(np.zeros(scale.known_shape, np.uint8))
    levels = _packed(op.Reshape(unsigned(levels), [*scale.known_shape, -1]), limits.bits)
    return fused.block_quantized_matmul(x, levels, scale, zero, bits=limits.bits)


def _packed(levels: Value, bits: int) -> Value:
    fields = op.Reshape(levels, [*levels.known_shape[:2], -1, 8 // bits])
    first, *others = (op.Gather(fields, place, axis=3) for place in range(8 // bits))
    return sum((other * 2 ** (bits * place) for place, other in enumerate(others, 1)), first)


@register_scope_fusion_pass()
class BlockQuantizedMatmul(ScopeBasePass):
    """x @ ((levels - zero) * scale)ᵀ  ->  hlir.block_quantized_matmul(x, packed levels, scale, zero)"""

    family, last = "quantized", True
    recovery = Blocks("product", "MatMul")

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        function, operands, count = group.details
        varied: dict[Value, Any] = dict.fromkeys(operands.values(), np.asarray)
        varied[operands["levels"]] = _any_level(count)
        assert group.anchor is not None
        return FusionScopesResult(function, operands, [group.anchor.output], keep=True, probe_with=varied)


@cache
def _any_level(count: int) -> Callable[[np.ndarray], np.ndarray]:
    """The probe's own integers are small, and would leave the high bits of a byte untried."""
    return lambda levels: np.random.default_rng(0).integers(0, int(count), levels.shape).astype(levels.dtype)
