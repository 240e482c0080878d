"""Seeded programs that nest branches, loops and data-dependent sizes, against the same steps in NumPy."""

import random

import numpy as np
import pytest

from converter import hlir
from converter.hlir import Builder, Type
from converter.runtime import Executor, Program

WEIGHT = np.array([2, -1, 3], np.int64)


def total(x):
    return hlir.reduce_sum(x, [0])


def random_step(choose, depth):
    """Two functions of a vector and an earlier vector: one on ops, which also takes the weight, and one on arrays."""
    kind = choose.choice(["filter", "join", "shift", "count", "weight", *["then", "if", "loop"] * 2 * bool(depth)])
    if kind == "filter":
        size = lambda x: hlir.to_size(total(hlir.convert(x < 2, np.int64)))  # noqa: E731
        return lambda x, _, w: hlir.slice_axis(hlir.sort([x])[0], 0, 0, size(x)), lambda x, _: np.sort(x[x < 2])
    if kind == "join":
        return lambda x, y, w: hlir.concatenate([x, y]), lambda x, y: np.concatenate([x, y])
    if kind == "shift":
        return lambda x, y, w: x - total(y) + hlir.iota(x.shape), lambda x, y: x - y.sum() + np.arange(len(x))
    if kind == "count":
        count = lambda x: hlir.to_size(hlir.modulo(total(x), 4))  # noqa: E731
        return lambda x, y, w: hlir.iota([count(x) + y.shape[0]]), lambda x, y: np.arange(x.sum() % 4 + len(y))
    if kind == "weight":
        return lambda x, _, w: hlir.concatenate([w * w - 5, x]), lambda x, _: np.concatenate([WEIGHT**2 - 5, x])
    (f, plain_f), (g, plain_g) = random_step(choose, depth - 1), random_step(choose, depth - 1)
    if kind == "then":
        return lambda x, y, w: g(f(x, y, w), x, w), lambda x, y: plain_g(plain_f(x, y), x)
    if kind == "if":
        return (
            lambda x, y, w: hlir.if_(total(x) > 0, lambda: [f(x, y, w)], lambda: [g(y, x, w)])[0],
            lambda x, y: plain_f(x, y) if x.sum() > 0 else plain_g(y, x),
        )

    def twice(x, y, w):
        body = lambda index, carried: [index + 1, f(carried, y, w)]  # noqa: E731
        return hlir.while_(lambda index, _: index < 2, body, [hlir.constant(0), x], varying=[(1, 0)])[1]

    return twice, lambda x, y: plain_f(plain_f(x, y), y)


@pytest.mark.parametrize("seed", range(8))
def test_stages_compute_what_the_whole_does(seed):
    step, plain = random_step(random.Random(seed), 3)
    with Builder() as builder:
        x, y = (builder.input(name, Type.tensor([name], np.int64)) for name in "xy")
        builder.output("z", step(x, y, builder.weight("w", Type.tensor([3], np.int64), WEIGHT)))
    executor = Executor(Program(builder).compile())
    for x, y in ((np.array([3, -1, 4]), np.array([-2])), (np.array([-5]), np.zeros(0, np.int64))):
        np.testing.assert_array_equal(executor.run([x, y])["z"], plain(x, y), strict=True)
