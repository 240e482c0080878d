"""Each op of the builder against NumPy, with static and with symbolic shapes."""

from itertools import islice

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from converter import dims
from converter import hlir as h
from converter.errors import InvalidParameterError
from tests.hlir.running import build, execute, run

X = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
INTEGERS = np.array([-7, -1, 0, 4, 9], np.int32)
PICKS = np.array([[2, 0, 1, 1, 0], [0, 0, 2, 2, 1]])


def pooled(x):
    return sliding_window_view(np.pad(x, [(0, 0), (3, 0)], constant_values=-np.inf), 2, axis=1)[:, ::2].max(-1)


CASES = {
    "operators": (lambda x: abs(2 - x * x[0]) ** 0.5 / 3, None, X),
    "floor division": (lambda i: i // 4 + i % -3 + 100 // (i | 1), None, INTEGERS),
    "bits": (lambda i: (~i ^ 5) & (i << 2) | (i >> 1), None, INTEGERS),
    "subscript": (lambda x: x[None, 1:, ::-2][..., :-1], None, X),
    "subscript from the end": (lambda x: x[-1, 3:0:-1], None, X),
    "subscript beyond": (lambda x: x[-9:9, 4:2], None, X),
    "matmul": (lambda x: x.transpose() @ x[None] @ x[0], lambda x: x.T @ x[None] @ x[0], X),
    "reshape": (lambda x: x.reshape([-1, 1, x.shape[0]]), None, X),
    "size as operand": (lambda x: x / x.shape[1] + (1 - x.shape[0] * 3) // 3, None, X),
    "pad": (
        lambda x: h.pad(x, 7, [x.shape[1], 0], [0, -1], [0, 0]),
        lambda x: np.pad(x[:, :-1], [(5, 0), (0, 0)], constant_values=7),
        X,
    ),
    "take": (lambda x, i: h.take(x, i, 1), lambda x, i: x.take(i, 1), X, PICKS),
    "take_along_axis": (lambda x, i: h.take_along_axis(x, i, 0), lambda x, i: np.take_along_axis(x, i, 0), X, PICKS),
    "dynamic_slice clamps": (
        lambda x, i: h.dynamic_slice(x, [i, 0], [2, x.shape[1]]),
        lambda x, i: x[1:],
        X,
        np.int64(7),
    ),
    "cumulative": (lambda x: h.cumulative(x, 1, backwards=True), lambda x: x[:, ::-1].cumsum(1)[:, ::-1], X),
    "sort": (lambda x: h.sort([x])[0], np.sort, np.array([1, np.nan, -np.inf, 0], np.float32)),
    "top_k": (lambda x: h.top_k(x, 2)[1], lambda x: np.argsort(-x)[:, :2].astype(np.int32), X),
    "argmax": (lambda x: h.argmax(x, 1), lambda x: x.argmax(1), np.array([[1, 3, 3], [9, np.nan, 2]], np.float32)),
    "reduce_window": (
        lambda x: h.reduce_window(x, -np.inf, h.maximum, [1, 2], strides=[1, 2], padding=[(0, 0), (x.shape[0], 0)]),
        pooled,
        X,
    ),
    "convolution": (
        lambda x: h.convolution(x[None, :, :, None], x[None, :1, :2, None].transpose([1, 2, 0, 3]), NHWC),
        lambda x: (sliding_window_view(x, 2, axis=1) @ x[0, :2])[None, :, :, None],
        X,
    ),
    "fft": (lambda x: h.fft(x[:, :4].reshape([x.shape[0], 4]), "RFFT", [4]), lambda x: np.fft.rfft(x[:, :4]), X),
    "bitcast": (lambda x: h.bitcast(x, np.int32), lambda x: x.view(np.int32), X),
    "size from data": (lambda i: h.iota([h.to_size(h.reduce_max(i))]), lambda i: np.arange(9), INTEGERS),
    "for_": (lambda x: h.for_(x.shape[0], lambda i, y: [y * x], [x])[0], lambda x: x**4, X),
    "if_": (lambda x: h.if_(x[0, 0] > 0, lambda: [x[1:]], lambda: [x])[0], lambda x: x[1:], X),
    "quantize": (
        lambda x: h.dequantize(h.quantize(x, np.int8, 0.0078125, 10)),
        lambda x: np.clip(np.rint(x * 128), -138, 117) / 128,
        X,
    ),
}
NHWC = h.ConvDimensionNumbers.from_layouts("NHWC", "HWIO", "NHWC")


@pytest.fixture(scope="module", params=[False, True], ids=["static", "dynamic"])
def results(request):
    """Of every case, from one compilation."""

    def all_cases(*ops):
        given = iter(ops)
        return [function(*islice(given, len(arrays))) for function, _, *arrays in CASES.values()]

    arrays = [array for _, _, *arrays in CASES.values() for array in arrays]
    return dict(zip(CASES, run(all_cases, *arrays, dynamic=request.param), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_op_agrees_with_numpy(results, name):
    function, reference, *arrays = CASES[name]
    got, wanted = results[name], (reference or function)(*arrays)
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, strict=True)


def test_sizes_are_computed_as_python_does():
    def sizes(a, b):
        return [(a - 7) // 2, (a - 7) // (b - 9), (1 - a) % b, dims.minimum(a * b, 12), dims.broadcast(a - 2, b)]

    (got,) = run(lambda x: h.from_sizes(sizes(*x.shape)), X, dynamic=True)
    assert got.tolist() == sizes(3, 5)


def test_a_loop_may_grow_what_it_carries():
    def double(x):
        return h.while_(lambda y: h.reduce_sum(y) < 20, lambda y: [h.concatenate([y, y])], [x], varying={(0, 0)})

    assert run(double, np.array([1, 2]))[0].tolist() == [1, 2] * 8


def test_tuples_and_bitcasts_to_another_width():
    (got,) = run(lambda x: h.bitcast(h.tuple_element(h.make_tuple(-x, x), 1), np.uint8), X)
    np.testing.assert_array_equal(got, X.view(np.uint8).reshape(3, 5, 4), strict=True)


def test_random_bits_are_splitmix64():
    assert run(lambda: h.random_bits(0, [2]))[0].tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_rng_draws_from_its_distribution():
    (drawn,) = execute(build(lambda: h.rng("UNIFORM", [4000])))
    assert 0 <= drawn.min() < 0.01 < 0.99 < drawn.max() < 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + x.transpose(), r"add\(float32\[3, 5\], float32\[5, 3\]\): sizes 3 and 5"),
        (lambda x: x + x.astype("int32"), r"add\(float32\[3, 5\], int32\[3, 5\]\): the element types differ"),
        (lambda x: x.astype("int8") * 0.5, "0.5 is no int8"),
        (lambda x: x.astype("uint8") + 256, "256 is no uint8"),
        (lambda x: x @ x, r"matmul\(float32\[3, 5\], float32\[3, 5\]\)"),
        (lambda x: x.reshape([4, 4]), "15 elements do not fill"),
        (lambda x: x.transpose([0, 0]), "must be distinct"),
        (lambda x: x[3], "out of range"),
        (lambda x: x & x, "it takes bool or int or uint"),
        (lambda x: h.concatenate([x, x[:, 1:]]), "may differ only in the size of axis 0"),
        (lambda x: h.reduce_sum(x, 2), "within rank 2"),
        (lambda x: h.take(x, x), "indices must be integers"),
        (lambda x: h.convolution(x[None], x[None, :2]), "3 channels in 1 groups"),
        (lambda x: h.dynamic_update_slice(x[1:], x, [0, 0]), "does not fit"),
        (lambda x: h.if_(x[0, 0] > 0, lambda: [x], lambda: [x[0]]), "one branch gives"),
        (lambda x: h.for_(2, lambda i, y: [y[1:]], [x]), "the body returns"),
        (lambda x: h.reduce(x, 0, 0, lambda a, b: a + x[0, 0]), "belongs to another function or region"),
        (lambda x: h.full([dims.symbol("n")], 0), "no input of this function has the dimension 'n'"),
        (lambda x: x if x[0, 0] > 0 else -x, "no truth value"),
    ],
)
def test_a_mistake_is_rejected_at_the_call(mistake, message):
    with pytest.raises(InvalidParameterError, match=message):
        build(mistake, X)
