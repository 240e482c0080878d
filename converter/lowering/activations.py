"""Activations that no pass has made into composites."""

from converter import fused, hlir
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.graph import Value
from converter.hlir import Op, select
from converter.lowering.arithmetic import floating
from converter.lowering.expansion import expands
from converter.lowering.registry import Constant, lowers


@lowers("Relu")
def relu(x: Op) -> Op:
    return hlir.maximum(x, 0)


@lowers("LeakyRelu", widen=True)
def leaky_relu(x: Op, *, alpha: float) -> Op:
    return select(x < 0, x * alpha, x)


@lowers("PRelu")
def prelu(x: Op, slope: Op) -> Op:
    return select(x < 0, x * slope, x)


@lowers("ThresholdedRelu", widen=True)
def thresholded_relu(x: Op, *, alpha: float) -> Op:
    return select(x > alpha, x, 0)


@lowers("Elu", widen=True)
def elu(x: Op, *, alpha: float) -> Op:
    return select(x < 0, hlir.expm1(x) * alpha, x)


@lowers("Selu", widen=True)
def selu(x: Op, *, alpha: float, gamma: float) -> Op:
    return elu(x, alpha=alpha) * gamma


@lowers("Celu", widen=True)
def celu(x: Op, *, alpha: float) -> Op:
    return hlir.maximum(x, 0) + hlir.minimum(hlir.expm1(x / alpha) * alpha, 0)


@lowers("HardSigmoid", widen=True)
def hard_sigmoid(x: Op, *, alpha: float, beta: float) -> Op:
    return hlir.clamp(x * alpha + beta, 0, 1)


@lowers("Swish", widen=True)
def swish(x: Op, *, alpha: float) -> Op:
    return x * hlir.logistic(x * alpha)


@lowers("Softplus", widen=True)
def softplus(x: Op) -> Op:
    return hlir.maximum(x, 0) + hlir.log1p(hlir.exp(-abs(x)))


@lowers("Softsign", widen=True)
def softsign(x: Op) -> Op:
    return x / (abs(x) + 1)


lowers("Sigmoid", widen=True)(hlir.logistic)
expands("HardSwish")(fused.hard_swish.function)
expands("Mish")(fused.mish.function)


@expands("Gelu")
def gelu(x: Value, *, approximate: str) -> Value:
    if approximate not in ("none", "tanh"):
        raise InvalidProgramError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return fused.gelu.function(x, approximate=approximate)  # type: ignore[return-value]


@lowers("Shrink", widen=True)
def shrink(x: Op, *, bias: float, lambd: float) -> Op:
    x = floating(x)
    return select(x < -lambd, x + bias, select(x > lambd, x - bias, 0))


@lowers("Dropout")
def dropout(x: Op, ratio: Op | None = None, training_mode: Constant | None = None, *, seed: int = 0) -> list[Op]:
    if training_mode is not None and training_mode.any() and (ratio is None or ratio.elements != [0]):
        raise UnsupportedOpError("it drops elements at random, as in training. Export the model in evaluation mode.")
    return [x, hlir.full(x.shape, True)]
