"""Writes each fused block in a random spelling, as lines of ONNX text."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def normal(*shape: int, seed: int = 0, dtype: type = np.float32) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def ints(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)


class Speller:
    """Writes products and sums in a random order, grouping and choice of ops, on tensors that may be cast up."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.lines: list[str] = []
        self.feeds: dict[str, np.ndarray] = {}
        self.weights: dict[str, np.ndarray] = {}
        self.is_half = self.random.random() < 0.25

    def op(self, op_type: str, *inputs: Any) -> str:
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        self.lines.append(f"t{len(self.lines)} = {op_type}({', '.join(names)})")
        return f"t{len(self.lines) - 1}"

    def results(self, count: int, op_type: str, *inputs: Any) -> list[str]:
        first = self.op(op_type, *inputs)
        names = [first, *(f"u{port}_{first}" for port in range(1, count))]
        self.lines[-1] = self.lines[-1].replace(first, ",".join(names), 1)
        return names

    def zeros_like(self, x: str) -> str:
        return self.op("Expand", 0, self.op("Shape", x))

    def constant(self, given: Any) -> str:
        name = f"c{len(self.weights)}"
        self.weights[name] = given if isinstance(given, np.ndarray) else np.array(given, np.float32)
        return name

    def input(self, *shape: int) -> str:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = normal(*shape, seed=len(self.feeds), dtype=np.float16 if self.is_half else np.float32)
        return self.op("Cast<to=1>", name) if self.is_half else name

    def weight(self, *shape: int) -> str:
        return self.constant(normal(*shape, seed=len(self.weights)))

    def product(self, *factors: Any, over: Sequence[Any] = ()) -> str:
        numbers = [1 / factor for factor in factors if not isinstance(factor, str) and self.random.random() < 0.5]
        kept = [factor for factor in factors if isinstance(factor, str) or 1 / factor not in numbers]
        items = [(factor, 1) for factor in kept] + [(divisor, -1) for divisor in (*over, *numbers)]
        inverses = [lambda x: self.op("Reciprocal", x), lambda x: self.op("Div", 1, x), lambda x: self.op("Pow", x, -1)]
        return self._combined(items, "Mul", "Div", inverses)

    def sum(self, *terms: Any, less: Sequence[Any] = ()) -> str:
        inverses = [lambda x: self.op("Neg", x), lambda x: self.op("Mul", x, -1), lambda x: self.op("Sub", 0, x)]
        return self._combined([(term, 1) for term in terms] + [(term, -1) for term in less], "Add", "Sub", inverses)

    def _combined(self, items: list[tuple[Any, int]], direct: str, inverse: str, inverses: list[Any]) -> str:
        while len(items) > 1:
            self.random.shuffle(items)
            (a, first), (b, second) = items.pop(), items.pop()
            if first == second:
                items.append((self.op(direct, a, b), first))
                continue
            a, b = (a, b) if first > 0 else (b, a)
            if self.random.random() < 0.5:
                items.append((self.op(inverse, a, b), 1))
            else:
                items.append((self.op(direct, *self.random.sample([a, self.random.choice(inverses)(b)], 2)), 1))
        return items[0][0]

    def square(self, x: str) -> str:
        return self.op("Pow", x, 2) if self.random.random() < 0.5 else self.op("Mul", x, x)

    def root(self, x: str) -> str:
        return self.op("Pow", x, 0.5) if self.random.random() < 0.3 else self.op("Sqrt", x)

    def mean(self, x: str, axes: Sequence[int] = (-1,), count: int = 6) -> str:
        if self.random.random() < 0.7:
            return self.op("ReduceMean", x, ints(*axes))
        return self.product(self.op("ReduceSum", x, ints(*axes)), 1 / count)


def standardised(s: Speller, x: str, scale: str, bias: str, axes: Sequence[int], count: int) -> str:
    mean = s.mean(x, axes, count)
    if s.random.random() < 0.5:
        spread = s.sum(s.mean(s.square(s.sum(x, less=[mean])), axes, count), 0.01)
    else:
        spread = s.sum(s.mean(s.square(x), axes, count), 0.01, less=[s.square(mean)])
    if s.random.random() < 0.5:
        return s.sum(s.product(s.sum(x, less=[mean]), scale, over=[s.root(spread)]), bias)
    gain = s.product(scale, over=[s.root(spread)])
    return s.sum(s.product(x, gain), bias, less=[s.product(mean, gain)])


def layer_norm(s: Speller) -> str:
    return standardised(s, s.input(6, 6, 6), s.weight(6), s.weight(6), (-1,), 6)


def group_norm(s: Speller) -> str:
    return standardised(s, s.input(3, 3, 3, 3), s.weight(3, 1, 1), s.weight(3, 1, 1), (2, 3), 9)


def rms_norm(s: Speller) -> str:
    x = s.input(6, 6, 6)
    return s.product(x, s.weight(6), over=[s.root(s.sum(s.mean(s.square(x)), 0.01))])


def l2_norm(s: Speller) -> str:
    x = s.input(6, 6, 6)
    return s.product(x, over=[s.op("Max", s.root(s.op("ReduceSum", s.square(x), ints(-1))), 0.01)])


