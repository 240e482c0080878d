"""Finds the inputs of a model that decide axes or shapes."""

from onnx import ModelProto

_PORTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("Squeeze", "Unsqueeze", "CumSum", "CumProd", "LogCumSumExp", "Split", "SplitToSequence"), (1,)),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "TopK", "OneHot", "AffineGrid", "CenterCropPad", "Upsample"), (1,)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    **dict.fromkeys(("DFT", "Col2Im"), (1, 2)),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
}


def deciding_inputs(model: ModelProto) -> set[str]:
    """The inputs whose elements reach an operand that holds axes or sizes, and no operand that holds data."""
    deciding: set[str] = set()
    data = {output.name for output in model.graph.output}
    for node in reversed(model.graph.node):
        if node.op_type in ("Shape", "Size"):
            continue
        ports = (1,) if node.op_type.startswith("Reduce") else _PORTS.get(node.op_type, ())
        for port, name in enumerate(node.input):
            if port in ports or not deciding.isdisjoint(node.output):
                deciding.add(name)
            if port not in ports and not data.isdisjoint(node.output):
                data.add(name)
    return (deciding - data) & {value.name for value in model.graph.input}
