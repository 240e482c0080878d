"""Dropout that keeps everything. TensorFlow 1 leaves it in a graph for inference, with `keep_prob` as an input.

Its mask is `noise >= rate`, or in older graphs `floor(keep_prob + noise)`. Where the range of the noise decides the
mask, the noise is never needed.
"""

import math
from typing import NamedTuple

import numpy as np

from converter.errors import UnsupportedOpError
from converter.frontend.tensorflow.failures import Failure
from converter.frontend.tensorflow.operands import cast
from converter.frontend.tensorflow.source import Port, SourceNode
from converter.frontend.tensorflow.tracer import Results, Tracer, handles
from converter.graph import Value, constant, op
from converter.graph.advice import flag, origins

_DEEPEST = 4


class _Noise(NamedTuple):
    """Uniform in [low, high), once each of `settings` is added to it."""

    source: SourceNode
    low: float
    high: float
    settings: tuple[Value, ...] = ()


@handles("GreaterEqual", "Floor")
def mask(tracer: Tracer, node: SourceNode) -> Results:
    noise = _noise(tracer, node.input(0), _DEEPEST)
    operands = tracer.get([*noise.source.inputs, *node.inputs[1:]]) if noise else []
    tensors = [value for value in operands if isinstance(value, Value)]
    if noise is None or not tensors or len(tensors) < len(operands):
        return tracer.imported(node)
    shape, *rate = tensors
    if settings := [*noise.settings, *(value for value in rate if value.scalar is None)]:
        # Where the mask compares with an input directly, that is the rate, and else the share that is kept.
        inputs = {each: int(each not in rate) for value in settings for each in origins(value)}
        flags = " ".join(flag("--freeze", f"{each.name}={number}") for each, number in inputs.items())
        advice = UnsupportedOpError(f"the op is not supported. If this is dropout, switch it off with {flags}")
        return Failure((), advice, noise.source.op, tracer.full_name(noise.source)) if inputs else tracer.imported(node)
    if rate and rate[0].scalar <= noise.low and not rate[0].rank:
        return [op.Expand(True, cast(shape, np.int64))]
    if not rate and noise.high <= math.floor(noise.low) + 1:
        return [op.Expand(constant(math.floor(noise.low), noise.source.attr("dtype")), cast(shape, np.int64))]
    return tracer.imported(node)


def _noise(tracer: Tracer, port: Port, depth: int) -> _Noise | None:
    if not depth or not isinstance(tracer.get([port])[0], Failure) or port.node not in tracer.results:
        return None
    node = tracer.body[port.node]
    if node.op == "RandomUniform":
        return _Noise(node, 0, 1)
    if node.op not in ("Add", "AddV2", "Mul") or len(node.inputs) != 2:
        return None
    for noisy, other in (node.inputs, node.inputs[::-1]):
        (setting,) = tracer.get([other])
        if isinstance(setting, Value) and not setting.rank and (noise := _noise(tracer, noisy, depth - 1)):
            if (number := setting.scalar) is None:
                return noise._replace(settings=(*noise.settings, setting))
            if node.op != "Mul":
                return noise._replace(low=noise.low + number, high=noise.high + number)
            return noise._replace(low=noise.low * number, high=noise.high * number) if number > 0 else None
    return None