def gelu(s: Speller) -> str:
    x = s.input(6, 6)
    if s.random.random() < 0.5:
        curve = s.op("Erf", s.product(x, math.sqrt(0.5)))
    else:
        curve = s.op("Tanh", s.product(s.sum(x, s.product(x, x, x, 0.044715)), math.sqrt(2 / math.pi)))
    return s.product(x, s.sum(curve, 1), 0.5)


def silu(s: Speller) -> str:
    x = s.input(6, 6)
    if s.random.random() < 0.5:
        return s.product(x, s.op("Sigmoid", x))
    return s.product(x, over=[s.sum(s.op("Exp", s.product(x, -1)), 1)])


def mish(s: Speller) -> str:
    x = s.input(6, 6)
    softplus = s.op("Softplus", x) if s.random.random() < 0.5 else s.op("Log", s.sum(s.op("Exp", x), 1))
    return s.product(x, s.op("Tanh", softplus))


def hard_swish(s: Speller) -> str:
    x = s.input(6, 6)
    return s.product(x, s.op("Clip", s.sum(x, 3), 0, 6), 1 / 6)


def softmax(s: Speller, x: str = "") -> str:
    x = x or s.input(6, 6, 6)
    exponentials = s.op("Exp", s.sum(x, less=[s.op("ReduceMax", x, ints(-1))]))
    return s.product(exponentials, over=[s.op("ReduceSum", exponentials, ints(-1))])


def log_softmax(s: Speller) -> str:
    x = s.input(6, 6, 6)
    peak = s.op("ReduceMax", x, ints(-1))
    return s.sum(x, less=[peak, s.op("Log", s.op("ReduceSum", s.op("Exp", s.sum(x, less=[peak])), ints(-1)))])


def attention(s: Speller) -> str:
    q, k, v, bias = (s.input(4, 4, 4, 4) for _ in range(4))
    q, k = (s.product(x, 0.7) if s.random.random() < 0.5 else x for x in (q, k))
    if s.random.random() < 0.5:
        scores = s.op("MatMul", q, s.op("Transpose<perm=[0,1,3,2]>", k))
    else:
        scores = s.op('Einsum<equation="bhkd,bhqd->bhqk">', k, q)
    scores = s.sum(s.product(scores, 0.3, 2), bias, less=[s.weight(4, 4)])
    return s.op("MatMul", softmax(s, scores) if s.random.random() < 0.5 else s.op("Softmax<axis=-1>", scores), v)


def rotary_embedding(s: Speller) -> str:
    x = s.input(4, 4, 4)
    a, b = (s.op("Slice", x, ints(start), ints(start + 2), ints(-1)) for start in (0, 2))
    if s.random.random() < 0.5:
        rotated = s.op("Concat<axis=-1>", s.product(b, -1), a)
        return s.sum(s.product(x, s.weight(4, 4)), s.product(rotated, s.weight(4, 4)))
    cos, sin = s.weight(4, 2), s.weight(4, 2)
    first, second = s.sum(s.product(a, cos), less=[s.product(b, sin)]), s.sum(s.product(b, cos), s.product(a, sin))
    return s.op("Concat<axis=-1>", first, second)


def masked_attention(s: Speller) -> str:
    """Masks, biases and scales in any order, and the weights guarded or divided last."""
    q, k, v = (s.input(2, 2, 4, 4) for _ in range(3))
    scores = s.op("MatMul", q, s.op("Transpose<perm=[0,1,3,2]>", k))
    for _ in range(s.random.randint(1, 4)):
        keep, fill = s.op("Greater", s.input(4, 4), -0.3), s.random.choice([-1e4, -1e9, -3.4028234e38, -math.inf])
        match s.random.randrange(4):
            case 0:
                scores = s.op("Where", keep, scores, fill)
            case 1:
                scores = s.op("Add", scores, s.op("Where", keep, 0, fill))
            case 2:
                scores = s.op("Add", scores, s.input(2, 1, 4, 4))
            case _:
                scores = s.product(scores, s.random.choice([0.5, 3]))
    if s.random.random() < 0.3:
        weights = s.op("Exp", s.op("Sub", scores, s.op("ReduceMax", scores, ints(-1))))
        return s.op("Div", s.op("MatMul", weights, v), s.op("ReduceSum", weights, ints(-1)))
    weights = s.op("Softmax<axis=-1>", scores)
    return s.op("MatMul", s.op("Where", s.op("IsNaN", weights), 0, weights) if s.random.random() < 0.3 else weights, v)


def batch_norm(s: Speller) -> str:
    product = s.op("MatMul", s.input(6, 6), s.weight(6, 6))
    return s.op("Add", s.op(s.random.choice(["Mul", "Div"]), product, s.weight(6)), s.weight(6))


BLOCKS: list[Callable[[Speller], str]] = [
    *(layer_norm, group_norm, rms_norm, l2_norm, gelu, silu, mish, hard_swish),
    *(softmax, log_softmax, attention, rotary_embedding),
]
"""Each becomes the composite of its name, in every spelling."""
