"""Writes each whole layer in a random spelling. All have a width of 8, and all but one read [2, 5, 8]."""

from collections.abc import Callable

import numpy as np

from .spelling import Speller, ints, normal, standardised

WIDTH, HIDDEN, LENGTH, EXPERTS = 8, 6, 5, 4


def linear(s: Speller, x: str, rows: int, columns: int, *, biased: bool | None = None) -> str:
    """Of a tensor of rank 3."""
    match s.random.randrange(3):
        case 0:
            y = s.op("MatMul", x, weight(s, rows, columns))
        case 1:
            y = s.op('Einsum<equation="bsi,oi->bso">', x, weight(s, columns, rows))
        case _:
            flat = s.op("Gemm<transB=1>", s.op("Reshape", x, ints(-1, rows)), weight(s, columns, rows))
            y = s.op("Reshape", flat, ints(-1, LENGTH, columns))
    return s.sum(y, s.weight(columns)) if (s.random.random() < 0.6 if biased is None else biased) else y


def weight(s: Speller, *shape: int) -> str:
    """Small enough to keep a softmax from saturating."""
    return s.constant(normal(*shape, seed=len(s.weights)) * np.float32(0.3))


def activation(s: Speller) -> Callable[[str], str]:
    return s.random.choice(
        [
            lambda x: s.op("Relu", x),
            lambda x: s.op("Mul", x, s.op("Sigmoid", x)),
            lambda x: s.op("Clip", x, 0, 6),
            lambda x: s.op("LeakyRelu<alpha=0.2>", x),
            lambda x: s.square(s.op("Relu", x)),
            lambda x: s.product(x, s.sum(s.op("Erf", s.product(x, 0.5**0.5)), 1), 0.5),
        ]
    )


def projections(s: Speller, x: str, *widths: int) -> list[str]:
    """Separate, or packed and cut apart."""
    if s.random.random() < 0.4:
        return [linear(s, x, WIDTH, width) for width in widths]
    packed, ends = linear(s, x, WIDTH, sum(widths)), np.cumsum([0, *widths]).tolist()
    if s.random.random() < 0.5:
        return s.results(len(widths), "Split<axis=-1>", packed, ints(*widths))
    return [s.op("Slice", packed, ints(ends[at]), ints(ends[at + 1]), ints(2)) for at in range(len(widths))]


def mlp(s: Speller, x: str = "") -> str:
    return linear(s, activation(s)(linear(s, x or s.input(2, LENGTH, WIDTH), WIDTH, HIDDEN)), HIDDEN, WIDTH)


def gated_mlp(s: Speller, x: str = "") -> str:
    gate, up = s.random.sample(projections(s, x or s.input(2, LENGTH, WIDTH), HIDDEN, HIDDEN), 2)
    return linear(s, s.product(activation(s)(gate), up), HIDDEN, WIDTH)


def multi_head_attention(s: Speller, x: str = "") -> str:
    """Two heads of 4, perhaps normalised and rotated, with a cache or across two inputs."""
    x, has_norm, turns = x or s.input(2, LENGTH, WIDTH), s.random.random() < 0.4, s.random.random() < 0.5
    if s.random.random() < 0.3:
        flat = [linear(s, x, WIDTH, WIDTH), *projections(s, s.input(2, LENGTH, WIDTH), WIDTH, WIDTH)]
    else:
        flat = projections(s, x, WIDTH, WIDTH, WIDTH)
    heads = [s.op("Reshape", each, ints(0, 0, 2, 4)) for each in flat]
    for at in (0, 1) if has_norm else ():
        heads[at] = s.product(heads[at], s.weight(4), over=[s.root(s.sum(s.mean(s.square(heads[at]), count=4), 0.01))])
    heads = [s.op("Transpose<perm=[0,2,1,3]>", each) for each in heads]
    cos, sin = s.weight(LENGTH, 4), s.weight(LENGTH, 4)
    for at in (0, 1) if turns else ():
        a, b = (s.op("Slice", heads[at], ints(start), ints(start + 2), ints(3)) for start in (0, 2))
        heads[at] = s.sum(s.op("Mul", heads[at], cos), s.op("Mul", s.op("Concat<axis=3>", s.op("Neg", b), a), sin))
    for at in (1, 2) if s.random.random() < 0.3 else ():
        heads[at] = s.op("Concat<axis=2>", s.input(2, 2, 3, 4), heads[at])
    scores = s.product(s.op("MatMul", heads[0], s.op("Transpose<perm=[0,1,3,2]>", heads[1])), 0.5)
    mixed = s.op("Transpose<perm=[0,2,1,3]>", s.op("MatMul", s.op("Softmax<axis=-1>", scores), heads[2]))
    return linear(s, s.op("Reshape", mixed, ints(0, 0, WIDTH)), WIDTH, WIDTH)


