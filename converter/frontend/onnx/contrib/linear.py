"""Products and convolutions with a transpose, a scale or an activation folded in."""

from collections.abc import Sequence
from typing import Any

from converter.frontend.onnx.contrib.activations import activate
from converter.frontend.onnx.contrib.registry import contrib_op
from converter.fused.operands import plus
from converter.graph import Value, op


@contrib_op("FusedMatMul", widen=True)
@contrib_op("TransposeMatMul", widen=True)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    product = _transposed(a, transA, transBatchA) @ _transposed(b, transB, transBatchB)
    return product if alpha == 1 else product * alpha


def _transposed(x: Value, matrix: int, batch: int) -> Value:
    """With `batch`, the rows come before the batch dimensions."""
    axes = list(range(len(x.known_shape)))
    if len(axes) < 2 or not (matrix or batch):
        return x
    if batch:
        axes.insert(len(axes) - 2, axes.pop(0))
    if matrix:
        axes[-2:] = axes[-1], axes[-2]
    return op.Transpose(x, perm=axes)


@contrib_op("FusedConv", like="Conv", widen=True)
def fused_conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str | None = None,
    activation_params: Sequence[float] = (),
    **attrs: Any,
) -> Value:
    return activate(plus(op.Conv(x, weights, bias, **attrs), addend), activation, activation_params)


@contrib_op("FusedGemm", like="Gemm", widen=True, activation_alpha=float, activation_beta=float, activation_gamma=float)
def fused_gemm(a: Value, b: Value, c: Value | None = None, *, activation: str | None = None, **attrs: Any) -> Value:
    names = ("activation_alpha", "activation_beta", "activation_gamma")
    parameters = [attrs.pop(name) for name in names if name in attrs]
    return activate(op.Gemm(a, b, c, **attrs), activation, parameters)
