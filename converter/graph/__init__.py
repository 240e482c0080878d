"""The graph that passes read, and the means to write the definition of a fused op."""

from converter.graph.builder import constant, op
from converter.graph.definition import FusedOp, fused_op
from converter.graph.ir import Node, SourceOp, Value
from converter.graph.schemas import is_float

__all__ = ["FusedOp", "Node", "SourceOp", "Value", "constant", "fused_op", "is_float", "op"]
