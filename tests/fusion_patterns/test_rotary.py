from functools import partial

import numpy as np
import pytest

from tests.fusion_patterns.patterns_support import fused_and_checked, ints, normal

X = normal(2, 3, 5, 8)
HALVES = "a, b = Split<axis=-1, num_outputs=2>(x);"
NEIGHBOURS = "a = Slice(x, i0, i8, last, i2); b = Slice(x, i1, i8, last, i2);"
MIXED = "u = Mul(x, cos); w = Mul(r, sin); y = Add(u, w)"
TURNED = "ac = Mul(a, cos); bs = Mul(b, sin); p = Sub(ac, bs); as = Mul(a, sin); bc = Mul(b, cos); q = Add(as, bc);"
WOVEN = "p1 = Unsqueeze(p, last); q1 = Unsqueeze(q, last); both = Concat<axis=-1>(p1, q1);"


@pytest.fixture
def fuse(tmp_path):
    indices = {f"i{index}": ints(index) for index in (0, 1, 2, 4, 8)}
    return partial(fused_and_checked, tmp_path, last=ints(-1), flat=ints(0, 0, 0, -1), **indices)


def feeds(width):
    return {"x": X, "cos": normal(2, 1, 5, width), "sin": normal(2, 1, 5, width, seed=1)}


@pytest.mark.parametrize("symbolic", [(), ("batch",)])
@pytest.mark.parametrize(
    ("body", "table", "interleaved", "width"),
    [
        (f"{HALVES} n = Neg(b); r = Concat<axis=3>(n, a); {MIXED}", 8, False, 8),
        (f"{HALVES} {TURNED} y = Concat<axis=-1>(p, q)", 4, False, 8),
        (f"{NEIGHBOURS} {TURNED} {WOVEN} y = Reshape(both, flat)", 4, True, 8),
        (f"{NEIGHBOURS} p = Neg(b); q = Identity(a); {WOVEN} r = Reshape(both, flat); {MIXED}", 8, True, 8),
        (
            "t = Slice(x, i0, i4, last); rest = Slice(x, i4, i8, last); a, b = Split<axis=-1, num_outputs=2>(t);"
            f"{TURNED} z = Concat<axis=-1>(p, q); y = Concat<axis=-1>(z, rest)",
            2,
            False,
            4,
        ),
    ],
    ids=["rotate half", "halves", "complex", "rotate every two", "partial"],
)
def test_rotary_embedding(fuse, body, table, interleaved, width, symbolic):
    result = fuse(body, feeds(table), symbolic=symbolic)
    assert result.ops == ["rotary_embedding"]
    assert result.attrs("rotary_embedding", "interleaved", "width") == (interleaved, width)


def test_the_other_direction_negates_the_sine(fuse):
    result = fuse(f"{HALVES} n = Neg(a); r = Concat<axis=3>(b, n); {MIXED}", feeds(8))
    assert result.ops == ["Mul", "rotary_embedding"]


def test_a_permutation_and_a_vector_of_signs(fuse):
    body = f"t = Gather<axis=-1>(x, swap); r = Mul(t, signs); {MIXED}"
    result = fuse(body, feeds(8), swap=ints(1, 0, 3, 2, 5, 4, 7, 6), signs=np.float32([-1, 1] * 4))
    assert result.ops == ["rotary_embedding"]


def test_one_table_for_cosine_and_sine(fuse):
    body = (
        "z = Reshape(x, pairs); a = Gather<axis=-1>(z, i0); b = Gather<axis=-1>(z, i1);"
        f"cos = Gather<axis=-1>(table, i0); sin = Gather<axis=-1>(table, i1); {TURNED}"
        "both = Concat<axis=-1>(p, q); y = Reshape(both, flat)"
    )
    result = fuse(body, {"x": X, "table": normal(5, 4, 2)}, pairs=ints(2, 3, 5, 4, 2))
    assert result.attrs("rotary_embedding", "interleaved") == (True,)


@pytest.mark.parametrize(
    "body",
    [
        f"{HALVES} r = Concat<axis=3>(b, a); {MIXED}",
        f"{HALVES} n = Neg(a); r = Concat<axis=3>(n, b); {MIXED}",
        f"a = Slice(x, i0, i2, last); b = Slice(x, i2, i8, last); n = Neg(b); r = Concat<axis=3>(n, a); {MIXED}",
        f"{NEIGHBOURS} n = Neg(b); r = Concat<axis=3>(n, a); {MIXED}",
        f"a, b = Split<axis=0, num_outputs=2>(x); n = Neg(b); r = Concat<axis=0>(n, a); {MIXED}",
    ],
    ids=["no sign", "no swap", "unequal parts", "mixed pairings", "other axis"],
)
def test_look_alikes(fuse, body):
    assert not fuse(body, feeds(8)).composites


@pytest.mark.parametrize("attrs", ["interleaved=0", "interleaved=1"])
def test_the_standard_op(fuse, attrs):
    given = {"x": X, "ids": ints(*range(10)).reshape(2, 5)}
    body = f"y = RotaryEmbedding<{attrs}, rotary_embedding_dim=4>(x, cos, sin, ids)"
    result = fuse(body, given, opset=23, cos=normal(12, 2), sin=normal(12, 2, seed=1))
    assert result.attrs("rotary_embedding", "width") == (4,)


def test_pairs_that_are_gathered_with_scalar_indices(fuse):
    body = f"z = Reshape(x, pairs); a = Gather<axis=-1>(z, first); b = Gather<axis=-1>(z, second); {TURNED} {WOVEN}"
    indices = {"pairs": ints(2, 3, 5, 4, 2), "first": np.int64(0), "second": np.int64(1)}
    assert fuse(f"{body} y = Reshape(both, flat)", feeds(4), **indices).ops == ["rotary_embedding"]


@pytest.mark.parametrize(("pair", "fuses"), [([[0, 1], [-1, 0]], True), ([[0, 1], [-1, 1]], False)])
def test_a_product_with_a_constant_quarter_turn(fuse, pair, fuses):
    result = fuse(f"r = MatMul(x, turn); {MIXED}", feeds(8), turn=np.kron(pair, np.eye(4)).astype(np.float32))
    assert (result.ops == ["rotary_embedding"]) == fuses


def test_pairs_that_are_flipped_by_a_slice(fuse):
    body = "z = Reshape(x, pairs); f = Slice(z, last, end, last, last); t = Reshape(f, flat); r = Mul(t, signs);"
    constants = {"pairs": ints(2, 3, 5, 4, 2), "end": ints(-9), "signs": np.float32([-1, 1] * 4)}
    assert fuse(body + MIXED, feeds(8), **constants).ops == ["rotary_embedding"]


def test_a_gain_does_not_overflow_a_half_precision_table(fuse):
    given = {"x": X * 1e-3, "cos": normal(5, 8), "sin": normal(5, 8, seed=1) * 300}
    body = f"{HALVES} n = Neg(b); c = Concat<axis=3>(n, a); r = Mul(c, gain); {MIXED}"
    halves = {name: array.astype(np.float16) for name, array in given.items()}
    result = fuse(body, halves, gain=np.array(300, np.float16), outputs="float16 y", tolerance=5e-3)
    assert result.composites == ["rotary_embedding"]
