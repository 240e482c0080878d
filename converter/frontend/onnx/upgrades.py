"""Rewrites the ops of older opsets in their newest form. No later stage looks at an opset."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from converter import dims
from converter.errors import UnsupportedOpError
from converter.graph.builder import active_builder, op
from converter.graph.ir import Value
from converter.graph.schemas import schema_of

Inputs: TypeAlias = list[Any]
Attrs: TypeAlias = dict[str, Any]
Upgrade: TypeAlias = Callable[[str, Inputs, Attrs, int], list[Value] | Value | None]
U = TypeVar("U", bound=Upgrade)

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare"
_BECAME_INPUTS = {
    **{f"Reduce{kind}": (18, {"axes": 1}) for kind in _REDUCTIONS.split()},
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, {"axes": 1})),
    "Clip": (11, {"min": 1, "max": 2}),
    "DFT": (20, {"axis": 2}),
    "Dropout": (12, {"ratio": 1}),
    "Pad": (11, {"pads": 1, "value": 2}),
    "Reshape": (5, {"shape": 1}),
    "Slice": (10, {"starts": 1, "ends": 2, "axes": 3}),
    "Split": (13, {"split": 1}),
    "TopK": (10, {"k": 1}),
    "Upsample": (9, {"scales": 1}),
}
"""For each op: the opset in which these attributes became these inputs."""

RESOLVED_ON_IMPORT = frozenset({"Constant", "Identity", "Upsample"})
"""No later stage sees these ops."""

_LARGEST = (2**31 - 1, 2**63 - 1)

_upgrades: dict[str, tuple[float, Upgrade]] = {}


def emit_upgraded(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int, opset: int) -> list[Value]:
    """Adds a standard op as `opset` defined it."""
    source = schema_of(op_type, "", opset) or schema_of(op_type)
    assert source is not None
    source.require_complete(inputs, attrs, outputs)
    # The bounds of Clip default to those of float32, whatever the type.
    attrs = dict(attrs) if op_type == "Clip" else {**source.defaults, **attrs}
    attrs.pop("consumed_inputs", None)
    since, ports = _BECAME_INPUTS.get(op_type, (0, {}))
    for name, port in ports.items() if opset < since else ():
        if name in attrs:
            given = attrs.pop(name)
            inputs = [*inputs, *[None] * (port - len(inputs)), [given] if op_type == "TopK" else given]
    before, upgrade = _upgrades.get(op_type, (0, None))
    if upgrade and opset < before and (found := upgrade(op_type, inputs, attrs, outputs)):
        return [found] if isinstance(found, Value) else found
    newest = schema_of(op_type)
    if newest and (unknown := attrs.keys() - newest.attribute_types.keys()):
        raise UnsupportedOpError(f"attribute {min(unknown)!r} is unknown, or belongs to an opset before 7")
    return active_builder.get().emit(op_type, inputs, attrs, outputs=outputs)


def _upgrades_op(op_types: str, before: float = float("inf")) -> Callable[[U], U]:
    """An upgrade returns the results, or changes `inputs` and `attrs` in place and returns None."""

    def register(upgrade: U) -> U:
        _upgrades.update(dict.fromkeys(op_types.split(), (before, upgrade)))
        return upgrade

    return register


@_upgrades_op("Softmax LogSoftmax Hardmax", before=13)
def flattening_softmax(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> Value | None:
    x, axis = inputs[0], attrs["axis"]
    if axis == -1:
        return None
    if x.shape is None:
        return op.Reshape(getattr(op, op_type)(op.Flatten(x, axis=axis), axis=-1), op.Shape(x), allowzero=1)
    if axis < -x.rank or all(size == 1 for size in x.shape[axis + 1 :]):
        return None
    rows = op.Reshape(x, [*x.shape[:axis], dims.product(x.shape[axis:])], allowzero=1)
    return op.Reshape(getattr(op, op_type)(rows, axis=-1), x.shape, allowzero=1)


@_upgrades_op("Split", before=18)
def even_split(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> None:
    if len(inputs) < 2 or inputs[1] is None:
        attrs["num_outputs"] = outputs


@_upgrades_op("Slice")
def open_backward_end(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> None:
    """onnxruntime reads the largest integer as an open end in either direction. ONNX would give nothing backwards."""
    ends, steps = inputs[2], inputs[4] if len(inputs) > 4 else None
    if steps and steps.is_constant and ends.is_constant and (ends.dtype, ends.shape) == (steps.dtype, steps.shape):
        pairs = list(zip(ends.elements, steps.elements, strict=True))
        if any(end in _LARGEST and step < 0 for end, step in pairs):
            inputs[2] = [-end - 1 if end in _LARGEST and step < 0 else end for end, step in pairs]


@_upgrades_op("STFT")
def real_signal(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> None:
    """PyTorch leaves off the last axis of a real signal, and onnxruntime takes that."""
    if inputs[0].rank == 2:
        inputs[0] = op.Unsqueeze(inputs[0], [2])


@_upgrades_op("Scatter")
def scatter(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> Value:
    return op.ScatterElements(*inputs, **attrs)


@_upgrades_op("Upsample")
def upsample(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> Value:
    x, scales = inputs
    scales = scales if isinstance(scales, Value) else Value.of(np.array(scales, np.float32))

    def resize(x: Value, by: Value, nearest_mode: str) -> Value:
        mode = attrs["mode"].replace("bilinear", "linear")
        return op.Resize(x, None, by, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=nearest_mode)

    if op_type == "Upsample" or attrs["mode"] != "nearest" or min(scales.elements or [0]) >= 1:
        return resize(x, scales, "floor")
    # Opset 10 leaves the rounding open. onnxruntime rounds down on axes that grow, and up on those that shrink.
    return resize(resize(x, op.Min(scales, 1.0), "ceil"), op.Max(scales, 1.0), "floor")


@_upgrades_op("Resize")
def resize(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> Value | None:
    if "coordinate_transformation_mode" not in attrs:
        return upsample(op_type, inputs, attrs, outputs)
    # Opset 11 has no way to leave an input out, so exporters pass empty ones.
    inputs[1:] = [None if value and value.shape == (0,) else value for value in inputs[1:]]
    return None


@_upgrades_op("GridSample", before=20)
def grid_sample(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> None:
    attrs["mode"] = attrs["mode"].removeprefix("bi")


@_upgrades_op("RoiAlign", before=16)
def roi_align(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> None:
    attrs["coordinate_transformation_mode"] = "output_half_pixel"


@_upgrades_op("BatchNormalization", before=14)
def batch_norm(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> Value | None:
    if outputs > 1:
        raise UnsupportedOpError("its training outputs are supported from opset 14 on")
    attrs.pop("is_test", None)
    if attrs.pop("spatial", 1):
        return None
    x, scale, bias, mean, variance = inputs
    return (x - mean) / op.Sqrt(variance + attrs["epsilon"]) * scale + bias


@_upgrades_op("GroupNormalization", before=21)
def group_norm(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> None:
    """Opset 18 has one scale and bias per group, not per channel."""
    members = inputs[0].known_shape[1] // attrs["num_groups"]
    inputs[1:] = [op.Reshape(op.Tile(op.Unsqueeze(value, [1]), [1, members]), [-1]) for value in inputs[1:]]


@_upgrades_op("LayerNormalization", before=17)
def mixed_layer_norm(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> list[Value] | None:
    """onnxruntime had this op before ONNX did. It ignores unknown attributes, and gives the type of the scale."""
    for name in attrs.keys() - {"axis", "epsilon", "stash_type"}:
        del attrs[name]
    x, scale = inputs[:2]
    if x.dtype == scale.dtype or x.dtype is None or scale.dtype is None:
        return None
    wide = [value and op.Cast(value, to=np.promote_types(x.dtype, scale.dtype)) for value in inputs]
    y, *statistics = op.LayerNormalization(*wide, outputs=outputs, **attrs)
    return [op.Cast(y, to=scale.dtype), *statistics]


@_upgrades_op("HammingWindow", before=29)
def exact_hamming(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> Value:
    """Its coefficients were 25/46 and 21/46. Later opsets default to 0.54 and 0.46, and earlier ones cannot say."""
    hann = op.HannWindow(*inputs, periodic=attrs["periodic"])
    return op.Cast(hann * (42 / 46) + 4 / 46, to=attrs["output_datatype"])


@_upgrades_op("PRelu", before=7)
def channel_prelu(op_type: str, inputs: Inputs, attrs: Attrs, outputs: int) -> None:
    if inputs[1].rank == 1 and len(inputs[0].known_shape) > 2:
        inputs[1] = op.Unsqueeze(inputs[1], list(range(1, inputs[0].rank - 1)))