def squeeze_excite(s: Speller) -> str:
    x = s.input(2, WIDTH, 3, 3)
    mean = s.op("GlobalAveragePool", x) if s.random.random() < 0.5 else s.op("ReduceMean", x, ints(2, 3))
    if s.random.random() < 0.5:
        hidden = activation(s)(s.op("Conv", mean, weight(s, 3, WIDTH, 1, 1), s.weight(3)))
        logits = s.op("Conv", hidden, weight(s, WIDTH, 3, 1, 1))
    else:
        hidden = activation(s)(s.op("Gemm", s.op("Flatten", mean), weight(s, WIDTH, 3), s.weight(3)))
        logits = s.op("Unsqueeze", s.op("MatMul", hidden, weight(s, 3, WIDTH)), ints(2, 3))
    if s.random.random() < 0.3:
        return s.product(x, s.product(s.op("Clip", s.sum(logits, 3), 0, 6), 1 / 6))
    return s.product(x, s.op(s.random.choice(["Sigmoid", "HardSigmoid"]), logits))


def moe(s: Speller, x: str = "") -> str:
    """All experts at once, the chosen ones' weights for each token, or each expert on its tokens."""
    tokens = s.op("Reshape", x or s.input(2, LENGTH, WIDTH), ints(-1, WIDTH))
    logits, act = s.op("MatMul", tokens, weight(s, WIDTH, EXPERTS)), activation(s)
    if s.random.random() < 0.3:
        best, choices = s.results(2, "TopK", logits, ints(2))
        weights = s.op("Softmax<axis=-1>", best)
    else:
        weights, choices = s.results(2, "TopK", s.op("Softmax<axis=-1>", logits), ints(2))
        weights = s.op("Div", weights, s.op("ReduceSum", weights, ints(-1))) if s.random.random() < 0.5 else weights
    weights = s.op("Mul", weights, 2.5) if s.random.random() < 0.3 else weights

    def network(rows: str, picked: Callable[[int, int], str]) -> str:
        hidden = s.product(
            act(s.op("MatMul", rows, picked(WIDTH, HIDDEN))), s.op("MatMul", rows, picked(WIDTH, HIDDEN))
        )
        return s.op("MatMul", hidden, picked(HIDDEN, WIDTH))

    match s.random.randrange(3):
        case 0:
            shares = s.op("ScatterElements<axis=1>", s.zeros_like(logits), choices, weights)
            results = network(tokens, lambda *sides: weight(s, EXPERTS, *sides))
            total = s.op('Einsum<equation="etd,te->td">', results, shares)
        case 1:
            rows = s.op("Unsqueeze", tokens, ints(1, 2))
            results = network(rows, lambda *sides: s.op("Gather", weight(s, EXPERTS, *sides), choices))
            total = s.op(
                "ReduceSum<keepdims=0>", s.product(results, s.op("Unsqueeze", weights, ints(2, 3))), ints(1, 2)
            )
        case _:
            total = s.zeros_like(tokens)
            for index in range(EXPERTS):
                places = s.op("Transpose", s.op("NonZero", s.op("Equal", choices, ints(index))))
                own = s.op("Gather<axis=1>", places, ints(0))
                results = network(s.op("GatherND", tokens, own), lambda *sides: weight(s, *sides))
                share = s.op("Unsqueeze", s.op("GatherND", weights, places), ints(1))
                total = s.op("Add", total, s.op("ScatterND", s.zeros_like(tokens), own, s.product(results, share)))
    return s.op("Reshape", total, ints(-1, LENGTH, WIDTH))


def transformer_layer(s: Speller) -> str:
    """With a norm before each branch, or after each sum."""
    x, is_before = s.input(2, LENGTH, WIDTH), s.random.random() < 0.5

    def norm(y: str) -> str:
        return standardised(s, y, s.weight(WIDTH), s.weight(WIDTH), (-1,), WIDTH)

    for branch in (multi_head_attention, s.random.choice([mlp, gated_mlp, moe])):
        x = s.op("Add", x, branch(s, norm(x))) if is_before else norm(s.op("Add", x, branch(s, x)))
    return x


def packed_projections(s: Speller) -> str:
    x, biased = s.input(2, LENGTH, WIDTH), s.random.random() < 0.5
    products = [s.op("MatMul", x, weight(s, WIDTH, width)) for width in (3, 4, 3)]
    parts = [s.sum(y, s.weight(width)) if biased else y for y, width in zip(products, (3, 4, 3), strict=True)]
    return s.op("Concat<axis=-1>", *s.random.sample(parts, 3))


LAYERS: list[Callable[[Speller], str]] = [
    *(mlp, gated_mlp, multi_head_attention, squeeze_excite, moe),
    *(transformer_layer, packed_projections),
]
"""The pass of its name takes each, in every spelling."""
