"""Steers onnxruntime around its product of unsigned and signed bytes, which is wrong on x86 processors without VNNI.

There it adds each two products in 16 bits, and saturates. Two operands of one type take an exact way. So the signed
one and its zero point are moved up by 128, which changes no difference between them.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper


class _Ports(NamedTuple):
    levels: int
    """The operand that saturates the sums if it is signed."""
    zero: int
    other_zero: int | None = None
    """The other operand's zero point, where that operand may be signed too."""


_PRODUCTS = {
    "MatMulInteger": [_Ports(1, 3, 2)],
    "ConvInteger": [_Ports(0, 2, 3)],
    "QLinearMatMul": [_Ports(3, 5, 2)],
    "QLinearConv": [_Ports(3, 5, 2)],
    "QGemm": [_Ports(3, 5, 2)],
    "QAttention": [_Ports(1, 7)],
    "MatMulIntegerToFloat": [_Ports(1, 5, 4)],
    "DynamicQuantizeMatMul": [_Ports(1, 3)],
    "DynamicQuantizeLSTM": [_Ports(1, 9), _Ports(2, 11)],
}


def may_multiply_bytes(model: bytes) -> bool:
    return any(op_type.encode() in model for op_type in _PRODUCTS)


def make_unsigned(graph: GraphProto, outer: Mapping[str, int] | None = None) -> None:
    """An operand's type is known from its own declaration, or from that of its zero point."""
    types = dict(outer or {})
    types |= {info.name: info.type.tensor_type.elem_type for info in (*graph.value_info, *graph.input)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                make_unsigned(attribute.g, types)
            elif node.op_type == "Constant" and attribute.HasField("t"):
                types[node.output[0]] = attribute.t.data_type
        for ports in _PRODUCTS.get(node.op_type, ()) if node.domain in ("", "ai.onnx", "com.microsoft") else ():
            signed = {port for port, name in enumerate(node.input) if types.get(name) == TensorProto.INT8}
            if signed & {ports.levels, ports.zero} and ports.other_zero not in signed:
                node.input.extend([""] * (ports.zero + 1 - len(node.input)))
                nodes += [*_moved_up(node, ports.levels), *_moved_up(node, ports.zero)]
        nodes.append(node)
    if len(nodes) > len(graph.node):
        count = len(graph.node)
        graph.node.extend(nodes)
        del graph.node[:count]


def _moved_up(node: NodeProto, port: int) -> Iterator[NodeProto]:
    signed, name = node.input[port], f"{next(filter(None, node.output))} (unsigned operand {port})"
    node.input[port], total = name, f"{name} shift"
    yield helper.make_node("Constant", [], [total], value=numpy_helper.from_array(np.array(128, np.int32)))
    if signed:
        yield helper.make_node("Cast", [signed], [f"{name} wide"], to=TensorProto.INT32)
        yield helper.make_node("Add", [f"{name} wide", total], [total := f"{name} sum"])
    yield helper.make_node("Cast", [total], [name], to=TensorProto.UINT8)
