"""The graph that passes read, and the means to write the definition of a fused op."""

from converter.graph.builder import constant, op
from converter.graph.definition import FusedOp, fused_op
from converter.graph.ir import Graph, Model, Node, SourceOp, Value
from converter.graph.schemas import is_float

__all__ = ["FusedOp", "Graph", "Model", "Node", "SourceOp", "Value", "constant", "fused_op", "is_float", "op"]
__members__ = {
    "FusedOp": "function name",
    "Graph": "inputs nodes outputs walk",
    "Model": "attributes graph name output_names",
    "Node": "attrs domain input inputs is_fused name op_type operands output outputs scope source",
    "SourceOp": "attrs name op_type",
    "Value": "constant consumers dtype elements is_constant known_shape name producer rank scalar shape",
}
