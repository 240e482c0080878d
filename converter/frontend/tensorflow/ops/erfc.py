"""Erfc, which ONNX lacks, and the GELU that TensorFlow writes with it."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from converter.frontend.tensorflow.operands import cast
from converter.frontend.tensorflow.registry import imports
from converter.graph import Node, Value, op
from converter.graph.builder import active_builder
from converter.graph.replay import Replay

# Beyond this, erfc is below the least normal float64.
_LARGEST_FITTED = 26.5


@cache
def _fit(degree: int) -> list[float]:
    """The polynomial p, highest power first, with erfc(x) = t * exp(p(2t - 1) - x²) for t = 2 / (2 + x) and x >= 0."""

    def exponent(u: float) -> float:
        t = (u + 1) / 2
        return math.log(math.erfc(2 / t - 2) / t) + (2 / t - 2) ** 2

    series = Chebyshev.interpolate(np.vectorize(exponent), degree, [4 / (2 + _LARGEST_FITTED) - 1, 1])
    return series.convert(kind=Polynomial).coef[::-1].tolist()


@imports("Erfc")
def erfc(x: Value) -> Value:
    """1 - erf(x) would lose a digit for each tenth by which the result falls, and be 0 from x = 4 on."""
    wide = x if x.dtype == np.float64 else cast(x, np.float32)
    t = 2 / (2 + op.Abs(wide))
    u, (exponent, *rest) = t * 2 - 1, _fit(24 if x.dtype == np.float64 else 10)
    for coefficient in rest:
        exponent = exponent * u + coefficient
    tail = t * op.Exp(exponent - wide * wide)
    return op.Where(x < 0, cast(2 - tail, x.dtype), cast(tail, x.dtype))


@imports("Mul")
def multiply(x: Value, y: Value) -> Value:
    return _gate_by_erf(x, y) * _gate_by_erf(y, x)


def _gate_by_erf(gate: Value, other: Value) -> Value:
    """`gate`, but with 1 - erf for its erfc if `gate * other` is a GELU: that is how `hlir.gelu` is defined."""
    result, _, scalings = _unscaled(gate)
    node = result.producer
    if not (node and node.op_type == "Where" and node.source and node.source.op_type == "Erfc"):
        return gate
    argument = node.operands[0].producer.operands[0]  # type: ignore[union-attr]
    x, factor, _ = _unscaled(argument)
    if x is not _unscaled(other)[0] or not math.isclose(factor, -math.sqrt(0.5), rel_tol=1e-2):
        return gate
    replay = Replay()
    with active_builder.get().at(node.scope, node.source):
        replay.bind([result], [1 - op.Erf(argument)])
    replay.run(reversed(scalings))
    return replay.value(gate)


def _unscaled(value: Value) -> tuple[Value, float, list[Node]]:
    """What `value` is a constant multiple of, the factor, and the last few nodes that apply it, last first."""
    factor, nodes = 1.0, list[Node]()
    while len(nodes) < 4 and (node := value.producer) and node.op_type in ("Neg", "Mul", "Div"):
        first, second = node.operands[0], node.operands[-1]
        if node.op_type == "Mul" and first.is_constant:
            first, second = second, first
        number = -1 if node.op_type == "Neg" else second.scalar
        if not number:
            break
        value, factor = first, factor / number if node.op_type == "Div" else factor * number
        nodes.append(node)
    return value, factor, nodes
