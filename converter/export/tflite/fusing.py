"""Folds biases, activations and reshapes into the ops before them, as LiteRT's accelerators expect."""

from collections import Counter
from dataclasses import replace

from converter.export.tflite.graph import FLOAT32, Graph, Op, Tensor
from converter.export.tflite.moves import is_reshape, reshape, reshape_operands

_ACTIVATIONS = {"RELU": 1, "RELU6": 3}
_BIASED = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D")
_ACTIVATION = "fusedActivationFunction"


def fused_ops(graph: Graph) -> list[Op]:
    """Copies of the graph's ops, with the same tensors."""
    ops = graph.ops()
    readers = Counter([*graph.outputs, *(x for op in ops for x in op.inputs)])
    kept: dict[Tensor, Op] = {}

    def open_maker(x: Tensor | None, *codes: str) -> Op | None:
        maker = kept.get(x) if x and readers[x] == 1 and x.dtype == FLOAT32 else None
        return maker if maker and maker.code in codes and _ACTIVATION not in maker.options else None

    for op in ops:
        merged, result = None, op.outputs[0]
        if op.code in _ACTIVATIONS and (maker := open_maker(op.inputs[0], *_BIASED, "ADD")):
            merged = replace(maker, options=maker.options | {_ACTIVATION: _ACTIVATIONS[op.code]})
        for x, bias in (op.inputs, op.inputs[::-1]) if op.code == "ADD" else ():
            maker = open_maker(x, *_BIASED)
            if maker and x and bias and bias.read and x.shape == result.shape and _takes_bias(maker, bias):
                channels = reshape(bias, [bias.size])
                merged = replace(maker, inputs=[*maker.inputs[:2], channels])
        if op.code == "RESHAPE" and (maker := open_maker(op.inputs[0], "MEAN")) and _drops_reduced_axes(maker, result):
            merged = replace(maker, options={"keepDims": False})
        if merged:
            del kept[merged.outputs[0]]
            op = replace(merged, outputs=op.outputs)
        elif op.code == "TRANSPOSE" and is_reshape(result):
            op = replace(op, code="RESHAPE", inputs=reshape_operands(op.inputs[0], result.shape))
        kept[result] = op
    return list(kept.values())


def _drops_reduced_axes(op: Op, result: Tensor) -> bool:
    axes = given.read().tolist() if (given := op.inputs[1]) and given.read and op.options["keepDims"] else []
    return bool(axes) and result.shape == tuple(n for axis, n in enumerate(op.outputs[0].shape) if axis not in axes)


def _takes_bias(op: Op, bias: Tensor) -> bool:
    has_none = (own := op.inputs[2]) is None or (own.read is not None and not own.read().any())
    return has_none and bias.size == bias.shape[-1] == op.outputs[0].shape[-1]
