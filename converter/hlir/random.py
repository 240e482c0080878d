"""Random numbers: fresh ones on each run, or the same ones for the same key."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from converter import dims
from converter.dims import Size
from converter.hlir.attributes import enumeration
from converter.hlir.builder import emit, reject
from converter.hlir.elementwise import convert
from converter.hlir.op import Op
from converter.hlir.shapes import iota, reshape
from converter.hlir.sizes import constant, from_sizes
from converter.hlir.types import Type, kind_of


def rng(distribution: Literal["UNIFORM", "NORMAL"], shape: Sequence[Size], dtype: Any = np.float32) -> Op:
    """Floats from [0, 1) or from the standard normal distribution, drawn from the target's own generator."""
    type_ = Type.tensor(shape, dtype)
    if distribution not in ("UNIFORM", "NORMAL") or kind_of(type_.dtype) != "float":
        reject("rng", [distribution, type_], "it draws UNIFORM or NORMAL floats")
    kind = enumeration("rng_distribution", distribution)
    return emit("rng", [constant(0, dtype), constant(1, dtype), from_sizes(type_.shape)], type_, rng_distribution=kind)


def random_bits(key: Op | int, shape: Sequence[Size]) -> Op:
    """The first uint64 values of the SplitMix64 sequence for an integer scalar key. Every target gives the same."""
    seed = convert(key, np.uint64) if isinstance(key, Op) else key % (1 << 64)
    bits = (iota([dims.product(shape)], 0, np.uint64) + 1) * 0x9E3779B97F4A7C15 + seed
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return reshape(bits ^ (bits >> 31), shape)
