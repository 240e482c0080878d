"""Recognises a dilated convolution in its older spelling: SpaceToBatchND, a convolution, BatchToSpaceND."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from converter.frontend.tensorflow.ops.convolution import dilated_conv
from converter.frontend.tensorflow.source import Body, Port, SourceNode
from converter.graph import Value

_SPATIAL_RANKS = {"Conv2D": 2, "DepthwiseConv2dNative": 2, "Conv3D": 3}


class Dilated(NamedTuple):
    convolution: SourceNode
    inputs: list[Port]

    def trace(self, inputs: Sequence[Value]) -> list[Value]:
        return [dilated_conv(*inputs, op_type=self.convolution.op, strides=self.convolution.attr("strides"))]


def find(body: Body, last: SourceNode, bound: Container[Port]) -> Dilated | None:
    """The convolution that ends in `last`, unless one of its inner tensors is given from outside."""
    if last.op != "BatchToSpaceND" or last.input(0) in bound:
        return None
    convolution = body[last.input(0).node]
    if convolution.op not in _SPATIAL_RANKS or convolution.input(0) in bound:
        return None
    first, attrs = body[convolution.input(0).node], convolution.attrs
    steps = {*attrs.get("strides", ()), *attrs.get("dilations", ())}
    is_plain = steps == {1} and attrs.get("padding") == "VALID" and attrs.get("data_format", "NHWC").endswith("C")
    if first.op != "SpaceToBatchND" or not is_plain:
        return None
    blocks = [body[node.input(1).node] for node in (first, last)]
    if any(block.op != "Const" for block in blocks) or blocks[0].attr("value") != blocks[1].attr("value"):
        return None
    if [dim.size for dim in blocks[0].attr("value").tensor_shape.dim] != [_SPATIAL_RANKS[convolution.op]]:
        return None
    return Dilated(convolution, [first.input(0), convolution.input(1), first.input(1), first.input(2), last.input(2)])
