"""The blocks that ONNX has an op for, with random attributes and optional inputs."""

import math
from collections.abc import Callable

import numpy as np

from .spelling import Speller, ints


def trailing_norm(s: Speller) -> str:
    axis, epsilon = s.random.choice([-1, -2]), s.random.choice([1e-12, 1e-5, 0.01])
    name, shape = s.random.choice(["LayerNormalization", "RMSNormalization"]), (6,) * -axis
    bias = [s.weight(*shape)] if name == "LayerNormalization" and s.random.random() < 0.5 else []
    y = s.op(f"{name}<axis={axis},epsilon={epsilon}>", s.input(6, 6, 6), s.weight(*shape), *bias)
    return _affine(s, y, 6)


def channel_norm(s: Speller) -> str:
    x, name = s.input(3, 6, 3, 3), s.random.choice(["InstanceNormalization", "GroupNormalization<num_groups=2>"])
    if s.random.random() < 0.5:
        return _affine(s, s.op(name, x, s.weight(6), s.weight(6)), 6, 1, 1)
    y = s.op("InstanceNormalization", s.op("Reshape", x, ints(0, 2, -1)), np.ones(2, "f"), np.zeros(2, "f"))
    return _affine(s, s.op("Reshape", y, s.op("Shape", x)), 6, 1, 1)


def single_input(s: Speller) -> str:
    axis = s.random.choice([-1, 1])
    along = [f"{name}<axis={axis}>" for name in ("Softmax", "LogSoftmax", "LpNormalization")]
    name = s.random.choice([*along, "Gelu", 'Gelu<approximate="tanh">', "Mish", "HardSwish"])
    return _affine(s, s.op(name, _affine(s, s.input(6, 6, 6), 6)), 6)


def attention(s: Speller) -> str:
    groups, past = s.random.choice([1, 2]), s.random.choice([0, 0, 2])
    q, k, v = (s.input(2, heads, 4, 4) for heads in (2, groups, groups))
    shape = s.random.choice([(4, 4 + past), (2, 1, 4, 4 + past)])
    # onnxruntime takes the lowest float for -inf here, and ONNX does not.
    keep, fill = s.op("Greater", s.input(*shape), 0.3), s.random.choice([-1e4, -math.inf])
    mask = s.random.choice(['""', keep, s.op("Where", keep, 0, fill), s.input(*shape)])
    cache = [s.input(2, groups, past, 4) for _ in range(2 if past else 0)]
    settings = f"is_causal={s.random.randrange(2)},softcap={s.random.choice([0.0, 2.0])},scale=0.6"
    return s.results(3 if past else 1, f"Attention<{settings}>", q, k, v, mask, *cache)[0]


def rotary_embedding(s: Speller) -> str:
    width, interleaved = s.random.choice([4, 8]), s.random.randrange(2)
    tables = [s.weight(7, width // 2) for _ in range(2)]
    name = f"RotaryEmbedding<interleaved={interleaved},rotary_embedding_dim={width}>"
    return s.op(name, s.input(2, 2, 3, 8), *tables, ints(0, 1, 2, 6, 4, 4).reshape(2, 3))


def batch_norm(s: Speller) -> str:
    y = s.op(s.random.choice(["Conv", "ConvTranspose"]), s.input(2, 4, 5, 5), s.weight(4, 4, 2, 2))
    variance = s.op("Abs", s.weight(4))
    return _affine(s, s.op("BatchNormalization", y, s.weight(4), s.weight(4), s.weight(4), variance), 4, 1, 1)


def _affine(s: Speller, x: str, *shape: int) -> str:
    """Steps that a pass may take into the op, or none."""
    x = s.product(x, s.weight(*shape)) if s.random.random() < 0.5 else x
    return s.sum(x, s.weight(*shape)) if s.random.random() < 0.5 else x


WHOLE_OPS: list[Callable[[Speller], str]] = [
    *(trailing_norm, channel_norm, single_input),
    *(attention, rotary_embedding, batch_norm),
]
OPSET = 23
"""The first that has them all."""
