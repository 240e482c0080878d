"""Every block fuses however it is respelled, and no mutation of it changes the model's numbers."""

import math
import random
import re

import numpy as np
import pytest

from tests.fusion_patterns.patterns_support import fused_and_checked, ints, normal


class Speller:
    """Writes products and sums in a random order, grouping and choice of ops, on tensors that may be cast up."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.feeds, self.weights = [], {}, {}
        self.is_half = self.random.random() < 0.25

    def op(self, op_type, *inputs):
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        self.lines.append(f"t{len(self.lines)} = {op_type}({', '.join(names)})")
        return f"t{len(self.lines) - 1}"

    def constant(self, given):
        name = f"c{len(self.weights)}"
        self.weights[name] = given if isinstance(given, np.ndarray) else np.float32(given)
        return name

    def input(self, *shape):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = normal(*shape, seed=len(self.feeds), dtype=np.float16 if self.is_half else np.float32)
        return self.op("Cast<to=1>", name) if self.is_half else name

    def weight(self, *shape):
        return self.constant(normal(*shape, seed=len(self.weights)))

    def product(self, *factors, over=()):
        numbers = [1 / factor for factor in factors if not isinstance(factor, str) and self.random.random() < 0.5]
        kept = [factor for factor in factors if isinstance(factor, str) or 1 / factor not in numbers]
        items = [(factor, 1) for factor in kept] + [(divisor, -1) for divisor in (*over, *numbers)]
        inverses = [lambda x: self.op("Reciprocal", x), lambda x: self.op("Div", 1, x), lambda x: self.op("Pow", x, -1)]
        return self._combined(items, "Mul", "Div", inverses)

    def sum(self, *terms, less=()):
        inverses = [lambda x: self.op("Neg", x), lambda x: self.op("Mul", x, -1), lambda x: self.op("Sub", 0, x)]
        return self._combined([(term, 1) for term in terms] + [(term, -1) for term in less], "Add", "Sub", inverses)

    def _combined(self, items, direct, inverse, inverses):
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

    def square(self, x):
        return self.op("Pow", x, 2) if self.random.random() < 0.5 else self.op("Mul", x, x)

    def root(self, x):
        return self.op("Pow", x, 0.5) if self.random.random() < 0.3 else self.op("Sqrt", x)

    def mean(self, x, axes=(-1,), count=6):
        if self.random.random() < 0.7:
            return self.op("ReduceMean", x, ints(*axes))
        return self.product(self.op("ReduceSum", x, ints(*axes)), 1 / count)

    def fuse(self, folder, result):
        body = "; ".join([*self.lines, f"y = Cast<to={10 if self.is_half else 1}>({result})"])
        options = {"outputs": "float16 y", "tolerance": 4e-3} if self.is_half else {"tolerance": 1e-4}
        return fused_and_checked(folder, body, self.feeds, **options, **self.weights)


def standardised(s, x, scale, bias, axes, count):
    mean = s.mean(x, axes, count)
    if s.random.random() < 0.5:
        spread = s.sum(s.mean(s.square(s.sum(x, less=[mean])), axes, count), 0.01)
    else:
        spread = s.sum(s.mean(s.square(x), axes, count), 0.01, less=[s.square(mean)])
    if s.random.random() < 0.5:
        return s.sum(s.product(s.sum(x, less=[mean]), scale, over=[s.root(spread)]), bias)
    gain = s.product(scale, over=[s.root(spread)])
    return s.sum(s.product(x, gain), bias, less=[s.product(mean, gain)])


def layer_norm(s):
    return standardised(s, s.input(6, 6, 6), s.weight(6), s.weight(6), (-1,), 6)


def group_norm(s):
    return standardised(s, s.input(3, 3, 3, 3), s.weight(3, 1, 1), s.weight(3, 1, 1), (2, 3), 9)


def rms_norm(s):
    x = s.input(6, 6, 6)
    return s.product(x, s.weight(6), over=[s.root(s.sum(s.mean(s.square(x)), 0.01))])


def l2_norm(s):
    x = s.input(6, 6, 6)
    return s.product(x, over=[s.op("Max", s.root(s.op("ReduceSum", s.square(x), ints(-1))), 0.01)])


def gelu(s):
    x = s.input(6, 6)
    if s.random.random() < 0.5:
        curve = s.op("Erf", s.product(x, math.sqrt(0.5)))
    else:
        curve = s.op("Tanh", s.product(s.sum(x, s.product(x, x, x, 0.044715)), math.sqrt(2 / math.pi)))
    return s.product(x, s.sum(curve, 1), 0.5)


def silu(s):
    x = s.input(6, 6)
    if s.random.random() < 0.5:
        return s.product(x, s.op("Sigmoid", x))
    return s.product(x, over=[s.sum(s.op("Exp", s.product(x, -1)), 1)])


def mish(s):
    x = s.input(6, 6)
    softplus = s.op("Softplus", x) if s.random.random() < 0.5 else s.op("Log", s.sum(s.op("Exp", x), 1))
    return s.product(x, s.op("Tanh", softplus))


def hard_swish(s):
    x = s.input(6, 6)
    return s.product(x, s.op("Clip", s.sum(x, 3), 0, 6), 1 / 6)


def softmax(s, x=None):
    x = x or s.input(6, 6, 6)
    exponentials = s.op("Exp", s.sum(x, less=[s.op("ReduceMax", x, ints(-1))]))
    return s.product(exponentials, over=[s.op("ReduceSum", exponentials, ints(-1))])


def log_softmax(s):
    x = s.input(6, 6, 6)
    peak = s.op("ReduceMax", x, ints(-1))
    return s.sum(x, less=[peak, s.op("Log", s.op("ReduceSum", s.op("Exp", s.sum(x, less=[peak])), ints(-1)))])


def attention(s):
    q, k, v, bias = (s.input(4, 4, 4, 4) for _ in range(4))
    q, k = (s.product(x, 0.7) if s.random.random() < 0.5 else x for x in (q, k))
    if s.random.random() < 0.5:
        scores = s.op("MatMul", q, s.op("Transpose<perm=[0,1,3,2]>", k))
    else:
        scores = s.op('Einsum<equation="bhkd,bhqd->bhqk">', k, q)
    scores = s.sum(s.product(scores, 0.3, 2), bias, less=[s.weight(4, 4)])
    return s.op("MatMul", softmax(s, scores) if s.random.random() < 0.5 else s.op("Softmax<axis=-1>", scores), v)


def rotary_embedding(s):
    x = s.input(4, 4, 4)
    a, b = (s.op("Slice", x, ints(start), ints(start + 2), ints(-1)) for start in (0, 2))
    if s.random.random() < 0.5:
        rotated = s.op("Concat<axis=-1>", s.product(b, -1), a)
        return s.sum(s.product(x, s.weight(4, 4)), s.product(rotated, s.weight(4, 4)))
    cos, sin = s.weight(4, 2), s.weight(4, 2)
    first, second = s.sum(s.product(a, cos), less=[s.product(b, sin)]), s.sum(s.product(b, cos), s.product(a, sin))
    return s.op("Concat<axis=-1>", first, second)


BLOCKS = [
    *(layer_norm, group_norm, rms_norm, l2_norm, gelu, silu, mish, hard_swish),
    *(softmax, log_softmax, attention, rotary_embedding),
]
OTHER_OP = {
    **{"Add": "Sub", "Sub": "Add", "Mul": "Add", "Div": "Mul", "Neg": "Abs", "Sqrt": "Abs", "Reciprocal": "Neg"},
    **{"ReduceMean": "ReduceSum", "ReduceSum": "ReduceMean", "ReduceMax": "ReduceMin", "Max": "Min", "Erf": "Tanh"},
    **{"Tanh": "Erf", "Sigmoid": "Tanh", "Softplus": "Relu", "Exp": "Cosh", "Softmax": "LogSoftmax"},
}
SEEDS = 12


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("block", BLOCKS)
def test_any_spelling_fuses(tmp_path, block, seed):
    speller = Speller(seed)
    result = speller.fuse(tmp_path, block(speller))
    assert result.composites == [block.__name__], "\n".join([*speller.lines, *map(repr, result.log.refusals)])
    if block is not attention:
        assert set(result.ops) <= {block.__name__, "Cast"}, "\n".join(speller.lines)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("block", BLOCKS)
def test_no_mutation_changes_the_numbers(tmp_path, block, seed):
    s = Speller(seed)
    s.is_half = False
    result = block(s)
    numbers = [name for name, value in s.weights.items() if value.shape == ()]
    sliced = {name for line in s.lines if "Slice" in line for name in re.findall(r"c\d+", line)}
    axes = [name for name, value in s.weights.items() if value.tolist() == [-1] and name not in sliced]
    ops = [index for index, line in enumerate(s.lines) if re.split(r"[ (<]", line)[2] in OTHER_OP]
    target = s.random.choice(s.random.choice([found for found in (numbers, axes, ops) if found]))
    if target in numbers:
        s.weights[target] = s.weights[target] * np.float32(s.random.choice([1.002, 1.5, 2])) + np.float32(0.001)
    elif target in axes:
        s.weights[target] = ints(-2)
    else:
        s.lines[target] = re.sub(r"(?<== )\w+", lambda name: OTHER_OP[name[0]], s.lines[target])
    # This raises unless the fused graph gives the source's numbers.
    s.fuse(tmp_path, result)
