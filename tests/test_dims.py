import operator
import pickle
import random

import pytest

from converter import dims
from converter.dims import symbol

a, b = symbol("a"), symbol("b")


def test_equal_sizes_have_one_form():
    assert (a + b) * (a - b) == a * a - b * b
    assert a * b * 384 // (b * 32 * a) == 12
    assert (a + b) * 8 * a // (a + b) == 8 * a
    assert (2 * a + 1) // 2 == a
    assert 4 * a % 2 == 0
    assert pickle.loads(pickle.dumps(a // 3 + b)) == a // 3 + b


def test_bounds_decide_minimum():
    assert dims.minimum(symbol("n", 1, 128), 512) == symbol("n", 1, 128)
    assert dims.minimum(a, 512) not in (a, 512)


def test_a_table_cut_to_the_sequence_broadcasts_to_the_sequence():
    assert dims.broadcast(dims.minimum(a, 512), a) == a
    assert dims.broadcast(128 * a, 128 * b) == 128 * a
    with pytest.raises(ValueError, match="2 and 3"):
        dims.broadcast_shapes((a, 2), (3,))


@pytest.mark.parametrize("seed", range(4))
def test_symbolic_arithmetic_agrees_with_integers(seed):
    rng = random.Random(seed)
    functions = [(f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)]
    functions += [(dims.minimum, min), (dims.maximum, max)]

    def expression(depth, values):
        if depth == 0:
            leaf = rng.choice(["a", "b", rng.randint(-4, 9)])
            return (symbol(leaf), values[leaf]) if leaf in values else (leaf, leaf)
        (left, x), (right, y) = (expression(rng.randrange(depth), values) for _ in range(2))
        symbolic, plain = rng.choice(functions if y else functions[:3])
        return symbolic(left, right), plain(x, y)

    for _ in range(500):
        values = {"a": rng.randint(0, 7), "b": rng.randint(0, 7)}
        size, wanted = expression(4, values)
        low, high = dims.bounds(size)
        assert dims.substitute(size, values) == wanted, size
        assert low <= wanted <= high, size
