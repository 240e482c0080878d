"""Activations that no pass has made into composites."""

import math

from converter import hlir
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.hlir import Op, select
from converter.lowering.arithmetic import floating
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


@lowers("Sigmoid", widen=True)
def sigmoid(x: Op) -> Op:
    return hlir.logistic(x)


@lowers("HardSigmoid", widen=True)
def hard_sigmoid(x: Op, *, alpha: float, beta: float) -> Op:
    return hlir.clamp(x * alpha + beta, 0, 1)


@lowers("HardSwish", widen=True)
def hard_swish(x: Op) -> Op:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@lowers("Swish", widen=True)
def swish(x: Op, *, alpha: float) -> Op:
    return x * hlir.logistic(x * alpha)


@lowers("Softplus", widen=True)
def softplus(x: Op) -> Op:
    return hlir.maximum(x, 0) + hlir.log1p(hlir.exp(-abs(x)))


@lowers("Softsign", widen=True)
def softsign(x: Op) -> Op:
    return x / (abs(x) + 1)


@lowers("Mish", widen=True)
def mish(x: Op) -> Op:
    return x * hlir.tanh(softplus(x))


@lowers("Gelu", widen=True)
def gelu(x: Op, *, approximate: str) -> Op:
    if approximate == "none":
        return x * 0.5 * (hlir.erf(x * math.sqrt(0.5)) + 1)
    if approximate == "tanh":
        # (tanh(u) + 1) / 2 is logistic(2u), which does not cancel for negative x.
        return x * hlir.logistic((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))
    raise InvalidProgramError(f"approximate must be 'none' or 'tanh', not {approximate!r}")


@lowers("Shrink", widen=True)
def shrink(x: Op, *, bias: float, lambd: float) -> Op:
    x = floating(x)
    return select(x < -lambd, x + bias, select(x > lambd, x - bias, 0))


@lowers("Dropout")
def dropout(x: Op, ratio: Op | None = None, training_mode: Constant | None = None, *, seed: int = 0) -> list[Op]:
    if training_mode is not None and training_mode.any() and (ratio is None or ratio.elements != [0]):
        raise UnsupportedOpError("it drops elements at random, as in training. Export the model in evaluation mode.")
    return [x, hlir.full(x.shape, True)]
