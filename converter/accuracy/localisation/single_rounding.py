"""Tighter limits for the blocks that add a constant and round only once: a sum, and a float16 norm.

Their tolerance is a share of the largest result, which is more than 1% of a small bias. But each of their results is as
exact as its own type, so the small ones show such a fault.
"""

import numpy as np
from onnx import ModelProto, TensorProto, helper

from converter.accuracy.localisation.blocks import ComparedBlock
from converter.accuracy.rounding import MOVING_OPS

_SUMS = ("Add", "Sub")
_NORMS = ("layer_norm", "rms_norm", "group_norm")


def slack_of(block: ComparedBlock) -> float | None:
    """The last bit of the constant that such a block adds, which may have been folded. None for all other blocks."""
    computing = [node for node in block.nodes if not node.is_sizes and node.op_type not in MOVING_OPS]
    dtype = block.outputs[0].dtype
    if len(computing) != 1 or len(block.outputs) != 1 or dtype is None or dtype not in (np.float16, np.float32):
        return None
    (node,) = computing
    if node.op_type in _SUMS and not node.is_fused:
        addends = node.operands
    elif node.op_type in _NORMS and node.definition is not None and dtype == np.float16:
        addends = [value for name, value in zip(node.attrs["operands"], node.operands, strict=True) if name == "bias"]
    else:
        return None
    constants = [np.abs(value.data.array()) for value in addends if value.data is not None]
    # A mask's fill would excuse everything.
    largest = max((float(x.max(initial=0, where=x < 5e3)) for x in constants), default=0.0)
    return largest * float(np.finfo(dtype).eps)


def widened(piece: ModelProto) -> ModelProto:
    """The same numbers and formula in float32, from the inputs on."""
    wide = ModelProto.FromString(piece.SerializeToString())
    graph = wide.graph
    for info in graph.input:
        if info.type.tensor_type.elem_type == TensorProto.FLOAT16:
            info.type.tensor_type.elem_type = TensorProto.FLOAT
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {node.output[0]: node.attribute[0].t.data_type for node in graph.node if node.op_type == "Constant"}
    copies = {name: f"{name} (float32)" for name, dtype in types.items() if dtype == TensorProto.FLOAT16}
    for node in graph.node:
        node.input[:] = [copies.get(name, name) for name in node.input]
        for attribute in node.attribute if node.op_type == "Cast" else ():
            if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
    graph.node.extend(helper.make_node("Cast", [name], [copy], to=TensorProto.FLOAT) for name, copy in copies.items())
    for info in graph.output:
        info.ClearField("type")
    return wide
