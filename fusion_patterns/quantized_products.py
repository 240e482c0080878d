"""Products and convolutions with quantised weights, between quantisers or as ONNX's QLinear ops."""

from functools import partial
from typing import Any

import numpy as np

from converter import fused
from converter.graph import Node, Value, op
from converter.match import made_by, only_reader
from converter.scope import (
    FusionScopesResult,
    Recovered,
    ScopeBasePass,
    ScopeGraph,
    ScopeRecovery,
    ScopesResult,
    register_scope_fusion_pass,
)

QLINEAR = ("x", "x_scale", "x_zero", "levels", "scale", "zero", "y_scale", "y_zero", "bias")
GEOMETRY = ("group", "strides", "dilations", "pads", "auto_pad")


class Quantisers(ScopeRecovery):
    """Details: the operands by name, and the last node."""

    def grow(self, anchor: Node, graph: ScopeGraph) -> Recovered | None:
        if anchor.op_type.startswith("QLinear"):
            operands: dict[str, Any] = dict(zip(QLINEAR, anchor.inputs, strict=False))
            is_plain = all(_is_single(operands[name]) for name in ("x_scale", "y_scale")) and operands["scale"].rank < 2
            return (
                Recovered([anchor], (operands, anchor)) if is_plain and _is_weight(operands["levels"], anchor) else None
            )
        weights = made_by(anchor.operands[1], ["DequantizeLinear"], graph)
        if not weights or weights.attrs["block_size"] or not _is_weight(levels := weights.operands[0], anchor):
            return None
        outputs = 0 if anchor.op_type == "Conv" or anchor.attrs.get("transB") else 1
        if not _is_single(weights.operands[1]) and weights.attrs["axis"] % len(levels.known_shape) != outputs:
            return None
        if [anchor.attrs.get(name, plain) for name, plain in (("alpha", 1), ("beta", 1), ("transA", 0))] != [1, 1, 0]:
            return None
        nodes, last = [weights, anchor], anchor
        operands = dict(zip(("levels", "scale", "zero"), weights.inputs, strict=False))
        operands |= {"x": anchor.operands[0], "bias": anchor.input(2)}
        if (before := made_by(operands["x"], ["DequantizeLinear"], graph)) and _is_single(before.operands[1]):
            nodes.append(before)
            operands |= dict(zip(QLINEAR, before.inputs, strict=False))
        after = only_reader(anchor.output, ["QuantizeLinear"], graph)
        if after and len(after.operands) == 3 and _is_single(after.operands[1]):
            nodes.append(last := after)
            operands |= {"y_scale": after.operands[1], "y_zero": after.operands[2]}
        return Recovered(nodes, (operands, last))


def _is_single(parameter: Value) -> bool:
    return parameter.shape in ((), (1,))


def _is_weight(levels: Value, product: Node) -> bool:
    return (
        levels.is_constant and levels.dtype in (np.int8, np.uint8) and (levels.rank == 2 or "Conv" in product.op_type)
    )


def _with_whole_bias(bias: Value, **operands: Any) -> Value:
    """QLinearConv adds its bias to the sums of integers."""
    return fused.quantized_conv(
        **operands, bias=op.Cast(bias, to=np.float32) * (operands["x_scale"] * operands["scale"])
    )


@register_scope_fusion_pass()
class QuantizedProducts(ScopeBasePass):
    """quantise(dequantise(x) @ dequantise(levels) + bias)  ->  hlir.quantized_matmul or hlir.quantized_conv"""

    family, last = "quantized", True
    recovery = Quantisers("product", ["MatMul", "Gemm", "Conv", "QLinearMatMul", "QLinearConv"])

    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult:
        (operands, last), product = group.details, group.anchor
        assert product is not None
        operands = {name: value for name, value in operands.items() if value is not None}
        varied: dict[Value, Any] = {x: "positive" if "scale" in name else np.asarray for name, x in operands.items()}
        result = partial(FusionScopesResult, inputs=operands, outputs=[last.output], keep=True, probe_with=varied)
        if "Conv" not in product.op_type:
            return result(fused.quantized_matmul, attrs={"transposed": bool(product.attrs.get("transB"))})
        has_whole_bias = product.op_type == "QLinearConv" and "bias" in operands
        geometry = {name: product.attrs.get(name) for name in GEOMETRY}
        return result(_with_whole_bias if has_whole_bias else fused.quantized_conv, attrs=geometry)
