"""The Gelu family, and the activations that FusedConv and FusedGemm name."""

from collections.abc import Sequence

from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.frontend.onnx.contrib.registry import contrib_op
from converter.fused.operands import plus
from converter.graph import Value, op

_PARAMETERS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def activate(x: Value, name: str | None, parameters: Sequence[float] = ()) -> Value:
    """Applies the ONNX op of that name. Parameters that are left off take its defaults."""
    if name is None:
        return x
    if name not in _PARAMETERS:
        raise UnsupportedOpError(f"its activation {name!r} is not supported")
    if len(parameters) > len(_PARAMETERS[name]):
        raise InvalidProgramError(f"its activation {name} does not take {len(parameters)} parameters")
    if name == "Clip":
        return op.Clip(x, *parameters)
    return getattr(op, name)(x, **dict(zip(_PARAMETERS[name], parameters, strict=False)))


@contrib_op("Gelu")
@contrib_op("BiasGelu", widen=True)
def gelu(x: Value, bias: Value | None = None) -> Value:
    return op.Gelu(plus(x, bias))


@contrib_op("FastGelu", widen=True)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return op.Gelu(plus(x, bias), approximate="tanh")


@contrib_op("QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x * op.Sigmoid(x if alpha == 1 else x * alpha)


@contrib_op("BiasSplitGelu", widen=True)
def bias_split_gelu(x: Value, bias: Value) -> Value:
    left, right = op.Split(x + bias, axis=-1, num_outputs=2, outputs=2)
    return left * op.Gelu(right)


@contrib_op("BiasAdd", widen=True)
def bias_add(x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip
