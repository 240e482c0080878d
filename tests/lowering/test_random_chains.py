"""Random chains of ops that change shapes, converted once with symbolic sizes and run on sizes down to zero."""

import random
from itertools import pairwise

import numpy as np
import pytest

from tests.lowering.oracle import assert_same, executor_of, floats, model_of
from tests.support import run_onnx

END = 2**63 - 1


def step(rng, x, y):
    """Text that makes `y` from `x`, both of rank 3. It is valid for any sizes."""
    axis, other = rng.sample(range(-3, 0), 2)
    size = f"{y}s = Shape(x) {y}n = Gather({y}s, `[{other}]`)"
    index = [rng.choice([-END, -7, -2, -1, 0, 1, 2, 7, END]) for _ in range(2)]
    stride = rng.choice([1, 1, 2, 3, -1, -2])
    if stride < 0:
        # onnxruntime departs from the specification for a backward slice that ends at the largest integer.
        index[1] = min(index[1], 7)
    own = f"{y}o = Shape({x}) {y}l = Gather({y}o, `[{axis}]`)"
    options = [
        f"{y} = Slice({x}, `[{index[0]}]`, `[{index[1]}]`, `[{axis}]`, `[{stride}]`)",
        f"{size} {y}m = Sub({y}n, `{rng.randrange(4)}`) "
        f"{y} = Slice({x}, {y}m, `[{index[1]}]`, `[{axis}]`, `[{stride}]`)",
        f"{size} {y}m = Neg({y}n) {y} = Slice({x}, `[{index[0]}]`, {y}m, `[{axis}]`, `[{stride}]`)",
        f"{size} {y}m = Sub({y}n, `4`) {y}d = Div({y}m, `2`) {y} = Slice({x}, {y}d, {y}n, `[{axis}]`)",
        f"{y} = Slice({x}, k, `[{index[1]}]`, `[{axis}]`, `[{stride}]`)",
        f"{y} = Transpose<perm={rng.sample(range(3), 3)}>({x})",
        f"{y}r = Neg({x}) {y} = Concat<axis={axis}>({x}, {y}r)",
        f"{size} {y}m = Mod({y}n, `3`) {y}p = Concat<axis=0>({y}m, `[1]`) {y} = Pad({x}, {y}p, , `[{axis}]`)",
        f"{y}p = Pad({x}, `[1, 1]`, `2.`, `[{axis}]`) {y}r = ReduceMax({y}p, `[{axis}]`) {y} = Sub({x}, {y}r)",
        f"{y} = ReduceSum({x}, `[{axis}]`)",
        f"{y} = CumSum<exclusive={rng.randrange(2)}, reverse={rng.randrange(2)}>({x}, `{axis}`)",
        f"{y} = Tile({x}, `{rng.sample([1, 1, 2], 3)}`)",
        f"{y}f = Flatten<axis={rng.randrange(4)}>({x}) {y} = Unsqueeze({y}f, `[{axis}]`)",
        f"{y}t = Transpose<perm=[0, 2, 1]>({x}) {y}p = MatMul({x}, {y}t) {y} = Tanh({y}p)",
        f"{y} = Trilu<upper={rng.randrange(2)}>({x}, `{rng.randrange(-1, 2)}`)",
        f"{y} = Softmax<axis={axis}>({x})",
        f"{own} {y}q = Squeeze({y}l) {y}i = Range(`1`, {y}q, `2`) {y} = Gather<axis={axis}>({x}, {y}i)",
        f"{own} {y}h = Div({y}l, `2`) {y}g = Sub({y}l, {y}h) {y}c = Concat<axis=0>({y}h, {y}g) "
        f"{y}u, {y} = Split<axis={axis}>({x}, {y}c)",
        f"{own} {y}f = Cast<to=1>({y}l) {y}h = Mul({y}f, `.7`) {y}c = Cast<to=7>({y}h) "
        f"{y} = Slice({x}, `[0]`, {y}c, `[{axis}]`)",
        f"{size} {y}r = ReduceSum({x}, `[-1]`) {y} = Expand({y}r, {y}n)",
    ]
    return rng.choice(options)


@pytest.mark.parametrize("seed", range(12))
def test_chain_agrees_with_onnxruntime(tmp_path, seed):
    rng = random.Random(seed)
    names = ["x", "a", "b", "c", "y"]
    text = "\n".join(step(rng, x, y) for x, y in pairwise(names))
    shapes = [(3, 4, 5), (1, 2, 1), rng.sample([0, 2, 3], 3)]
    feeds = [{"x": floats(*shape), "k": np.array([rng.randrange(-3, 3)])} for shape in shapes]
    executor = executor_of(model_of(text, feeds[0], dynamic=True), tmp_path)
    for arrays in feeds:
        assert_same(executor.run(arrays), run_onnx(tmp_path / "case.onnx", arrays), rtol=1e-4, atol=1e-4)
